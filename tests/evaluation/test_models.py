"""Real recognisers from the hub on espeak-ng's speech. The speaker model has random weights in the real layout."""

import sys

import numpy as np
import pytest
import torch

from tests.evaluation.models import ASR, write_wavlm
from tests.support.recordings import real_corpus
from tts_ds.audio.decode import decode
from tts_ds.audio.sound import Sound
from tts_ds.errors import UserError
from tts_ds.evaluation.cases import Case
from tts_ds.evaluation.models import EvalModels, EvalModelSettings
from tts_ds.pretrained.asr import cut_at_pauses
from tts_ds.text.front_end import FrontEnd
from tts_ds.text.phonetics import espeak

OPENING, ENDING = "Good morning, how are you today?", "Thank you very much for the coffee."


def spoken(text):
    return Sound(*espeak.speak(text))


def score(judges, text, sound, **others):
    case = Case("a.wav", text, "en-US", **{"recording": None, **others})
    return judges.score({0: case}, {0: sound})[0]


@pytest.fixture(scope="module")
def whisper():
    return EvalModels(EvalModelSettings(ASR, None, False, None))


def test_long_audio_is_cut_in_its_pauses_and_nothing_is_lost():
    samples = np.ones(7000, np.float32)
    samples[2200:2230] = samples[4900:4930] = 0
    pieces = list(cut_at_pauses(samples, rate=100))
    assert np.cumsum([len(piece) for piece in pieces]) == pytest.approx([2215, 4915, 7000], abs=15)
    assert np.array_equal(np.concatenate(pieces), samples)
    assert [len(piece) for piece in cut_at_pauses(samples[:3000], rate=100)] == [3000]


@pytest.mark.parametrize(("asr", "speaker_model"), [(ASR, None), (None, ASR)])
def test_a_missing_extra_is_named(asr, speaker_model, monkeypatch):
    flag = "--asr" if asr else "--speaker-model"
    monkeypatch.setitem(sys.modules, "transformers", None)
    with pytest.raises(UserError, match=rf"{flag} needs the extra \[eval\]"):
        EvalModels(EvalModelSettings(asr, speaker_model, False, None))


@pytest.mark.slow
def test_whisper_hears_past_thirty_seconds(whisper):
    opening, ending = spoken(OPENING), spoken(ENDING)
    gap = np.zeros(30 * opening.rate, np.float32)
    found = score(
        whisper, f"{OPENING} {ENDING}", Sound(np.concatenate([opening.samples, gap, ending.samples]), opening.rate)
    )
    assert "morning" in found.heard.lower()
    assert "very much" in found.heard.lower()
    assert score(whisper, ENDING, opening).value("wer") > 0.7 > 0.3 > score(whisper, OPENING, opening).value("wer")


@pytest.mark.slow
def test_a_recogniser_that_never_ends_is_cut_off_and_costs_one_clip(whisper):
    recogniser = whisper._recogniser

    def loop(_, __, logits):
        return logits.index_fill(-1, torch.tensor(recogniser._tokenizer.encode(" six", add_special_tokens=False)), 1e4)

    with recogniser.model.proj_out.register_forward_hook(loop):
        found = score(whisper, "six one two", spoken("six one two"))
    assert found.is_runaway
    assert 10 < found.heard.count("six") < 50
    assert found.tallies["wer"] == (3, 3)


@pytest.mark.slow
def test_a_ctc_model_is_a_recogniser_too():
    judges = EvalModels(EvalModelSettings("facebook/wav2vec2-base-960h", None, False, None))
    assert score(judges, ENDING, spoken(ENDING)).value("cer") < 0.3
    assert score(judges, ENDING, Sound(np.zeros(3, np.float32), 8000)).value("wer") == 1


@pytest.mark.slow
def test_similarity_is_to_the_prompt_if_there_is_one(tmp_path):
    judges = EvalModels(EvalModelSettings(None, str(write_wavlm(tmp_path)), False, None))
    voice, hum = spoken(OPENING), Sound(np.sin(np.arange(900, dtype=np.float32)), 8000)
    recording = Sound(voice.samples, voice.rate)
    assert score(judges, OPENING, voice, recording=recording).value("speaker_similarity") == pytest.approx(1)
    assert score(judges, OPENING, voice, recording=recording, prompt=hum).value("speaker_similarity") < 0.999


def test_the_default_models_tell_real_readers_apart_and_hear_damage():
    judges = EvalModels(EvalModelSettings(None, "resemblyzer", False, None, "distillmos"))
    readers = [sorted(real_corpus(f"excerpts/{name}").iterdir())[:2] for name in ("HS", "LJ", "WS")]
    firsts, seconds = ([Sound(decode(own[place], 16_000)[:64_000], 16_000) for own in readers] for place in (0, 1))
    for number, sound in enumerate(firsts):
        scores = [score(judges, "", sound, prompt=prompt) for prompt in seconds]
        assert np.argmax([each.value("speaker_similarity") for each in scores]) == number
        noise = np.random.default_rng(0).normal(0, sound.samples.std() / 5, len(sound.samples)).astype(np.float32)
        for damaged in (sound.samples + noise, (sound.samples * 10 / sound.samples.max()).clip(-1, 1)):
            assert score(judges, "", Sound(damaged, 16_000)).value("mos") < scores[0].value("mos")


def test_numbers_are_compared_as_the_model_s_normaliser_says_them():
    judges, case = EvalModels(EvalModelSettings(None, None, False, None)), Case("", "Es sind 21 km.", "de", None)
    heard = "es sind einundzwanzig Kilometer"
    assert judges._errors(case, heard, FrontEnd(normalizer="standard"))["wer"] == (0, 4)
    assert judges._errors(case, heard, FrontEnd())["wer"] == (2, 4)


@pytest.mark.slow
def test_a_model_of_the_wrong_kind_is_refused(tmp_path):
    speaker_model = str(write_wavlm(tmp_path / "speaker"))
    for settings, message in [
        (EvalModelSettings(speaker_model, None, False, None), "lacks 2 weights"),
        (EvalModelSettings(None, ASR, False, None), "or an x-vector model"),
        (EvalModelSettings(str(tmp_path), None, False, None), "cannot be loaded"),
        (EvalModelSettings("./nowhere", None, False, None), "neither a folder nor a name"),
        (EvalModelSettings(ASR, None, False, "klingon"), "--language is 'klingon'"),
    ]:
        with pytest.raises(UserError, match=message):
            EvalModels(settings)
