"""What `prepare` does with corpora that it could easily get wrong without a word."""

import json
import os
import shutil
import tarfile

import numpy as np
import pytest

from tests.support import large_corpora
from tests.support.corpora import CLIPS, put
from tests.support.recordings import audio_bytes, pitch, samples_of, tone, write_tones
from tts_ds.audio.decode import read_recording
from tts_ds.cli import main
from tts_ds.config.schema import DataConfig, TextConfig
from tts_ds.data import prepare as preparing
from tts_ds.data.corpus import open_corpus
from tts_ds.data.format.index import Index
from tts_ds.data.loading.decode import ClipReader
from tts_ds.data.loading.fetch import SpanReader
from tts_ds.data.sampling.sampler import GlobalSampler
from tts_ds.data.sampling.sources import open_sources
from tts_ds.text.tokenizer import Tokenizer


@pytest.fixture
def prepare(tmp_path, capsys):
    """The status, and all that was printed."""

    def run(corpus, *flags):
        status = main(["prepare", str(corpus), str(tmp_path / "shards"), "--workers=1", *map(str, flags)])
        return status, "".join(capsys.readouterr())

    return run


def stored(tmp_path):
    return {sample.source: read_recording(sample.audio) for sample in samples_of(Index(tmp_path / "shards"))}


def corpus_of(folder, files):
    put(folder / "metadata.csv", "audio_file|text")
    for name, audio in files.items():
        put(folder / name, audio)
        put(folder / "metadata.csv", f"{name}|So far.")
    return folder


def test_the_summary_shows_a_row_with_its_roles_and_the_columns_not_used(tmp_path, prepare):
    put(tmp_path / "corpus/a.wav", CLIPS[0].file())
    put(tmp_path / "corpus/metadata.csv", "voice|path|sentence|utmos|lang\nanna|a.wav|Hello.|3.5|English")
    status, printed = prepare(tmp_path / "corpus")
    lines = [line.split() for line in printed.splitlines()]
    assert status == 0
    assert ["text", "Hello.", "(from", "sentence)"] in lines
    assert ["language", "en", "(from", "lang)"] in lines
    assert ["speaker", "not", "stated"] in lines
    assert ["not", "used", "voice"] in lines
    assert ["numbers", "utmos"] in [line[:2] for line in lines]


def test_a_list_far_from_its_audio(tmp_path, prepare):
    put(tmp_path / "project/DUMMY/a.wav", CLIPS[0].file())
    put(listing := tmp_path / "project/resources/filelists/ljspeech/train.txt", "DUMMY/a.wav|So far.")
    assert next(open_corpus(listing).entries()).find_audio()
    shutil.move(tmp_path / "project/DUMMY", tmp_path / "elsewhere")
    status, printed = prepare(listing)
    assert (status, "--audio-root" in printed) == (2, True)
    assert prepare(listing, "--audio-root", tmp_path / "elsewhere")[0] == 0
    assert list(stored(tmp_path)) == ["a.wav"]


@pytest.mark.parametrize("fix", ["flag", "restore", "shorten"])
def test_half_the_files_missing_stops_it(tmp_path, prepare, fix):
    corpus = write_tones(tmp_path / "corpus", 8)
    whole = shutil.copytree(corpus, tmp_path / "whole")
    for number in range(4, 8):
        (corpus / f"wavs/take 2.{number}.wav").unlink()
    status, printed = prepare(corpus, "--shard-clips=2")
    assert (status, "--allow-skipped" in printed, "Next" in printed) == (2, True, False)
    if fix == "restore":
        shutil.copytree(whole, corpus, dirs_exist_ok=True)
    if fix == "shorten":
        (corpus / "metadata.csv").write_text("".join((whole / "metadata.csv").read_text().splitlines(True)[:5]))
    flags = ["--allow-skipped"] if fix == "flag" else []
    assert prepare(corpus, "--shard-clips=2", *flags)[0] == 0
    assert len(stored(tmp_path)) == (8 if fix == "restore" else 4)


def test_a_long_list_with_files_missing_stops_before_any_is_read(tmp_path, prepare):
    put(tmp_path / "corpus/metadata.csv", "\n".join(f"{number}.wav|So far." for number in range(1000)))
    status, printed = prepare(tmp_path / "corpus")
    assert (status, "--audio-root" in printed, (tmp_path / "shards").exists()) == (2, True, False)


