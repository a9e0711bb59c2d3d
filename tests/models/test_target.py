"""Tests of what a model predicts, and of how synthesis encodes and decodes it."""

from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
import torch

from tests.codecs import TONE_CODEC
from tests.models.tiny import CLIPS, RATE
from tests.support.recordings import tone
from tts_ds.audio.codecs import load_extractor
from tts_ds.audio.mel import MelSettings
from tts_ds.config.schema import TextConfig
from tts_ds.contract import ModelSetup, Speech, Synthesizes, TrainableModel, collator, needs_vocoder
from tts_ds.errors import UserError
from tts_ds.features import Features
from tts_ds.inference.synthesizer import Synthesizer
from tts_ds.text.tokenizer import Tokenizer

CODEC = load_extractor(TONE_CODEC, "").features()
MEL = MelSettings(RATE, 10, 160, 512)


class Echo(TrainableModel, Synthesizes):
    """A model of codes under another name than "codes", which says its prompt again."""

    inputs = frozenset({"tokens", "features/units"})
    reads_prompts_text = False

    def __init__(self, codec):
        super().__init__(None, ModelSetup(9, MEL, features={"units": codec}))
        self.weight = torch.nn.Parameter(torch.zeros(1))

    def losses(self, part, batch, step, handover):
        raise NotImplementedError

    def speak(self, texts, prompt, draws, options):
        return [Speech(target=prompt.target) for _ in texts]


@pytest.mark.parametrize(
    ("inputs", "kind", "described"),
    [
        ({"features/units"}, CODEC, ("features/units", 3, 20)),
        ({"features/units", "mel"}, CODEC, ("mel", 10, 50)),
        ({"features/units", "waveform"}, CODEC, ("mel", 10, 50)),
        # Nothing can decode these.
        ({"features/units"}, Features("pitch", channels=3, frame_rate=20), ("mel", 10, 50)),
    ],
)
def test_a_model_predicts_a_codecs_features_only_if_it_reads_no_audio(inputs, kind, described):
    setup = ModelSetup(9, MEL, features={"units": kind}).with_target(inputs)
    assert (setup.target.input, setup.target.channels, setup.target.frame_rate) == described
    # The monitor asks for more inputs than the model, which must not change the target.
    clips = [replace(clip, features={"units": clip.features["codes"]}) for clip in CLIPS[:2]]
    values, lengths = collator(setup, inputs | {"mel"}, torch.device("cpu"))(clips).target
    assert lengths.tolist() == ([26, 16] if setup.target.is_mel else [10, 7])
    assert values.shape == (2, lengths[0], setup.target.channels)


def test_synthesis_encodes_each_prompt_and_decodes_the_result_with_the_models_own_codec():
    tokenizer = Tokenizer.train(TextConfig(), Counter("one"), [])
    synthesizer = Synthesizer(Echo(CODEC), tokenizer)
    assert not needs_vocoder(Echo, synthesizer.model.setup)
    prompts = [synthesizer.prompt(tone(seconds, RATE), sample_rate=RATE) for seconds in (0.4, 0.8)]
    spoken = synthesizer.render([synthesizer.utterance("one", prompt) for prompt in prompts])
    codec = load_extractor(TONE_CODEC, "")
    for prompt, samples in zip(prompts, spoken, strict=True):
        (codes,) = codec.encode_clips([prompt.waveform.numpy()], torch.device("cpu"))
        assert np.array_equal(samples, codec.decode(codes.long()).numpy())

    with pytest.raises(UserError, match="is not the one that made this model's codes"):
        Synthesizer(Echo(replace(CODEC, digest="other")), tokenizer).prompt(tone(0.4, RATE), sample_rate=RATE)
