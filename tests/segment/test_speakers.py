"""Telling speakers apart and linking them, on espeak-ng's voices and on made-up embeddings. No corpus is needed."""

import errno
import json
import re
import shutil
from functools import cache
from itertools import cycle
from pathlib import Path

import numpy as np
import pytest
import soundfile

from tests.segment.test_segment import lines_of, segment
from tests.support.conversations import Word, converse, made_up_voices, main_speaker, tallies
from tests.support.long_recordings import RATE
from tts_ds.audio.decode import resample
from tts_ds.cli import main
from tts_ds.data.corpus import open_corpus
from tts_ds.pretrained.speaker import Resemblyzer
from tts_ds.segment import recording
from tts_ds.segment.corpus import CorpusFolder
from tts_ds.segment.cutting import Cutter
from tts_ds.segment.linking import link
from tts_ds.segment.naming import STAMP_COLUMN, name_speakers
from tts_ds.segment.pauses import VoiceDetector, Window
from tts_ds.segment.phrases import Phrase, plain_phrases
from tts_ds.segment.result import Result
from tts_ds.segment.turns import TurnFinder
from tts_ds.segment.voices import Voice
from tts_ds.text.phonetics import espeak
from tts_ds.utils import files

# Playing speech faster or slower moves its pitch and formants, which makes another voice.
LOW, HIGH = 0.9, 1.2
TEXTS = [
    "The children walked to the river in the morning.",
    "My brother will bring the books on Monday.",
    "We have never seen such a beautiful garden.",
    "Please open the window and close the door.",
]


@cache
def spoken(text, voice):
    samples, rate = espeak.speak(text)
    samples = resample(samples, round(voice * rate), RATE)
    return 0.06 * samples / samples.std()


