from collections import Counter

import numpy as np
import pytest
import soundfile

from tests.models.tiny import tiny_model
from tts_ds.errors import ExplainedError, UserError
from tts_ds.inference.synthesizer import Synthesizer
from tts_ds.recipe import TextConfig
from tts_ds.text.tokenizer import Tokenizer


@pytest.fixture
def synthesizer():
    tokenizer = Tokenizer.train(TextConfig(), Counter("one two"), [])
    return Synthesizer(tiny_model("flow-tiny", ["model.steps=1"], tokenizer.size), tokenizer)


def test_the_seed_and_the_place_decide_the_take(synthesizer):
    first, second = synthesizer.speak(["one two", "one two"], seed=5)
    assert np.array_equal(first, next(synthesizer.speak(["one two", "one two"], seed=5)))
    assert not np.array_equal(first, second)
    assert not np.array_equal(first, next(synthesizer.speak(["one two", "one two"], seed=6)))


def test_texts_come_back_in_order_across_batches(synthesizer, monkeypatch):
    texts = ["one", "two one two", "to", "one two one two one"]
    together = list(synthesizer.speak(texts))
    monkeypatch.setattr("tts_ds.inference.synthesizer._TOKENS_PER_BATCH", 16)
    for whole, split in zip(together, synthesizer.speak(texts), strict=True):
        assert np.corrcoef(whole, split)[0, 1] > 0.99
    assert np.argsort([len(samples) for samples in together]).tolist() == [2, 0, 1, 3]


def test_symbols_outside_the_vocabulary_are_named(synthesizer, capsys):
    synthesizer.speak(["one two\n"])
    assert capsys.readouterr().err == ""
    assert len(list(synthesizer.speak(["one 2 2", "twö"]))) == 2
    assert "'2' (2), 'ö' (1)" in capsys.readouterr().err


def test_a_prompt_is_brought_to_the_models_rate_and_limited_in_length(synthesizer, tmp_path):
    soundfile.write(tmp_path / "stereo.flac", np.full((22_050, 2), 0.1), 44_100)
    assert synthesizer.prompt(tmp_path / "stereo.flac", "one").mel.shape == (26, 48)
    soundfile.write(tmp_path / "long.wav", np.zeros(31 * 8000), 8000)
    with pytest.raises(UserError, match="the limit is 30 s"):
        synthesizer.prompt(tmp_path / "long.wav", "one")


@pytest.mark.parametrize(
    ("texts", "options", "message"),
    [
        (["one", " "], {}, "Text 2 is empty"),
        ("one", {}, "list of texts"),
        (["one"], {"speed": 0}, "speed is 0"),
        (["one"], {"steps": 0}, "steps is 0"),
        (["one"], {"guidance": float("nan")}, "guidance is nan"),
    ],
)
def test_mistakes_are_refused_before_anything_is_spoken(synthesizer, texts, options, message):
    with pytest.raises(UserError, match=message):
        synthesizer.speak(texts, **options)


def test_a_broken_model_does_not_pass_for_a_silent_one(synthesizer):
    synthesizer.model.backbone.output.bias.data.fill_(float("nan"))
    with pytest.raises(ExplainedError, match="not finite"):
        list(synthesizer.speak(["one"]))