def test_audio_that_is_replaced_while_it_is_stopped_is_noticed(tmp_path, prepare, monkeypatch):
    corpus = write_tones(tmp_path / "corpus", 6)

    def interrupt(*_):
        raise KeyboardInterrupt

    with monkeypatch.context() as stopped:
        stopped.setattr(preparing, "merge", interrupt)
        assert prepare(corpus, "--shard-clips=2")[0] == 130
    path = corpus / "wavs/take 2.0.wav"
    path.write_bytes(audio_bytes(tone(0.4, hertz=1000)))
    os.utime(path, ns=(0, path.stat().st_mtime_ns + 1))
    status, printed = prepare(corpus, "--shard-clips=2")
    assert (status, "2 of 3 shards are done" in printed) == (0, True)
    assert pitch(stored(tmp_path)["wavs/take 2.0.wav"].samples, 8000) == 1000


def test_awkward_audio_keeps_its_speech(tmp_path, prepare):
    noise = np.random.default_rng(0).normal(0, 0.002, (8000, 2))
    spiked, streamed = tone(1, hertz=300), bytearray(audio_bytes(tone(1, hertz=500)))
    spiked[100] = 1e6
    streamed[40:44] = (2_000_000_000).to_bytes(4, "little")
    files = {
        "200.wav": audio_bytes(np.stack([tone(1, hertz=200), -tone(1, hertz=200)], axis=1) + noise),
        "300.wav": audio_bytes(spiked, subtype="FLOAT"),
        "400.wav": audio_bytes(tone(1, hertz=400), subtype="GSM610"),
        "500.wav": bytes(streamed),
        "600.mp3": audio_bytes(np.stack([tone(1, hertz=600), -tone(1, hertz=600)], axis=1), container="MP3"),
    }
    assert prepare(corpus_of(tmp_path / "corpus", files))[0] == 0
    assert stored(tmp_path).keys() == files.keys()
    for name, recording in stored(tmp_path).items():
        assert round(pitch(recording.samples, 8000), -1) == int(name[:3])
        assert recording.samples.std() == pytest.approx(tone().std(), rel=0.2)


def test_no_clip_loses_bandwidth_unasked(tmp_path, prepare):
    rates = [8000] * 11 + [44_100] * 9
    files = {f"{n}.wav": audio_bytes(tone(0.5, rate, 200 + 10 * n), rate) for n, rate in enumerate(rates)}
    status, printed = prepare(corpus_of(tmp_path / "corpus", files))
    assert (status, "55.0% at 8000 Hz, 45.0% at 44100 Hz" in printed) == (0, True)
    assert sorted(each.sample_rate for each in stored(tmp_path).values()) == rates
    assert Index(tmp_path / "shards").summary.sample_rate == 44_100


def test_gigaspeechs_own_test_set_stays_out(tmp_path, prepare):
    large_corpora.gigaspeech(tmp_path / "corpus", subsets=["{TEST}"])
    assert prepare(tmp_path / "corpus")[0] == 0
    assert Index(tmp_path / "shards").summary.skipped == {"evaluation_subset": 3}


def test_a_language_is_given_to_tars_that_state_none(tmp_path, prepare):
    with tarfile.open(tmp_path / "clips.tar", "w") as tar:
        for clip, fields in zip(CLIPS, [{"language": "English", "voice": "a"}, {}], strict=False):
            for ending, content in (("wav", clip.file()), ("json", json.dumps({"text": "So."} | fields))):
                put(tmp_path / f"{clip.number}.{ending}", content)
                tar.add(tmp_path / f"{clip.number}.{ending}", f"{clip.number}.{ending}")
    assert "not a language" in prepare(tmp_path / "clips.tar", "--language=anna")[1]
    assert "not used   voice" in prepare(tmp_path / "clips.tar", "--language=pt_br")[1]
    data = DataConfig(path=str(tmp_path / "shards"), batch_seconds=2)
    sources = open_sources(data)
    reader = ClipReader(SpanReader(sources, data), Tokenizer.train(TextConfig(), {"a": 1}, []), 8000)
    assert {clip.language for clip in reader.read_whole(GlobalSampler(sources, data, 0).update(1))} == {"en", "pt-BR"}
