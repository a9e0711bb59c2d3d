"""Measuring on single clips whether a model uses its text, with an unsharded copy and only the model's interface."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean

import torch
from torch import Tensor

from tts_ds.batch import Batch
from tts_ds.contract import Alignment, TextProbed
from tts_ds.monitor.negatives import Negative

# A clip's loss with its right text, and with a wrong one.
Pair = tuple[float, float]
# The number of clips on which a leak is looked for.
LEAK_CLIPS = 4


@dataclass(frozen=True)
class AlignedClip:
    """An aligner's errors and durations for one clip."""

    errors: Pair
    # Each token's frames as the aligner found them, and as it predicted them from the text alone.
    durations: list[float]
    predicted: list[float]
    # The share of the clip's wrong texts that fit worse than its right one.
    wins: float = 0.5


def with_negatives(batch: Batch, negatives: Mapping[int, Negative]) -> Batch:
    """Return the batch with each clip's text replaced by the wrong text that was chosen for it."""
    return batch.with_texts([negatives[clip.key] for clip in batch.clips])


@torch.no_grad()
def text_fits(model: TextProbed, batch: Batch, negatives: Mapping[int, Negative], noise: float) -> dict[int, Pair]:
    """Return each clip's loss with its right and its wrong text, by key. Both always get the same noise."""
    draws = batch.draws("probe")
    right, wrong = (model.text_fit(texts, draws, noise).tolist() for texts in (batch, with_negatives(batch, negatives)))
    return {clip.key: pair for clip, pair in zip(batch.clips, zip(right, wrong, strict=True), strict=True)}


@torch.no_grad()
def alignments(
    align: Callable[[Batch], Alignment | None], batch: Batch, negatives: Mapping[int, Negative]
) -> dict[int, AlignedClip]:
    """Align each clip with its right and its wrong text, by key. The result is empty if the model has no aligner."""
    right, wrong = align(batch), align(with_negatives(batch, negatives))
    if right is None or wrong is None:
        return {}
    return {clip.key: aligned_clip(right, index, [float(wrong.error[index])]) for index, clip in enumerate(batch.clips)}


def aligned_clip(alignment: Alignment, index: int, wrong_errors: Sequence[float]) -> AlignedClip:
    """Pick one clip out of a batch's alignment, and compare its error with those of its wrong texts."""
    durations, predicted = (
        frames[index, : alignment.tokens(index)].tolist() for frames in (alignment.durations, alignment.predicted)
    )
    error = float(alignment.error[index])
    wins = fmean((error < wrong) + (error == wrong) / 2 for wrong in wrong_errors)
    return AlignedClip((error, fmean(wrong_errors)), durations, predicted, wins)


@torch.no_grad()
def leak(model: TextProbed, batch: Batch) -> float | None:
    """Return how much the prediction of masked frames changes when those frames are altered, relative to its size.

    It should be 0. The result is None for a model that masks no frames.
    """
    draws = batch.draws("probe")
    before = model.infill(batch, draws, batch.mel) if hasattr(batch, "mel") else None
    if before is None:
        return None
    altered = batch.mel + draws.normal("alteration", *batch.mel.shape[1:]) * before.is_hidden[..., None]
    after = model.infill(batch, draws, altered)
    assert after
    return relative_change(before.prediction[before.is_hidden], after.prediction[before.is_hidden])


def relative_change(before: Tensor, after: Tensor) -> float:
    """Return the norm of the difference between two tensors, as a fraction of the first one's norm."""
    return float((after - before).float().norm() / before.float().norm().clamp_min(1e-12))
