"""`segment` with its real models, on recordings that are joined from real clips."""

import contextlib
import io
import json
import shutil

import numpy as np
import pytest
import soundfile

from tests.report.test_comparison import MARKUP
from tests.segment.test_streams import write_video
from tests.support.long_recordings import CORPORA, RATE, excerpts, join, judged, sentences, subtitles
from tts_ds.cli import main
from tts_ds.data.format.index import Index
from tts_ds.text.comparison.words import error_tallies

needs_speech = pytest.mark.skipif(not (CORPORA / "sentences").is_dir(), reason="needs TTS_DS_CORPORA")
ASR = ["--asr", "openai/whisper-tiny"]


def segment(*words):
    with contextlib.redirect_stdout(io.StringIO()) as out, contextlib.redirect_stderr(io.StringIO()) as log:
        assert main(["segment", *map(str, words), *ASR, "--json"]) == 0, log.getvalue()
    return json.loads(out.getvalue()), log.getvalue()


def lines_of(path, recording):
    return [line for line in map(json.loads, path.read_text().splitlines()) if f"/{recording}." in line["recording"]]


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    folder, read = tmp_path_factory.mktemp("raw") / "recordings", sentences("train")[500:530]
    turns = [clip for clip in excerpts() if clip.path.stem in ("HS-10", "LJ-06", "WS-14")]
    truth = {"book": join([*read[:2], read[20], read[3], read[3], read[4]], folder / "book.flac")}
    truth |= {"turns": join(turns, folder / "turns.wav"), "talk": join(read[6:9], folder / "talk.wav")}
    write_video(folder / "talk.mp4", soundfile.read(folder / "talk.wav")[0])
    (folder / "talk.wav").unlink()
    (folder / "book.txt").write_text(" ".join(clip.text for clip in [*read[10:14], *read[:5]]))
    (folder / "turns.srt").write_text(subtitles(truth["turns"]))
    for name, text in (("foreign", subtitles(truth["turns"])), (f"thai {MARKUP}", "สวัสดีครับ วันนี้อากาศดีมาก")):
        join(read[15:17], folder / f"{name}.flac")
        (folder / f"{name}.txt").write_text(text)
    times = np.arange(10 * RATE) / RATE
    soundfile.write(
        folder / "music.wav",
        sum(0.1 * np.sin(2 * np.pi * pitch * 2 ** (times // 1 / 12) * times) for pitch in (220, 277, 330)),
        RATE,
    )
    (folder / "broken.mp3").write_bytes(b"not audio")
    first, _ = segment(folder, folder.parent / "corpus", "--part", "0/2")
    assert first == {"part": "0/2", "merged": False}
    return folder, truth, *segment(folder, folder.parent / "corpus", "--part", "1/2")


@needs_speech
@pytest.mark.slow
class TestRealSpeech:
    def test_a_book_gives_exactly_what_was_read_of_it(self, made):
        folder, truth, _, _ = made
        lines = lines_of(folder.parent / "corpus/segments.jsonl", "book")
        read = [clip for index, clip in enumerate(truth["book"]) if index != 2]
        assert judged(lines, read) == {"kept": pytest.approx(1, abs=0.02), "in pauses": 1, "exact": 1, "one speaker": 1}
        assert " ".join(line["text"] for line in lines) == " ".join(clip.text for clip in read)
        speaker = lines_of(folder.parent / "corpus/segments.jsonl", "talk")[0]["speaker"]
        labels = {(line["language"], line["speaker"], line["model_labelled"]) for line in lines}
        assert labels == {("en", speaker, False)}
        assert [line["reason"] for line in lines_of(folder.parent / "corpus/dropped.jsonl", "book")] == ["not_in_text"]

    def test_subtitles_that_are_off_and_readers_who_take_turns(self, made):
        lines = lines_of(made[0].parent / "corpus/segments.jsonl", "turns")
        assert [line["text"] for line in lines] == [clip.text for clip in made[1]["turns"]]
        assert judged(lines, made[1]["turns"])["in pauses"] == 1 and len({line["speaker"] for line in lines}) == 3

    def test_a_video_without_text_is_model_labelled(self, made):
        lines = lines_of(made[0].parent / "corpus/segments.jsonl", "talk")
        assert all(line["model_labelled"] and line["language"] == "en" for line in lines)
        errors, words = error_tallies(
            " ".join(clip.text for clip in made[1]["talk"]), " ".join(it["text"] for it in lines)
        )["wer"]
        assert errors < 0.25 * words and judged(lines, made[1]["talk"])["kept"] > 0.98

    def test_bad_recordings_are_named_and_counted_and_can_be_heard_of(self, made):
        folder, _, summary, _ = made
        faults = {"text_mismatch": 1, "unreadable_language": 1, "no_speech": 1, "unreadable_audio": 1, "not_in_text": 1}
        assert summary["dropped"] == faults
        assert not lines_of(folder.parent / "corpus/segments.jsonl", "foreign")
        page = (folder.parent / "corpus/segments.html").read_text()
        assert page.count("<audio") == summary["clips"] + 1 and "foreign.flac" in page and "<img" not in page

    def test_prepare_reads_it_and_a_second_command_keeps_edits_and_redoes_only_what_changed(
        self, made, tmp_path, capsys
    ):
        folder, _, summary, _ = made
        corpus = shutil.copytree(folder.parent / "corpus", tmp_path / "corpus")
        assert main(["prepare", str(corpus), str(tmp_path / "shards"), "--json", "--workers", "1"]) == 0
        prepared = json.loads(capsys.readouterr().out)
        assert (prepared["clips"], prepared["speakers"]) == (summary["clips"], 4)
        assert prepared["scores"]["model_labelled"]["percentiles"]["99"] == 1
        assert main(["segment", str(folder / "book.flac"), str(corpus)]) == 2
        assert prepared["hours"] == pytest.approx(summary["hours"], rel=1e-3)
        before = (corpus / "segments.jsonl").read_text()
        (corpus / "segments.jsonl").write_text("mine")
        again, log = segment(folder, corpus)
        assert again == summary and "5 of 7 recordings are done" in log and "broken.mp3: unreadable_audio" in log
        assert [path.read_text() for path in sorted(corpus.glob("segments.jsonl*"))] == [before, "mine"]


@pytest.mark.parametrize(
    ("words", "message"),
    [(["absent", "new"], "does not exist"), (["empty", "new"], "holds no recording"),
     (["one", "one"], "overwrites nothing"), (["one", "new", "--language", "elvish?"], "not a language")],
)  # fmt: skip
def test_refusals_write_nothing(tmp_path, monkeypatch, capsys, words, message):
    monkeypatch.chdir(tmp_path)
    for name in ("empty", "one"):
        (tmp_path / name).mkdir()
    (tmp_path / "one/a.wav").touch()
    assert main(["segment", *words]) == 2
    assert message in capsys.readouterr().err and len(list(tmp_path.rglob("*"))) == 3


@needs_speech
@pytest.mark.slow
def test_recordings_without_a_text_are_cut_for_a_vocoder_without_a_recogniser(tmp_path):
    join(sentences("train")[500:504], tmp_path / "in/talk.flac")
    assert main(["segment", str(tmp_path / "in"), str(tmp_path / "out"), "--untranscribed", "--asr", "no/model"]) == 0
    lines = lines_of(tmp_path / "out/segments.jsonl", "talk")
    assert lines and not any(line["text"] or line["model_labelled"] for line in lines)
    words = ["prepare", str(tmp_path / "out"), str(tmp_path / "shards"), "--held-out", "0"]
    assert main([*words, "--untranscribed"]) == 0
    assert len(Index(tmp_path / "shards")) == len(lines)
