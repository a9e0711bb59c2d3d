import csv
import json
import subprocess
import sys
import zlib
from collections import Counter

import numpy as np
import pytest
import webdataset

from benchmarks.proofs import prepare_writes
from tests.support.recordings import audio_bytes, av_bytes, pitch, real_corpus, samples_of, span_of, tone, write_tones
from tts_ds.audio.decode import decode, read_recording
from tts_ds.data.format.index import Index
from tts_ds.data.prepare import PrepareOptions, prepare
from tts_ds.data.prepare.destination import claimed
from tts_ds.data.prepare.validation_split import validation_count
from tts_ds.errors import UserError
from tts_ds.utils.rng import key_of


def prepared(corpus, folder, **options):
    prepare(corpus, folder, PrepareOptions(**{"workers": 1, "shard_clips": 8} | options))
    return Index(folder)


def add(corpus, name, audio, text="some words"):
    if audio is not None:
        (corpus / name).write_bytes(audio)
    with (corpus / "metadata.csv").open("a") as listing:
        listing.write(f"{name}|{text}|speaker0\n")


def files_in(folder):
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def plain_webdataset(index):
    paths = [index.shard_location(number) for number in range(len(index.summary.shards))]
    return list(webdataset.WebDataset(paths, shardshuffle=False))


@pytest.fixture
def corpus(tmp_path):
    return write_tones(tmp_path / "corpus", 20)


def test_each_row_describes_its_clip(corpus, tmp_path):
    index = prepared(corpus, tmp_path / "shards")
    speakers = json.loads((tmp_path / "shards/index/speakers.json").read_text())
    samples = samples_of(index)
    assert sorted(sample.text for sample in samples) == sorted(f"clip {number}" for number in range(20))
    for row, sample in enumerate(samples):
        number, audio = int(sample.text.split()[1]), decode(sample.audio, 8000)
        assert sample.source == f"wavs/take 2.{number}.wav"
        np.testing.assert_array_equal(audio, decode(corpus / sample.source, 8000))
        assert index["milliseconds"][row] == len(audio) / 8
        assert index["characters"][row] == len(sample.text)
        assert index["checksum"][row] == zlib.crc32(span_of(index, row))
        assert index["source_hash"][row] == key_of(sample.source)
        assert speakers[index["speaker"][row]] == sample.speaker == f"speaker{number % 3}"
    assert index.summary.symbols == Counter("".join(sample.text for sample in samples))
    assert [shard.clips for shard in index.summary.shards] == [6, 7, 7]
    for lengths in np.split(index["milliseconds"], [6, 13]):
        assert list(lengths) == sorted(lengths)


def test_any_number_of_workers_writes_the_same_bytes(corpus, tmp_path):
    add(corpus, "wavs/take 2.3.wav", None)
    for workers in (1, 2):
        prepared(corpus, tmp_path / str(workers), workers=workers, shard_clips=3)
    assert files_in(tmp_path / "1") == files_in(tmp_path / "2") != {}


def test_bad_clips_are_skipped_counted_and_listed(corpus, tmp_path):
    same_samples = (decode(corpus / "wavs/take 2.1.wav", 8000) * 32768).astype(np.int16)
    cases = {
        "missing_audio": ("=1+1.wav", None),
        "empty_audio": ("empty.wav", b""),
        "unreadable_audio": ("page.wav", b"<html></html>"),
        "truncated_audio": ("cut.wav", audio_bytes(tone(2))[:20000]),
        "silent_audio": ("silent.wav", audio_bytes(0.1 + 0 * tone())),
        "nan_samples": ("nan.wav", audio_bytes(tone() * np.nan, subtype="FLOAT")),
        "empty_text": ("mute.wav", audio_bytes(tone()), " \u200b"),
        "too_short": ("short.wav", audio_bytes(tone(0.29))),
        "too_long": ("long.wav", audio_bytes(tone(31))),
        "more_tokens_than_frames": ("fast.wav", audio_bytes(tone(0.5)), "x" * 26),
        "duplicate_audio": ("copy.flac", audio_bytes(same_samples, container="FLAC")),
        "malformed_row": ("", None),
    }
    for case in cases.values():
        add(corpus, *case)
    index = prepared(corpus, tmp_path / "shards")
    assert index.summary.skipped == dict.fromkeys(cases, 1)
    with (tmp_path / "shards/skipped.tsv").open() as file:
        listed = list(csv.DictReader(file, delimiter="\t"))
    assert [(int(row["line"]), row["reason"]) for row in listed] == list(enumerate(cases, 22))
    assert listed[0]["source"] == "'=1+1.wav"
    assert listed[-2]["detail"] == "it is the same as line 3"
    assert len(index) == len(plain_webdataset(index)) == 20
    assert len(list((tmp_path / "shards").glob("*.tar"))) == len(index.summary.shards) == 3


