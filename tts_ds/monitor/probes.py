"""Measurements of single clips on a plain model, through the contract alone."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean

import torch
from torch import Tensor

from tts_ds.batch import Batch
from tts_ds.contract import Alignment, TextProbed
from tts_ds.monitor.negatives import Negative

# A clip's loss with its own text, and with its negative.
Pair = tuple[float, float]
LEAK_CLIPS = 4


@dataclass(frozen=True)
class AlignedClip:
    errors: Pair
    durations: list[float]
    predicted: list[float]
    # The share of its wrong texts that fit worse than its own.
    wins: float = 0.5


def with_negatives(batch: Batch, negatives: Mapping[int, Negative]) -> Batch:
    return batch.with_texts([negatives[clip.key] for clip in batch.clips])


@torch.no_grad()
def text_fits(model: TextProbed, batch: Batch, negatives: Mapping[int, Negative], noise: float) -> dict[int, Pair]:
    """By clip key. The noise is the same for both texts, and at every probe."""
    draws = batch.draws("probe")
    own, other = (model.text_fit(texts, draws, noise).tolist() for texts in (batch, with_negatives(batch, negatives)))
    return {clip.key: pair for clip, pair in zip(batch.clips, zip(own, other, strict=True), strict=True)}


@torch.no_grad()
def alignments(
    align: Callable[[Batch], Alignment | None], batch: Batch, negatives: Mapping[int, Negative]
) -> dict[int, AlignedClip]:
    """By clip key. Empty for a model that has no aligner."""
    own, other = align(batch), align(with_negatives(batch, negatives))
    if own is None or other is None:
        return {}
    return {clip.key: aligned_clip(own, place, [float(other.error[place])]) for place, clip in enumerate(batch.clips)}


def aligned_clip(own: Alignment, place: int, wrong_errors: Sequence[float]) -> AlignedClip:
    durations, predicted = (each[place, : own.tokens(place)].tolist() for each in (own.durations, own.predicted))
    error = float(own.error[place])
    wins = fmean((error < wrong) + (error == wrong) / 2 for wrong in wrong_errors)
    return AlignedClip((error, fmean(wrong_errors)), durations, predicted, wins)


@torch.no_grad()
def leak(model: TextProbed, batch: Batch) -> float | None:
    """How much the predictions of hidden frames change, relative to their size, when those frames are altered."""
    draws = batch.draws("probe")
    before = model.infill(batch, draws, batch.mel) if hasattr(batch, "mel") else None
    if before is None:
        return None
    altered = batch.mel + draws.normal("alteration", *batch.mel.shape[1:]) * before.is_hidden[..., None]
    after = model.infill(batch, draws, altered)
    assert after
    return relative_change(before.prediction[before.is_hidden], after.prediction[before.is_hidden])


def relative_change(before: Tensor, after: Tensor) -> float:
    return float((after - before).float().norm() / before.float().norm().clamp_min(1e-12))