def write_reading(path, voice, texts):
    path.parent.mkdir(parents=True, exist_ok=True)
    soundfile.write(path, np.concatenate([np.pad(spoken(text, voice), RATE // 4) for text in texts]), RATE)
    path.with_suffix(".txt").write_text(" ".join(texts))


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    """Return a folder with three recordings of two voices, and their corpus."""
    top = tmp_path_factory.mktemp("voices")
    write_reading(top / "in/private/first.wav", LOW, TEXTS[:2])
    write_reading(top / "in/private/second.wav", LOW, TEXTS[2:])
    write_reading(top / "in/private/third.wav", HIGH, TEXTS[:2])
    segment(top / "in", top / "corpus")
    return top


def clips_in(corpus):
    return [json.loads(line) for line in (corpus / "segments.jsonl").read_text().splitlines()]


def test_a_voice_has_one_opaque_name_in_all_its_recordings(made):
    names = {}
    for name in ("first", "second", "third"):
        (names[name],) = {line["speaker"] for line in lines_of(made / "corpus/segments.jsonl", name)}
    assert names["first"] == names["second"] != names["third"]
    assert all(re.fullmatch("voice-[0-9a-f]{12}", name) for name in names.values())
    assert " ".join(line["text"] for line in clips_in(made / "corpus")) == " ".join(TEXTS + TEXTS[:2])
    assert all(line["distinct_voice"] and 0 < line["fit"] <= 1 for line in clips_in(made / "corpus"))


def test_a_flag_makes_each_folder_one_speaker_without_cutting_again(made, tmp_path):
    corpus = shutil.copytree(made / "corpus", tmp_path / "corpus")
    summary, log = segment(made / "in", corpus, "--speaker-per-folder")
    assert summary["speakers"] == 1 and "3 of 3 recordings are done" in log


def test_prepare_takes_copied_recordings_and_refuses_a_changed_one(made, tmp_path, capsys):
    copies = shutil.copytree(made / "in", tmp_path / "in", copy_function=shutil.copyfile)
    flags = ["--audio-root", str(copies), "--workers", "1", "--json"]
    assert main(["prepare", str(made / "corpus"), str(tmp_path / "a"), *flags, "--held-out-by", "speaker"]) == 0
    assert json.loads(capsys.readouterr().out)["clips"] == len(clips_in(made / "corpus"))
    samples, _ = soundfile.read(changed := copies / "private/second.wav")
    soundfile.write(changed, np.roll(samples, RATE), RATE)
    assert main(["prepare", str(made / "corpus"), str(tmp_path / "b"), *flags]) == 2
    assert "has changed since `segment`" in capsys.readouterr().err


def test_a_full_disk_at_the_merge_is_explained_and_loses_nothing(made, tmp_path, monkeypatch, capsys):
    corpus = shutil.copytree(made / "corpus", tmp_path / "corpus")
    before = {path: path.read_bytes() for path in corpus.rglob("*") if path.is_file()}

    def fail(path):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(files, "sync", fail)
    assert main(["segment", str(made / "in"), str(corpus)]) == 2
    assert "Make room" in capsys.readouterr().err
    assert {path: path.read_bytes() for path in corpus.rglob("*") if path.is_file()} == before


def test_a_stopped_recording_goes_on_from_its_last_save(tmp_path, monkeypatch):
    write_reading(tmp_path / "in/long.wav", LOW, TEXTS)
    monkeypatch.setattr(recording, "SECONDS_BETWEEN_SAVES", 5)
    store = CorpusFolder.store_partial

    def store_and_stop(*given):
        store(*given)
        raise SystemExit

    with monkeypatch.context() as patch, pytest.raises(SystemExit):
        patch.setattr(CorpusFolder, "store_partial", store_and_stop)
        segment(tmp_path / "in", tmp_path / "corpus")
    summary, log = segment(tmp_path / "in", tmp_path / "corpus")
    assert "long.wav: continuing at" in log and summary["speakers"] == 1 and not summary["dropped"]
    assert [line["text"] for line in clips_in(tmp_path / "corpus")] == TEXTS
    assert not list(tmp_path.rglob("*.partial"))


def test_quick_turns_and_overlaps_are_found_inside_speech(tmp_path):
    def words(voice):
        samples = spoken(" ".join(TEXTS).replace(".", ""), voice)
        return cycle(Word("", piece) for piece in np.array_split(samples, 30))

    readers = {str(voice): words(voice) for voice in (LOW, HIGH)}
    placed = converse(readers, tmp_path / "a.wav", 30, seed=0, turns=(3, 5), gaps=(0, 0.1), overlapping=0.4)
    windows = VoiceDetector().windows([soundfile.read(tmp_path / "a.wav", dtype="float32")[0]])
    cuts = list(Cutter(None).cuts(plain_phrases(TurnFinder(Resemblyzer("a test")).marked(windows))))
    kept = [{"start": cut.times[0], "end": cut.times[1], "cut": cut} for cut in cuts if not cut.fault]
    counts = tallies(kept, placed)
    assert counts["pure"] == counts["clips"] and counts["kept"] > 0.7 * counts["speech"]
    assert len({(main_speaker(line, placed), line["cut"].phrases[0].voice_number) for line in kept}) == 2
    assert "several_speakers" in {cut.fault for cut in cuts}


def test_names_in_the_text_part_voices_that_sound_the_same(tmp_path):
    (tmp_path / "in").mkdir()
    soundfile.write(tmp_path / "in/call.wav", spoken(" ".join(TEXTS).replace(".", ""), LOW), RATE)
    names = ["ANNA", "BEN", "ANNA", "BEN"]
    cues = [f"00:00:0{index},000 --> 00:00:09,000\n{names[index]}: {text}\n" for index, text in enumerate(TEXTS)]
    (tmp_path / "in/call.srt").write_text("\n".join(cues))
    segment(tmp_path / "in", tmp_path / "corpus")
    clips = clips_in(tmp_path / "corpus")
    assert len(clips) >= 3 and len({line["speaker"] for line in clips}) == 2
    assert len({(names[TEXTS.index(line["text"])], line["speaker"]) for line in clips}) == 2
    assert not any(line["distinct_voice"] for line in clips)


def test_both_sides_of_a_change_that_hides_words_are_dropped():
    sound = Window(0, np.zeros(10 * RATE, np.float32), [])
    for second_word, faults in ((5, {""}), (7, {"several_speakers"})):
        phrases = [Phrase(1, 4, sound, range(5), turn=0), Phrase(4.2, 8, sound, range(second_word, 12), turn=1)]
        assert {cut.fault for cut in Cutter(None).cuts(phrases)} == faults


def test_thousands_of_voices_are_linked():
    embeddings, truth = made_up_voices(4000, seed=0)
    links = link(embeddings, np.full(len(truth), 60, np.float32))
    assert len(set(zip(truth, links.speakers, strict=True))) == len(set(truth)) == len(set(links.speakers))
    assert links.is_distinct.all()


def at_angles(*degrees):
    return np.stack([np.cos(np.radians(degrees)), np.sin(np.radians(degrees))], axis=1).astype(np.float32)


def test_a_chain_of_voices_is_not_one_speaker_and_its_links_are_not_distinct():
    links = link(at_angles(0, 10, 35, 45, 120), np.full(5, 600, np.float32))
    assert links.speakers.tolist() == [0, 0, 1, 1, 2]
    assert links.is_distinct.tolist() == [False, False, False, False, True]


def test_one_sentence_in_another_tone_joins_its_speaker():
    for seconds, speakers in ((5, [0, 0]), (600, [0, 1])):
        assert link(at_angles(0, 35), np.array([600, seconds], np.float32)).speakers.tolist() == speakers


def test_a_speaker_keeps_its_name_when_the_corpus_grows():
    def result(stamp, angle, seconds):
        return Result([{"recording": "a.wav", STAMP_COLUMN: stamp}], voices={"0": Voice(at_angles(angle)[0], seconds)})

    first, names = name_speakers([result("old", 0, 10)], {}, by_folder=False)
    grown, _ = name_speakers([result("new", 2, 99), result("other", 90, 99), result("old", 0, 10)], names, False)
    assert grown[0] == grown[2] == first[0] != grown[1]


def test_speakers_who_were_named_by_recording_are_not_distinct():
    entries = list(open_corpus(Path(__file__).parents[1] / "train/format-2/segments").entries())
    assert [entry.numbers["distinct_voice"] for entry in entries] == [0, 0]