@pytest.mark.skipif(sys.platform != "linux", reason="counts the bytes that a process writes")
def test_each_byte_of_audio_is_written_once_though_every_shard_has_a_duplicate(tmp_path):
    written, stored, summary = prepare_writes.measure(
        tmp_path, clips=40, seconds=4, one_duplicate_in=10, shard_clips=10
    )
    assert summary.skipped == {"duplicate_audio": 4} and len(summary.shards) == 4
    assert stored < written < 1.03 * stored


def test_a_shard_too_large_to_sort_at_once_still_has_neighbours_of_like_length(corpus, tmp_path, monkeypatch):
    monkeypatch.setattr("tts_ds.data.prepare.task._SORTED_BYTES", 50_000)
    index = prepared(corpus, tmp_path / "shards", shard_clips=20)
    steps = np.diff(index["milliseconds"].astype(int))
    assert 1 <= np.count_nonzero(np.diff(np.sign(steps[steps != 0]))) <= 3
    assert [len(decode(sample.audio, 8000)) / 8 for sample in samples_of(index)] == list(index["milliseconds"])


def test_one_worker_loads_no_torch(corpus, tmp_path):
    program = "import sys; from tts_ds.cli import main; sys.exit(main(sys.argv[1:]) or 'torch' in sys.modules)"
    for given, made in ((corpus, "shards"), (tmp_path / "shards/shard-000000.tar", "indexed")):
        subprocess.run([sys.executable, "-c", program, "prepare", given, tmp_path / made, "--workers=1"], check=True)


def test_webdataset_reads_what_the_index_lists_after_a_duplicate_is_dropped(corpus, tmp_path):
    add(corpus, "wavs/take 2.0.wav", None, "again")
    index = prepared(corpus, tmp_path / "shards")
    plain = [(clip["flac"], json.loads(clip["json"])["text"]) for clip in plain_webdataset(index)]
    assert plain == [(sample.audio, sample.text) for sample in samples_of(index)]
    assert {text for _, text in plain} == {f"clip {number}" for number in range(20)}
    assert set(json.loads(plain_webdataset(index)[0]["json"])) == {"text", "source", "duration", "speaker", "language"}


def test_audio_is_converted_unless_it_is_lossy_or_fits(corpus, tmp_path):
    kept = {
        "a.mp3": audio_bytes(tone(1, 16000), 16000, "MP3"),
        "b.m4a": av_bytes(tone(1, 44100), 44100, "mp4", "aac"),
        "c.flac": audio_bytes(tone(1), 8000, "FLAC"),
    }
    converted = {
        "d.WAV": audio_bytes(np.stack([tone(1, 48000)] * 2, axis=1), 48000, subtype="PCM_24"),
        "e.wav": audio_bytes(tone(1) * 1000, subtype="FLOAT"),
    }
    for name, audio in (kept | converted).items():
        add(corpus, name, audio)
    index = prepared(corpus, tmp_path / "shards", sample_rate=8000)
    stored = {sample.source: sample.audio for sample in samples_of(index)}
    assert {name: stored[name] for name in kept} == kept
    for name in converted:
        recording = read_recording(stored[name])
        assert (recording.extension, recording.channels, recording.sample_rate) == ("flac", 1, 8000)
        assert (recording.seconds, pitch(recording.samples, 8000)) == (1, 440)
        assert recording.samples.std() / recording.samples.max() == pytest.approx(0.5**0.5, abs=0.03)
    other = prepared(corpus, tmp_path / "other", sample_rate=16000)
    assert read_recording(samples_of(other)[0].audio).sample_rate == other.summary.sample_rate == 16000


