"""What goes wrong in the layouts that have many files, and how a user is told."""

import csv
import gzip
import json
import os

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.support import corpora
from tests.support.corpora import CLIPS, cut, put, put_cuts
from tts_ds.data.corpus import open_corpus
from tts_ds.data.prepare import PrepareOptions, prepare
from tts_ds.data.prepare.clip import make_clip
from tts_ds.data.prepare.skipped import Skip
from tts_ds.errors import UserError


def skips(path):
    clips = (make_clip(entry, PrepareOptions()) for entry in open_corpus(path).entries())
    return [f"{clip.reason}: {clip.detail}" for clip in clips if isinstance(clip, Skip)]


def assert_skips(path, *parts):
    found = skips(path)
    assert len(found) == len(parts), found
    for skip, part in zip(found, parts, strict=True):
        assert part in skip


def test_the_skipped_list_names_the_file_and_its_line(tmp_path, capsys):
    corpora.mls(tmp_path / "corpus")
    put(tmp_path / "corpus/mls_german_opus/train/transcripts.txt", "\n19_198_000009\tno audio")
    prepare(tmp_path / "corpus/mls_german_opus", tmp_path / "shards", PrepareOptions(workers=1))
    with (tmp_path / "shards/skipped.tsv").open() as file:
        (row,) = (row for row in csv.DictReader(file, delimiter="\t") if row["reason"] == "missing_audio")
    assert row["detail"] == "train/transcripts.txt, line 4: there is no such file"
    assert "dev and test splits" in "".join(capsys.readouterr())


def test_kaldi_runs_no_command_and_loses_no_row(tmp_path):
    put(tmp_path / "a.wav", CLIPS[1].file())
    put(tmp_path / "wav.scp", f"a a.wav\nb touch {tmp_path}/ran |\nc all.ark:12\nd a.wav\nd b.wav")
    put(tmp_path / "segments", "1 a 0.2 -1\n2 b 0 1\n3 c 0 1\n4 d 0 1\n5 e 0 1\n6 a 1 0\n7 a x\n8 a 0 5\n0 a 0 1")
    put(tmp_path / "text", "\n".join(f"{number} words" for number in range(1, 10)))
    assert_skips(
        tmp_path / "wav.scp",
        "text, line 2: wav.scp gives a command", "Kaldi archive", "two lines", "e has no path", "not a stretch",
        "is not UTTERANCE", "truncated_audio", "no line in segments", "empty_text: segments, line 9",
    )  # fmt: skip
    assert not (tmp_path / "ran").exists()
    (tmp_path / "segments").unlink()
    (tmp_path / "text").write_text("a the whole file\n")
    assert next(open_corpus(tmp_path).entries()).open_audio() == ("a.wav", tmp_path / "a.wav", None)


def test_lhotse_cuts_that_are_not_plain_audio(tmp_path):
    def of(kind="file", start=0):
        return cut("a", 0, 1, {"type": kind, "channels": [0], "source": "a.wav"}, 1, [(CLIPS[1], start)])

    put(tmp_path / "a.wav", CLIPS[1].file())
    faster = of()
    faster["recording"]["transforms"] = [{"name": "Speed"}]
    odd = [{"tracks": []}, of() | {"supervisions": []}, of() | {"start": None}]
    put_cuts(tmp_path / "cuts.jsonl.gz", [of(), of("command"), of("url"), of(start=-0.5), faster, *odd])
    assert_skips(tmp_path, "never run", "never run", "outside the cut", "transforms", "mixed", "empty_text", "not a Lh")
    (tmp_path / "cuts.jsonl.gz").write_bytes(gzip.compress(json.dumps(of()).encode())[:-9])
    with pytest.raises(UserError, match="cut off"):
        skips(tmp_path)


def test_a_shar_tar_that_is_cut_off_or_missing(tmp_path):
    corpora.shar(tmp_path)
    third = list(open_corpus(tmp_path).entries())[2].packed
    os.truncate(third.path, third.offset + 100)
    (tmp_path / "recording.000001.tar").unlink()
    assert_skips(tmp_path, "truncated_audio: cuts.000000.jsonl.gz, line 3", "cuts.000001.jsonl.gz, line 1: its audio")


def test_shar_that_is_not_cut_into_shards(tmp_path):
    corpora.shar(tmp_path)
    for name in ("cuts.000000.jsonl.gz", "recording.000000.tar"):
        (tmp_path / name).rename(tmp_path / name.replace(".000000", ""))
    assert next(open_corpus(tmp_path / "cuts.jsonl.gz").entries()).open_audio()[1] == CLIPS[0].file("FLAC")


def test_a_list_of_ids_with_an_odd_row_or_column(tmp_path):
    put(tmp_path / "transcripts.txt", "1 2 3\tso far\n1_2_4\tso on")
    assert_skips(tmp_path, "line 1: it does not start with a clip's ID", "missing_audio")
    (tmp_path / "transcripts.txt").write_text("1_2_3\tso far\tgood\n1_2_4\tso on\tbad\n")
    with pytest.raises(UserError, match="more than two columns"):
        skips(tmp_path)


def test_parquet_rows_without_bytes_and_files_without_columns(tmp_path):
    path = tmp_path / "a.parquet"
    put(tmp_path / "a.wav", CLIPS[0].file())
    audio = [{"bytes": None, "path": "a.wav"}, None, {"bytes": CLIPS[1].file(), "path": None}]
    pq.write_table(pa.table({"audio": audio, "Sentence": ["a", "b", None]}), path)
    assert_skips(path, "missing_audio: a.parquet, row 2", "empty_text")
    pq.write_table(pa.table({"audio": [{"array": [0.1]}], "text": ["a"]}), path)
    with pytest.raises(UserError, match="has the columns audio, text"):
        skips(path)
    path.write_text("version 1\n")
    with pytest.raises(UserError, match="Git LFS"):
        skips(path)


def test_files_without_their_partner(tmp_path):
    for name in ("a.wav", "b.wav", "d.wav", os.fsdecode(b"\xe9.wav")):
        put(tmp_path / name, CLIPS[0].file())
    for name in ("a.txt", "c.txt", "README.txt", os.fsdecode(b"\xe9.txt")):
        put(tmp_path / name, "two\r\nlines")
    put(tmp_path / "d.lab", "#\n0.1 125 pau\n0.2 125 a")
    (tmp_path / "loop").symlink_to(tmp_path)
    assert_skips(tmp_path, "empty_text: b.wav", "missing_audio: c.txt", "timed labels")
    *_, last = open_corpus(tmp_path).entries()
    assert (last.text, last.open_audio()[0]) == ("two lines", "\\xe9.wav")


def test_a_broken_split_is_not_left_out(tmp_path):
    corpora.tortoise(tmp_path)
    put(tmp_path / "train.txt", "audio/9.wav|café\n".encode("cp1252"))
    with pytest.raises(UserError, match=r"train\.txt, line 4.*--encoding"):
        skips(tmp_path)


@pytest.mark.parametrize(
    "content",
    [
        "1_2_3\tA; b\tOne; two\n",
        "\ufeffChapter 2\r\n\r\n 1_2_3 \t A; b \t One; two \t\r\n",
        "1_2_3;A; b;One; two\n",
        '"1_2_3","A; b","One; two"\n',
        "1_2_3|One; two\n",
    ],
)
def test_a_list_of_ids_reads_like_the_clean_one(tmp_path, content):
    put(tmp_path / "1_2.trans.tsv", content)
    assert [(e.audio, e.text, e.speaker) for e in open_corpus(tmp_path).entries()] == [("1_2_3", "One; two", "1")]
