import dataclasses
from collections import Counter

import numpy as np
import pytest
import soundfile

from tests.harness.ranks import ROOT
from tests.models.tiny import SPEAKING, tiny_model
from tests.support.recordings import tone
from tts_ds.audio.griffin_lim import GriffinLim
from tts_ds.config.schema import TextConfig
from tts_ds.contract import SpeakOptions
from tts_ds.errors import ExplainedError, UserError
from tts_ds.inference.synthesizer import Synthesizer
from tts_ds.text.tokenizer import Tokenizer


@pytest.fixture
def synthesizer():
    tokenizer = Tokenizer.train(TextConfig(), Counter("one two"), [])
    return Synthesizer(tiny_model("flow-tiny", ["model.steps=1"], tokenizer.size), tokenizer)


def test_the_seed_alone_decides_the_take(synthesizer):
    (first,) = synthesizer.speak(["one two"], seed=5)
    assert np.array_equal(first, next(synthesizer.speak(["one two"], seed=5)))
    assert not np.array_equal(first, next(synthesizer.speak(["one two"], seed=6)))


@pytest.mark.parametrize("family", SPEAKING)
def test_a_texts_speech_depends_on_neither_its_index_nor_its_neighbours(family, monkeypatch):
    tokenizer = Tokenizer.train(TextConfig(), Counter("one two"), [])
    model = tiny_model(ROOT / "tests" / f"tiny-{family}.yaml", [], tokenizer.size)
    # One round of Griffin-Lim still takes the seed. More would magnify the rounding of the mel.
    synthesizer = Synthesizer(model, tokenizer, GriffinLim(model.setup.mel, iterations=1))
    batches, speak = [], model.speak_requests

    def ending(requests, draws, options):
        """Count the batch, and let an untrained model's speech pass for finished."""
        batches.append(len(requests))
        speeches = speak(requests, draws, dataclasses.replace(options, max_seconds=0.5))
        return [dataclasses.replace(speech, is_cut_short=False) for speech in speeches]

    monkeypatch.setattr(model, "speak_requests", ending)
    first, second = (
        synthesizer.prompt(tone(seconds, 8000), "one", sample_rate=8000) if model.takes_prompts() else None
        for seconds in (0.4, 0.6)
    )
    utterances = [
        synthesizer.utterance("two one two", first, seed=1),
        synthesizer.utterance("to", seed=2),
        synthesizer.utterance("one", second, seed=3),
    ]
    together = list(synthesizer.render(utterances, SpeakOptions(steps=1)))
    assert batches == [3]
    alone = [next(synthesizer.render([utterance], SpeakOptions(steps=1))) for utterance in utterances]
    _, listed = synthesizer.speak(["one two", "to"], seed=2, steps=1)
    for found, wanted in zip([*together, listed], [*alone, alone[1]], strict=True):
        assert np.linalg.norm(found - wanted) < 0.01 * np.linalg.norm(wanted)


def test_texts_come_back_in_order_across_batches(synthesizer, monkeypatch):
    texts = ["one", "two one two", "to", "one two one two one"]
    run_on_all = list(synthesizer.speak(texts))
    monkeypatch.setattr("tts_ds.inference.rendering._TOKENS_PER_BATCH", 16)
    for whole, split in zip(run_on_all, synthesizer.speak(texts), strict=True):
        assert np.corrcoef(whole, split)[0, 1] > 0.99
    assert np.argsort([len(samples) for samples in run_on_all]).tolist() == [2, 0, 1, 3]


def record_passages(synthesizer, monkeypatch):
    """The text, prompt, speed and mel of each passage that the model speaks from now on."""
    said, speak = [], synthesizer.model.speak_requests

    def recording(requests, draws, options):
        speeches = speak(requests, draws, options)
        for request, speech in zip(requests, speeches, strict=True):
            said.append((synthesizer.tokenizer.decode(request.tokens), request.prompt, options.speed, speech.mel))
        return speeches

    monkeypatch.setattr(synthesizer.model, "speak_requests", recording)
    monkeypatch.setattr("tts_ds.text.sentences.PASSAGE_LENGTH", 30)
    return said


def test_a_long_text_is_said_whole_in_the_voice_and_pace_of_its_opening(synthesizer, monkeypatch):
    said, text = record_passages(synthesizer, monkeypatch), " ".join(["one two"] * 10)
    (samples,) = synthesizer.speak([text], speed=2)
    texts, prompts, speeds, mels = zip(*said, strict=True)
    assert (" ".join(texts), speeds) == (text, (2, 1, 1))
    assert prompts[0] is None and all(prompt.mel.equal(mels[0]) for prompt in prompts[1:])
    assert len(samples) == 160 * sum(map(len, mels))
    assert samples[160 * len(mels[0])] == 0


