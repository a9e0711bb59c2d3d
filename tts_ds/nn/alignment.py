"""Monotonic alignment of frames with Gaussians that a model predicts for its tokens."""

import torch
from torch import Tensor

from tts_ds.contract import Alignment
from tts_ds.nn.durations import search
from tts_ds.nn.packing import Packing
from tts_ds.nn.tokens import Tokens

# About the standard deviation of log mels around a clip's mean.
MEL_SPREAD = 2.0
_LONGEST_FINE_TUNING_PRIOR = 2000


@torch.no_grad()
def log_likelihood(means: Tensor, target: Tensor, log_scales: Tensor | None = None) -> Tensor:
    """Return how well each token's Gaussian explains each frame, as (clips, tokens, frames).

    The inputs are padded. The result is a log-likelihood per channel, up to a constant.
    """
    if log_scales is None:
        squares = means.square().sum(2)[:, :, None] + target.square().sum(2)[:, None, :]
        return torch.baddbmm(squares, means, target.mT, beta=-0.5) / target.shape[2]
    precision = torch.exp(-2 * log_scales)
    per_token = (log_scales + 0.5 * means.square() * precision).sum(2, keepdim=True)
    weights, powers = torch.cat([means * precision, -0.5 * precision], 2), torch.cat([target, target.square()], 2)
    return (weights @ powers.mT - per_token) / target.shape[2]


def best_durations(scores: Tensor, tokens: Packing, frames: Packing, prior: float) -> Tensor:
    """Return each token's frames on the best monotonic path. `prior`, from 0 to 1, pulls it towards an even pace."""
    pulled = scores + prior * _diagonal_prior(tokens, frames) if prior else scores
    return tokens.pack(search(pulled, tokens.lengths, frames.lengths))


def prior_strength(update: int, prior_updates: int) -> float:
    """Return the strength of the alignment's diagonal prior, which falls from 1 to 0 over `prior_updates`.

    Without that prior, an untrained model gives nearly all of a clip to one token, and stays there.
    """
    return max(0.0, 1 - update / prior_updates) if prior_updates else 0.0


def fine_tuning_prior(updates: int, knows_text: bool) -> int:
    """Return for how many updates a fine-tuning run should pull its alignment towards the diagonal, by a prior.

    The pull would take a trained aligner off its path, and an untrained one must be free of it in good time.
    """
    return 0 if knows_text else min(updates // 4, _LONGEST_FINE_TUNING_PRIOR)


def without_blanks(tokens: Tokens, durations: Tensor, predicted: Tensor, scores: Tensor, error: Tensor) -> Alignment:
    """Return an alignment of the text's real tokens, from one that has blank tokens between them.

    Each token takes the frames of the blank after it, and the first token also those of the blank before it.
    """
    packing, stride = tokens.packing, tokens.stride
    last = (packing.device_lengths[:, None] - 3) // stride
    owner = torch.minimum((torch.arange(packing.longest, device=packing.device) - 1) // stride, last).clamp_min(0)
    token_scores = scores[:, 1:-1:stride]

    def folded(values: Tensor) -> Tensor:
        padded = packing.pad(values)
        return torch.zeros_like(padded).scatter_add(1, owner, padded)[:, : token_scores.shape[1]]

    return Alignment(folded(durations), folded(predicted), token_scores, error)


def _diagonal_prior(tokens: Packing, frames: Packing) -> Tensor:
    """Return (clips, tokens, frames) log-scores that favour the diagonal, as widely as a binomial over the tokens."""

    def progress(packing: Packing) -> Tensor:
        return (torch.arange(packing.longest, device=packing.device) + 0.5) / packing.device_lengths[:, None]

    distance = progress(tokens)[:, :, None] - progress(frames)[:, None, :]
    return distance.square() * (-2 * tokens.device_lengths[:, None, None])
