import gzip
import io
import json
import tarfile
import zlib

import numpy as np
import pytest

from tests.support.recordings import audio_bytes, pitch, samples_of, span_of, tone, write_tones
from tests.support.servers import serving
from tts_ds.audio.decode import decode
from tts_ds.cli import main
from tts_ds.data.format.index import Index
from tts_ds.data.prepare import PrepareOptions, prepare
from tts_ds.data.prepare.tars import tar_clips
from tts_ds.data.prepare.tars.find_tars import find_tars
from tts_ds.errors import UserError
from tts_ds.utils.rng import key_of


def write_tar(path, members, form=tarfile.GNU_FORMAT):
    path.parent.mkdir(parents=True, exist_ok=True)
    with tarfile.open(path, "w", format=form) as tar:
        for name, content in members:
            header = tarfile.TarInfo(name)
            header.size, header.type = len(content), tarfile.DIRTYPE if name.endswith("/") else tarfile.REGTYPE
            tar.addfile(header, io.BytesIO(content))
    return path


def sound(number, container="FLAC"):
    return audio_bytes(tone(1 - number / 20, 16000, 200 + 20 * number), 16000, container)


def emilia(key, number):
    fields = {"text": f" cafe\u0301 {number}", "duration": 9, "speaker": number % 2, "language": "fr", "dnsmos": 3.25}
    return [(f"{key}.mp3", sound(number, "MP3")), (f"{key}.json", json.dumps(fields | {"source": "web"}).encode())]


def indexed(corpus, folder, **options):
    prepare(corpus, folder, PrepareOptions(**{"workers": 1} | options))
    return Index(folder)


@pytest.fixture
def tars(tmp_path):
    """Both use the same keys."""
    members = [[each for key in range(3) for each in emilia(key, 3 * tar + key)] for tar in range(2)]
    return [write_tar(tmp_path / f"corpus/FR/deep/{tar}.tar", members[tar]) for tar in range(2)]


