import json
import shutil

import numpy as np
import pytest

from tests.support.indexes import write_index
from tests.support.tones import write_tone_corpus
from tts_ds.config.schema import DataConfig, TextConfig
from tts_ds.data.format.index import SPEAKERS_FILE, column_file
from tts_ds.data.loading.decode import ClipReader
from tts_ds.data.loading.fetch import SpanReader
from tts_ds.data.prepare import PrepareOptions, prepare
from tts_ds.data.sampling.references import References
from tts_ds.data.sampling.sampler import SampledClips
from tts_ds.data.sampling.sources import open_sources
from tts_ds.data.vocabulary import CorpusText
from tts_ds.text.front_end import FrontEnd
from tts_ds.utils import rng


def sources_with(folder, speakers, names, **columns):
    write_index(folder, [len(speakers)])
    (folder / SPEAKERS_FILE).write_text(json.dumps(names))
    for name, values in {"speaker": speakers, "audio_hash": np.arange(len(speakers)), **columns}.items():
        np.load(folder / column_file(name), mmap_mode="r+")[:] = values
    return open_sources(DataConfig(path=str(folder)))


def chosen(sources, rows, epoch=0):
    return References(sources).rows_for(SampledClips.of(sources, 0, np.array(rows), epoch)).tolist()


def test_a_speakers_only_other_clip_is_found_however_far_it_lies(tmp_path):
    speakers = np.ones(30_000, int)
    speakers[[3, 29_990]] = 0
    assert chosen(sources_with(tmp_path, speakers, ["far", "many"]), [3, 29_990]) == [29_990, 3]


def test_no_reference_is_the_clip_a_copy_of_it_held_out_or_a_stranger(tmp_path):
    columns = {"audio_hash": [0, 0, 2, 3, 4, 5, 6, 7], "held_out": [0, 0, 1, 0, 0, 0, 0, 0]}
    sources = sources_with(tmp_path, [0, 0, 0, 1, 2, 2, 3, 3], ["copied", "single", "", "pair"], **columns)
    assert chosen(sources, [0, 1, 3, 4, 5, 6, 7]) == [-1, -1, -1, -1, -1, 7, 6]


def scanned(source, row, draw):
    """The choice as stored runs made it: among ever more rows to either side, until there are four."""
    for reach in (1024, 8192, 65_536):
        rows = np.arange(max(0, row - reach), min(len(source.index), row + reach + 1))
        rows = rows[(source.index["speaker"][rows] == source.index["speaker"][row]) & (rows != row)]
        if len(rows := rows[source.selection.milliseconds(rows) > 0]) >= 4:
            break
    return int(rows[draw % len(rows)]) if len(rows) else -1


@pytest.mark.parametrize("cache", ["cache", "index.json/unwritable"])
def test_the_look_up_chooses_what_a_scan_of_the_index_would(tmp_path, monkeypatch, cache):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / cache))
    monkeypatch.setattr("tts_ds.data.format.index._MOST_ROWS_IN_MEMORY", 1000)
    monkeypatch.setattr("tts_ds.data.sampling.references._SORTED_ROWS", 5000)
    monkeypatch.setattr("tts_ds.data.sampling.references._SCAN_ROWS", 7000)
    generator = np.random.default_rng(0)
    speakers = generator.permutation(5000)[generator.zipf(1.3, 30_000) % 5000]
    sources = sources_with(tmp_path, speakers, list(map(str, range(5000))), held_out=generator.random(30_000) < 0.3)
    sampled = SampledClips.of(sources, 0, np.array([0, 29_999, *generator.integers(30_000, size=300)]))
    draws = rng.hashed(rng.key_of("reference"), sampled.keys).tolist()
    wanted = [scanned(sources[0], row, draw) for row, draw in zip(sampled.rows, draws, strict=True)]
    assert chosen(sources, sampled.rows) == chosen(sources, sampled.rows) == wanted
    assert len(list(tmp_path.rglob("rows_by_speaker.raw"))) == (cache == "cache")


def test_the_choice_differs_by_pass_and_not_by_company(tmp_path):
    sources = sources_with(tmp_path, np.arange(60) % 3, ["a", "b", "c"])
    run_on_all = chosen(sources, range(60))
    assert run_on_all == [chosen(sources, [row])[0] for row in range(60)]
    assert all(other != row and other % 3 == row % 3 for row, other in enumerate(run_on_all))
    assert run_on_all != chosen(sources, range(60), epoch=1)


def test_another_take_of_the_same_words_is_left_off(tmp_path):
    corpus = write_tone_corpus(tmp_path / "corpus", clips=4)
    rows = [
        "audio_file|text|speaker",
        *(f"wavs/000{n}.wav|{rest}" for n, rest in enumerate(["abc|x", "Abc.|x", "def|y", "fed|y"])),
    ]
    (corpus / "metadata.csv").write_text("\n".join(rows))
    prepare(corpus, tmp_path / "shards", PrepareOptions(held_out=0, workers=1))
    shutil.rmtree(corpus)
    data = DataConfig(path=str(tmp_path / "shards"))
    sources = open_sources(data)
    reader = ClipReader(
        SpanReader(sources, data), CorpusText.of(sources, data, FrontEnd()).tokenizer(TextConfig()), 8000
    )
    clips = {clip.text: clip for clip in reader.read_with_references(SampledClips.of(sources, 0, np.arange(4)))}
    assert clips["abc"].reference is clips["Abc."].reference is None
    assert np.array_equal(clips["def"].reference, clips["fed"].waveform)
