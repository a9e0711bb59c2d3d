"""Voice prompts, and the files that speech goes to."""

from collections import Counter

import numpy as np
import pytest
import soundfile

from tests.harness.ranks import ROOT
from tests.models.tiny import tiny_model
from tests.support.recordings import tone
from tts_ds.config.schema import TextConfig
from tts_ds.contract import SpeakOptions
from tts_ds.errors import UserError
from tts_ds.inference.outputs import check_folder
from tts_ds.inference.synthesizer import Synthesizer
from tts_ds.text.f5_vocab import F5Vocabulary
from tts_ds.text.tokenizer import Tokenizer

SENTENCE = "one two one two one two one two one two one"
SAID = tone(2.9)


def synthesizer_of(recipe="flow-tiny", keys=("model.steps=1", "model.alignment=filler"), tokenizer=None):
    tokenizer = tokenizer or Tokenizer.train(TextConfig(), Counter("one two"), [])
    return Synthesizer(tiny_model(recipe, keys, tokenizer.size), tokenizer)


@pytest.fixture
def recording(tmp_path):
    def write(samples):
        soundfile.write(tmp_path / "prompt.wav", samples, 8000, "FLOAT")
        return tmp_path / "prompt.wav"

    return write


def spoken(synthesizer, path, text=SENTENCE):
    return next(synthesizer.speak([SENTENCE], synthesizer.prompt(path, text)))


def test_silence_around_the_words_changes_nothing(recording):
    synthesizer, padded = synthesizer_of(), np.pad(SAID, 24_000)
    plain = spoken(synthesizer, recording(SAID))
    assert np.array_equal(plain, spoken(synthesizer, recording(padded)))
    hiss = np.random.default_rng(0).normal(0, 0.001, len(padded))
    assert len(spoken(synthesizer, recording(padded + hiss))) == pytest.approx(len(plain), rel=0.02)
    paused = np.concatenate([SAID[:10_000], np.zeros(40_000), SAID[10_000:]])
    assert len(spoken(synthesizer, recording(paused))) < 1.25 * len(plain)


@pytest.mark.parametrize(
    ("samples", "text", "cause"),
    [
        (SAID, " ".join([SENTENCE] * 8), "far too long"),
        (np.tile(SAID, 8), SENTENCE, "far too short"),
        (SAID[:10], "one", "it lasts 0.001 s"),
        (np.pad(SAID[:10], 8000), "one", "it lasts"),
        (0 * SAID, SENTENCE, "never rises"),
        (SAID, None, "--prompt-text"),
    ],
)
def test_a_prompt_that_cannot_be_right_is_refused(recording, samples, text, cause):
    with pytest.raises(UserError, match=cause):
        synthesizer_of().prompt(recording(samples), text)


def test_a_model_from_f5_tts_gets_a_quiet_prompt_levelled_and_gives_quiet_speech(recording):
    synthesizer = synthesizer_of(tokenizer=Tokenizer(F5Vocabulary(list(" onetw")).stored()))
    prompt = synthesizer.prompt(recording(SAID / 10), SENTENCE)
    assert float(prompt.waveform.square().mean().sqrt()) == pytest.approx(0.1)
    quiet, quieter = (spoken(synthesizer, recording(SAID / factor)) for factor in (8, 32))
    np.testing.assert_allclose(quiet, 4 * quieter, atol=1e-5)


def test_a_family_that_ignores_the_prompts_text_needs_none(recording):
    synthesizer = synthesizer_of(str(ROOT / "tests/tiny-gpt.yaml"), ())
    prompt = synthesizer.prompt(recording(SAID))
    # With random weights it never ends, which `speak` would refuse.
    assert not prompt.tokens and len(next(synthesizer.waveforms([["one"]], prompt, "", 0, SpeakOptions())))


def test_speech_replaces_only_earlier_speech_and_is_never_mixed_with_it(recording, tmp_path):
    synthesizer, original = synthesizer_of(), recording(SAID).read_bytes()
    with pytest.raises(UserError, match="not replaced"):
        synthesizer.save("one", tmp_path / "prompt.wav")
    assert (tmp_path / "prompt.wav").read_bytes() == original
    paths = [tmp_path / f"{number:05d}.wav" for number in range(3)]
    # As tempfile leaves it.
    paths[0].touch()
    for path in paths * 2:
        synthesizer.save("one", path)
    check_folder(tmp_path, paths)
    with pytest.raises(UserError, match=r"00002\.wav from a longer list"):
        check_folder(tmp_path, paths[:2])