def test_every_passage_follows_a_given_prompt_and_long_texts_keep_their_place(synthesizer, monkeypatch, tmp_path):
    said = record_passages(synthesizer, monkeypatch)
    soundfile.write(tmp_path / "voice.wav", np.sin(np.arange(4000)) / 9, 8000)
    voice = synthesizer.prompt(tmp_path / "voice.wav", "one")
    lengths = [len(samples) for samples in synthesizer.speak(["one two", "two one " * 7, "to"], voice, speed=2)]
    assert len(said) == 4 and all(prompt is voice and speed == 2 for _, prompt, speed, _ in said)
    assert lengths[2] < lengths[0] < lengths[1]


@pytest.mark.parametrize(("name", "rate"), [("a.mp3", 44_100), ("a.ogg", 48_000), ("a.aiff", 11_025), ("a.wav", 4000)])
def test_a_prompt_may_have_any_format_and_rate(synthesizer, tmp_path, name, rate):
    def mel_of(path, rate):
        soundfile.write(path, 0.3 * np.sin(2 * np.pi * 440 * np.arange(rate) / rate), rate)
        return synthesizer.prompt(path, "one").mel

    mel, plain = mel_of(tmp_path / name, rate), mel_of(tmp_path / "plain.wav", 8000)
    assert len(mel) == pytest.approx(len(plain), abs=3)
    assert mel[25].argmax() == plain[25].argmax()
    assert float(mel[25].max()) == pytest.approx(float(plain[25].max()), abs=0.1)


def test_what_the_model_cannot_read_is_refused(synthesizer, capsys):
    assert np.array_equal(*(next(synthesizer.speak([text])) for text in ("“One”, TWO!\n", "one two")))
    assert capsys.readouterr().err == ""
    with pytest.raises(UserError, match=r"Text 2 has symbols .* '2' \(2\), 'ö' \(1\)"):
        synthesizer.speak(["one", "twö 2 2"])
    with pytest.raises(UserError, match="The text has no words"):
        synthesizer.speak(["?!"])
    with pytest.raises(UserError, match="The prompt's text has symbols"):
        synthesizer.prompt("voice.wav", "twö")
    with pytest.raises(UserError, match="trained with none, and cannot use one"):
        synthesizer.speak(["one"], language="de")


def test_a_prompt_is_brought_to_the_models_rate_and_limited_in_length(synthesizer, tmp_path):
    soundfile.write(tmp_path / "stereo.flac", np.stack([tone(0.5, 44_100)] * 2, axis=1), 44_100)
    # With a margin of silence at each end.
    assert synthesizer.prompt(tmp_path / "stereo.flac", "one").mel.shape == (34, 48)
    soundfile.write(tmp_path / "long.wav", np.zeros(31 * 8000), 8000)
    with pytest.raises(UserError, match="the limit is 30 s"):
        synthesizer.prompt(tmp_path / "long.wav", "one")


@pytest.mark.parametrize(
    ("texts", "options", "message"),
    [
        (["one", " "], {}, "Text 2 is empty"),
        ("one", {}, "list of texts"),
        (["one " * 12_501], {}, "limit is 50,000"),
        (["one"], {"prompt": "me.wav"}, "Make one with"),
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


@pytest.fixture
def with_speakers():
    tokenizer = Tokenizer.train(TextConfig(), Counter("one two."), [])
    model = tiny_model("gradtts-tiny", ["model.steps=1"], tokenizer.size)
    model.setup = dataclasses.replace(model.setup, speaker_names=("ada", "bo"))
    return Synthesizer(model, tokenizer)


def test_a_speaker_is_chosen_by_name_and_the_first_is_the_default(with_speakers, synthesizer):
    default, ada, bo = (next(with_speakers.speak(["one"], speaker=name)) for name in (None, "ada", "bo"))
    assert np.array_equal(default, ada)
    assert not np.array_equal(ada, bo)
    with pytest.raises(UserError, match=r"'adda', whom this model does not know.*ada"):
        with_speakers.speak(["one"], speaker="adda")
    with pytest.raises(UserError, match="no named speakers"):
        synthesizer.speak(["one"], speaker="ada")


def test_a_model_without_prompts_refuses_one_and_needs_none_for_a_long_text(with_speakers, monkeypatch):
    with pytest.raises(UserError, match="Leave out the prompt"):
        with_speakers.prompt("me.wav", "one")
    said = record_passages(with_speakers, monkeypatch)
    next(with_speakers.speak(["one two one. " * 20], speed=2))
    assert len(said) > 1
    assert {(prompt, speed) for _, prompt, speed, _ in said} == {(None, 2)}
