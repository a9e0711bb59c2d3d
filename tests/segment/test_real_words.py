"""Wrong and invented words in real speech, with the real aligner and Whisper."""

from collections import Counter
from functools import partial

import numpy as np
import pytest
import torch

from tests.support.long_recordings import CORPORA, RATE, sentences, speech_of
from tts_ds.segment.pauses import Window
from tts_ds.segment.texts.aligner import DEFAULT_ALIGNERS, CtcAligner
from tts_ds.segment.texts.document import parse
from tts_ds.segment.texts.reading import Follower
from tts_ds.segment.texts.transcript import Transcript
from tts_ds.segment.transcriber import Transcriber

pytestmark = pytest.mark.skipif(not (CORPORA / "sentences").is_dir(), reason="needs TTS_DS_CORPORA")
TEXT = "It was a temptation, but he resisted it."


@pytest.fixture(scope="module")
def aligner():
    return CtcAligner(DEFAULT_ALIGNERS["en"], torch.device("cpu"))


@pytest.fixture(scope="module")
def speech():
    (clip,) = (clip for clip in sentences("test") if clip.text == TEXT)
    return np.pad(speech_of(clip.path), RATE // 4).astype(np.float32)


def test_one_changed_short_word_drops_a_sentence_and_an_unspoken_mark_does_not(aligner, speech):
    def fault_with(text):
        transcript = Transcript(parse(text), partial(aligner.spell, language="en"))
        window = Window(0.0, speech, [(0.25, len(speech) / RATE - 0.25)])
        (phrase,) = Follower(transcript, aligner, "en").phrases([window])
        return phrase.fault or transcript.written(phrase.words, phrase.said)

    assert fault_with("Al: It (was) a temp-\ntation,[A] but 12 he resisted it.²") == TEXT.replace("was", "(was)")
    assert fault_with(f"Jo Lee\n{TEXT}") == TEXT
    assert fault_with(TEXT.replace("It was ", "It Was\n")) == TEXT.replace("was", "Was")
    for word, other in ((" he ", " she "), (" a ", " the "), (" was ", " is ")):
        assert fault_with(TEXT.replace(word, other)) == "words_differ"


def test_words_that_whisper_invents_for_speech_under_music_are_dropped(aligner, speech):
    times = np.arange(len(speech)) / RATE
    notes = 220 * 2 ** (np.random.default_rng(0).integers(0, 12, 40)[(times * 4).astype(int)] / 12)
    music = sum(np.sin(2 * np.pi * overtone * notes * times) for overtone in range(1, 12))
    clips = [speech, (speech + 0.03 * music).astype(np.float32)]
    found = []
    for second_opinion in (None, aligner):
        whisper = Transcriber("openai/whisper-tiny", "en", torch.device("cpu"), lambda *_, it=second_opinion: it)
        found.append(whisper.transcribe(clips, Counter()))
    assert [heard.fault for heard in found[0]] == ["", ""] and "resisted" not in found[0][1].text
    assert [heard.fault for heard in found[1]] == ["", "doubtful_text"]