def test_the_held_out_set_follows_from_the_audio_and_gives_no_text(corpus, tmp_path):
    def held_out_texts(index):
        return {samples_of(index)[row].text for row in index.validation_rows}

    first = prepared(corpus, tmp_path / "a", held_out=5)
    assert held_out_texts(first) == held_out_texts(prepared(corpus, tmp_path / "b", held_out=5, shard_clips=50))
    assert len(held_out_texts(first)) == first.summary.held_out == 5
    assert set(first.sample_texts()) == {f"clip {number}" for number in range(20)} - held_out_texts(first)
    none = prepared(corpus, tmp_path / "c", held_out=0)
    assert not none["held_out"].any()
    assert none.summary.fingerprint != first.summary.fingerprint


def test_held_out_counts():
    assert [validation_count(clips, None) for clips in (1, 3, 8, 500, 10**7)] == [0, 0, 2, 32, 256]
    assert validation_count(10, 9) == 9


def test_it_fails_when_most_clips_are_skipped_and_can_be_run_again(corpus, tmp_path):
    with pytest.raises(UserError, match=r"of 20 clips were skipped.*too_long.*--max-seconds.*skipped\.tsv"):
        prepared(corpus, tmp_path / "shards", max_seconds=0.5)
    assert "too_long" in (tmp_path / "shards/skipped.tsv").read_text()
    with pytest.raises(UserError, match="not a finished"):
        Index(tmp_path / "shards")
    prepared(corpus, tmp_path / "shards")
    prepared(corpus, tmp_path / "fresh")
    assert files_in(tmp_path / "shards") == files_in(tmp_path / "fresh")


def test_nothing_is_overwritten(corpus, tmp_path):
    prepared(corpus, tmp_path / "shards")
    for name in ("foreign/shard-000000.tar", "mixed/.unfinished/lock", "mixed/notes.txt"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text("mine")
    before = files_in(tmp_path)
    for name in ("shards", "corpus", "foreign", "mixed", "corpus/metadata.csv", "corpus/metadata.csv/below"):
        with pytest.raises(UserError, match=name):
            prepared(corpus, tmp_path / name)
    assert files_in(tmp_path) == before


def test_two_commands_do_not_share_a_folder(corpus, tmp_path):
    with claimed(tmp_path / "shards"), pytest.raises(UserError, match="Another `prepare`"):
        prepared(corpus, tmp_path / "shards")


@pytest.mark.parametrize("bad", [{"sample_rate": 24}, {"workers": 0}, {"min_seconds": 40}, {"max_seconds": np.nan}])
def test_a_bad_option_is_named(bad):
    with pytest.raises(UserError, match="--" + next(iter(bad)).replace("_", "-")):
        PrepareOptions(**bad)


def test_workers_load_no_torch():
    script = "import sys, tts_ds.data.prepare, tts_ds.demo.corpus; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", script], check=False).returncode == 0


@pytest.mark.parametrize(("name", "clips", "speakers"), [("excerpts", 60, 3), ("ljspeech", 8, 1)])
def test_real_corpora(tmp_path, name, clips, speakers):
    index = prepared(real_corpus(name), tmp_path)
    summary = index.summary
    assert (summary.clips, summary.speakers, summary.sample_rate, summary.skipped) == (clips, speakers, 22050, {})
    for sample in samples_of(index):
        source = decode(real_corpus(name) / sample.source, 22050)
        np.testing.assert_allclose(decode(sample.audio, 22050), source, atol=1e-4)