def test_emilia_is_indexed_where_it_lies(tars, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(tar_clips, "_PIECE_BYTES", 1500)
    before = sorted((tmp_path / "corpus").rglob("*"))
    index = indexed("corpus", tmp_path / "shards")
    assert sorted((tmp_path / "corpus").rglob("*")) == before
    assert {path.name for path in (tmp_path / "shards").iterdir()} == {"index", "index.json", "skipped.tsv"}
    assert [shard.name for shard in index.summary.shards] == list(map(str, tars))
    assert (index.summary.sample_rate, index.summary.languages, index.speaker_names()) == (16000, ["fr"], ["0", "1"])
    samples = samples_of(index)
    assert [sample.text for sample in samples] == [f"café {number}" for number in range(6)]
    assert len({sample.source for sample in samples}) == 6
    for row, sample in enumerate(samples):
        audio = decode(sample.audio, 16000)
        assert pitch(audio, 16000) == pytest.approx(200 + 20 * row, abs=2)
        assert index["milliseconds"][row] == round(len(audio) / 16)
        assert (index["source_hash"][row], index["quality"][row]) == (key_of(sample.source), 3.25)
        assert index["checksum"][row] == zlib.crc32(span_of(index, row))
    assert indexed("corpus/FR/deep/{0..1}.tar", tmp_path / "pattern", workers=2).summary == index.summary
    assert len(indexed(tars[1], tmp_path / "one")) == 3


def test_tars_are_indexed_and_inspected_over_http(tars, tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    local = indexed(tmp_path / "corpus", tmp_path / "local").summary
    with serving(tmp_path) as server:
        remote = indexed(f"{server.url}/corpus/FR/deep/{{0,1}}.tar", tmp_path / "remote").summary
        assert (remote.shards[1].name, remote.fingerprint) == (f"{server.url}/corpus/FR/deep/1.tar", local.fingerprint)
        assert main(["inspect", f"{server.url}/remote", "--verify", "--json"]) == 0
        assert json.loads(capsys.readouterr().out)["clips"] == 6
        tars[1].unlink()
        assert main(["inspect", f"{server.url}/remote"]) == 2
        assert "1.tar cannot be read" in capsys.readouterr().err


@pytest.mark.parametrize("form", [tarfile.GNU_FORMAT, tarfile.PAX_FORMAT, tarfile.USTAR_FORMAT])
def test_members_as_people_pack_them(tmp_path, form):
    long = "дом/" * 10 + "x" * (90 if form == tarfile.USTAR_FORMAT else 150)
    members = [
        ("./a.b/", b""),
        ("./a.b/one.txt", "\ufeffzero\r\n".encode()),
        ("./a.b/._one.FLAC", b"macOS"),
        ("./a.b/one.pickle", b"never read"),
        ("./a.b/one.FLAC", sound(0)),
        (f"{long}.wav", sound(1, "WAV")),
        (f"{long}.json", b'{"speaker": "anna"}'),
        (f"{long}.txt", "one".encode("utf-16")),
        ("two.prompt.flac", sound(9)),
        ("two.ogg", sound(2, "OGG")),
        ("two.meta.json", b'{"Transcript": "two"}'),
        *[("take 2.0.flac", sound(3)), ("take 2.0.txt", b"three")],
        *[("take 2.1.flac", sound(4)), ("take 2.1.txt", b"four")],
    ]
    index = indexed(write_tar(tmp_path / "a.tar", members, form), tmp_path / "shards")
    samples = samples_of(index)
    assert [sample.text for sample in samples] == ["zero", "one", "two", "three", "four"]
    assert [round(pitch(decode(sample.audio, 16000), 16000)) for sample in samples] == [200, 220, 240, 260, 280]
    assert [sample.source.partition("@")[0] for sample in samples[:2]] == ["a.b/one.FLAC", f"{long}.wav"]
    assert (samples[1].speaker, index.summary.skipped) == ("anna", {})


def test_bad_clips_are_listed_and_the_tar_stays_as_it_is(tars, tmp_path):
    members = [
        *[("a.flac", b"<html>"), ("a.txt", b"page")],
        *[("b.flac", sound(7)), ("b.json", b"{")],
        *[("c.flac", sound(7)), ("c.json", rb'{"text": "\ud800"}')],
        *[("d.flac", sound(7)), ("d.txt", b" ")],
        ("e.flac", sound(7)),
        *emilia("f", 4),
        *emilia("g", 8),
    ]
    before = write_tar(tmp_path / "corpus/z.tar", members).read_bytes()
    index = indexed(tmp_path / "corpus", tmp_path / "shards")
    once = ("unreadable_audio", "empty_text", "unpaired_member", "duplicate_audio")
    assert index.summary.skipped == {"malformed_clip": 2} | dict.fromkeys(once, 1)
    assert f"the same as clip 2 of {tars[1]}" in (tmp_path / "shards/skipped.tsv").read_text()
    assert (samples_of(index)[-1].text, (tmp_path / "corpus/z.tar").read_bytes()) == ("café 8", before)


def test_a_truncated_tar_is_named_and_keeps_its_whole_clips(tars, tmp_path, capsys):
    whole, content = indexed(tars[0], tmp_path / "whole"), tars[0].read_bytes()
    kept, start, size = samples_of(whole)[:2], int(whole["offset"][2]), int(whole["size"][2])
    for length in (start, start + 100, start + 700, start + size - 1024, start + size - 1):
        tars[0].write_bytes(content[:length])
        index = indexed(tars[0], tmp_path / str(length))
        assert (samples_of(index), index.summary.skipped) == (kept, {"truncated_tar": 1})
        assert f"{tars[0]} is damaged: it is cut short" in capsys.readouterr().err
        assert main(["inspect", index.location, "--verify"]) == 0


def test_what_cannot_be_indexed_is_refused_with_the_fix(tars, tmp_path):
    for name in ("packed/a.tar.gz", "disguised/a.tar"):
        (tmp_path / name).parent.mkdir()
        (tmp_path / name).write_bytes(gzip.compress(tars[0].read_bytes()))
    write_tar(tmp_path / "pictures.tar", [("a.png", b"x")])
    refusals = {"packed": "gunzip", "disguised/a.tar": "gunzip", "pictures.tar": "no clips", "none.tar": "not exist"}
    for name, message in (refusals | {"corpus/FR/deep/{0..2}.tar": r"2\.tar does not exist"}).items():
        with pytest.raises(UserError, match=message):
            indexed(tmp_path / name, tmp_path / "shards")


def test_other_layouts_keep_their_folders(tars, tmp_path):
    (tars[0].parent / "cuts.000000.jsonl.gz").touch()
    listed = write_tones(tmp_path / "listed", 2)
    write_tar(listed / "backup.tar", [])
    assert find_tars(str(tmp_path / "corpus"), None) is find_tars(str(listed), None) is None
    assert len(find_tars(str(tmp_path / "corpus"), "webdataset")) == 2


def test_our_own_shards_can_be_indexed_again(tmp_path):
    first = indexed(write_tones(tmp_path / "corpus", 5), tmp_path / "first")
    np.testing.assert_array_equal(indexed(first.location, tmp_path / "again")["source_hash"], first["source_hash"])


def test_one_speaker_in_tars_does_not_cost_the_work(tmp_path, capsys):
    tar = write_tar(tmp_path / "a.tar", emilia("a", 0) + emilia("b", 2))
    with pytest.raises(UserError, match="two speakers"):
        indexed(tar, tmp_path / "shards", held_out_by="speaker")
    assert len(indexed(tar, tmp_path / "shards")) == 2
    assert "1 of 1 shards are done already" in capsys.readouterr().err
