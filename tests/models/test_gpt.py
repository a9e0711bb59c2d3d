import dataclasses
from collections import Counter

import numpy as np
import pytest
import torch
from torch.testing import assert_close

from tests.models.tiny import CLIPS, batch_of, clip_losses, tiny_model, trained_briefly
from tts_ds.config.schema import TextConfig
from tts_ds.errors import UserError
from tts_ds.inference.synthesizer import Synthesizer
from tts_ds.models.gpt.codebook import Codebook
from tts_ds.models.gpt.sampling import Sampler
from tts_ds.nn.attention import AttentionContext
from tts_ds.nn.packing import Packing
from tts_ds.nn.tokens import Tokens
from tts_ds.text.tokenizer import Tokenizer

CPU = torch.device("cpu")


@torch.no_grad()
def test_cached_sampling_gives_the_codes_of_whole_passes(monkeypatch):
    monkeypatch.setattr("tts_ds.nn.causal._GROWTH_ROWS", 3)
    model, sampler = tiny_model("gpt-tiny").language_model, Sampler(0.1, 1, 1)
    generator = torch.Generator().manual_seed(0)
    voices, uniforms = torch.randn(2, 128, generator=generator), torch.rand(2, 10, generator=generator)
    texts = [(1, 2, 3, 4, 5), (6,)]
    sampled = sampler.codes(model, voices, Tokens.of_texts(texts, CPU).with_edges(), uniforms)
    for text, voice, codes, own_tickets in zip(texts, voices, sampled, uniforms, strict=True):
        inputs = torch.cat([torch.tensor([model.edge]), codes[:-1]])
        tokens = Tokens.of_texts([text], CPU).with_edges()
        x, whole, _, rows = model.sequence(voice[None], tokens, inputs, Packing(torch.tensor([10]), CPU))
        logits = model.next_code(model.hidden(x, [AttentionContext(whole, x, model.heads, is_causal=True)] * 3)[rows])
        logits[0, model.edge] = -torch.inf
        assert torch.equal(sampler.choose(logits, torch.zeros_like(logits, dtype=bool), own_tickets), codes)
        assert len(set(codes.tolist())) > 3


@pytest.mark.parametrize(
    ("sampler", "expected"),
    [
        (Sampler(1, 1, 1), [0.2, 0.5, 0.3]),
        (Sampler(1, 0.7, 1), [0, 5 / 8, 3 / 8]),
        (Sampler(1, 0, 1), [0, 1, 0]),
        (Sampler(0, 1, 1), [0, 1, 0]),
        (Sampler(0.5, 1, 1), [4 / 38, 25 / 38, 9 / 38]),
        (Sampler(1, 1, 2), [0.2 / 0.75, 0.25 / 0.75, 0.3 / 0.75]),
    ],
)
def test_codes_are_drawn_as_often_as_the_options_say(sampler, expected):
    logits, was_said = torch.tensor([0.2, 0.5, 0.3]).log().expand(1000, -1), torch.tensor([[False, True, False]])
    codes = sampler.choose(logits, was_said, (torch.arange(1000) + 0.5) / 1000)
    assert (codes.bincount(minlength=3) / 1000).tolist() == pytest.approx(expected, abs=0.002)


def test_only_speech_that_reaches_the_limit_is_refused():
    tokenizer = Tokenizer.train(TextConfig(), Counter("one"), [])
    model = tiny_model("gpt-tiny", ["model.max_seconds=0.8"], tokenizer.size)
    end_bias = model.language_model.next_code.bias.data[-1:]

    end_bias.fill_(100)
    (samples,) = Synthesizer(model, tokenizer).speak(["one"])
    assert len(samples) / 8000 == pytest.approx(0.08, abs=0.021)

    end_bias.fill_(-100)
    with pytest.raises(UserError, match="limit of length before it finished 'one'"):
        list(Synthesizer(model, tokenizer).speak(["one"]))


def test_the_voice_comes_from_the_reference_alone():
    model = tiny_model("gpt-tiny", ["model.drop_reference=0"])
    voices = []
    model.voice.register_forward_hook(lambda *call: voices.append(call[2]))
    clip, other = CLIPS[0], CLIPS[2].waveform
    for changes in ({}, {"waveform": other}, {"reference": other}, {"reference": None}):
        clip_losses(model, batch_of(model, [dataclasses.replace(clip, **changes)]), model.phases(100)[1])
    assert [torch.equal(voice, voices[0]) for voice in voices] == [True, True, False, False]
    assert torch.equal(voices[3][0], model.voice.any_voice)


@pytest.mark.parametrize("clip", CLIPS[:2], ids=["with a reference", "without"])
def test_it_takes_prompts_only_if_it_has_trained_on_a_reference(clip):
    model = trained_briefly("gpt-tiny", ["model.drop_reference=0"], [clip])
    assert model.takes_prompts() == (clip.reference is not None)


def test_a_codebook_that_starts_far_away_moves_to_every_cluster():
    torch.manual_seed(0)
    codebook, centres = Codebook(16, 2, decay=0.9), 50 + 10 * torch.tensor(list(np.ndindex(2, 2)))
    assert codebook.metrics()["codebook_use"] == 0
    for _ in range(40):
        latents = centres.repeat(16, 1) + 0.1 * torch.randn(64, 2)
        codebook.advance(codebook.sums(latents, codebook.nearest(latents), torch.rand(64)))
    assert_close(codebook.vectors[codebook.nearest(centres.float())], centres.float(), rtol=0, atol=0.3)
    assert codebook.metrics()["codebook_use"] == 1
    assert 4 < codebook.metrics()["codebook_perplexity"] <= 16
