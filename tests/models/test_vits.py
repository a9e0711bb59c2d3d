import math

import pytest
import torch
from torch.testing import assert_close

from tests.models.tiny import tiny_model
from tts_ds.models.vits import spline
from tts_ds.nn.alignment import log_likelihood
from tts_ds.nn.packing import Packing

CPU = torch.device("cpu")


def noise(*shape, seed=0):
    return torch.randn(*shape, generator=torch.Generator().manual_seed(seed))


def test_the_spline_is_inverted_and_knows_its_slope_within_and_beyond_its_bounds():
    x, parameters = (4 * noise(200)).double().requires_grad_(), noise(200, spline.PARAMETERS).double()
    y, log_slope = spline.transform(x, parameters)
    assert (x.abs() > 5).any()
    assert_close(log_slope, torch.autograd.grad(y.sum(), x)[0].log())
    assert_close(spline.invert(y, parameters), x)
    assert_close(spline.transform(x, 0 * parameters)[0], x)


@torch.no_grad()
def test_both_flows_are_inverted():
    model, rows = tiny_model("vits-tiny", ["model.duration_flows=3"]), Packing(torch.tensor([5, 2]), CPU)
    latents, voices = noise(7, 16), noise(2, 16, seed=1)
    flowed = model.flow(latents, voices, rows, towards_text=True)
    assert not torch.allclose(flowed, latents, atol=1e-2)
    assert_close(model.flow(flowed, voices, rows, towards_text=False), latents)
    pair, condition = list(noise(2, 7)), noise(7, 32, seed=2)
    back = model.durations.flow.invert(model.durations.flow(pair, condition, rows)[0], condition, rows)
    assert_close(list(back), pair, rtol=1e-4, atol=1e-4)


@torch.no_grad()
def test_the_duration_bound_is_a_likelihood_and_sampling_follows_it():
    """By importance sampling over the posterior's noise, on one token at a time."""
    draws = 50_000
    predictor, tokens = tiny_model("vits-tiny").durations, Packing(torch.ones(draws, dtype=torch.long), CPU)
    given = noise(1, 64).expand(draws, -1), noise(1, 16).expand(draws, -1), tokens
    sampled = predictor.sample(*given, noise(draws, 2), 1.0)
    for frames in (1, 2, 4):
        bound = predictor.bound(torch.full((draws,), frames), *given, noise(draws, 2, seed=frames))
        assert float(torch.exp(-bound).mean()) == pytest.approx(float((sampled == frames).float().mean()), rel=0.08)


@torch.no_grad()
@pytest.mark.parametrize("temperature", [0, 0.5, 0.8])
def test_the_temperature_changes_the_variety_of_durations_and_not_the_pace(temperature):
    predictor, texts, length = tiny_model("vits-tiny").durations, 100, 30
    # About four frames a token, and as varied as speech.
    predictor.flow.affine.offset.fill_(-2)
    predictor.flow.affine.log_scale.fill_(0.4)
    tokens = Packing(torch.full((texts,), length), CPU)
    given = noise(length, 64).repeat(texts, 1), noise(1, 16).expand(texts, -1), tokens
    natural, tempered = (predictor.sample(*given, noise(tokens.rows, 2), each) for each in (1.0, temperature))
    assert float(tempered.sum() / natural.sum()) == pytest.approx(1, abs=0.04)
    assert float(predictor.mean(*given).sum() / natural.sum()) == pytest.approx(1, abs=0.04)
    assert tempered.std() < 0.9 * natural.std()


def test_alignment_scores_are_gaussian_log_likelihoods():
    means, log_scales, target = noise(1, 3, 4), noise(1, 3, 4, seed=1), noise(1, 5, 4, seed=2)
    exact = torch.distributions.Normal(means[:, :, None], log_scales[:, :, None].exp()).log_prob(target[:, None])
    assert_close(log_likelihood(means, target, log_scales), exact.mean(3) + math.log(2 * math.pi) / 2)
