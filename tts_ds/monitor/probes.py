"""Measurements of single clips on a plain model, through the contract alone."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

import torch

from tts_ds.batch import Batch
from tts_ds.contract import Alignment, Family
from tts_ds.monitor.decoys import Tokens

# A clip's loss with its own text, and with its decoy.
Pair = tuple[float, float]


@dataclass(frozen=True)
class AlignedClip:
    errors: Pair
    durations: list[float]
    predicted: list[float]


def with_decoys(batch: Batch, decoys: Mapping[int, Tokens]) -> Batch:
    return batch.with_tokens([decoys[clip.key] for clip in batch.clips])


@torch.no_grad()
def text_fits(model: Family, batch: Batch, decoys: Mapping[int, Tokens], noise: float) -> dict[int, Pair]:
    """By clip key. The noise is the same for both texts, and at every probe."""
    draws = batch.draws("probe")
    own, other = (model.text_fit(texts, draws, noise).tolist() for texts in (batch, with_decoys(batch, decoys)))
    return {clip.key: pair for clip, pair in zip(batch.clips, zip(own, other, strict=True), strict=True)}


@torch.no_grad()
def alignments(
    align: Callable[[Batch], Alignment | None], batch: Batch, decoys: Mapping[int, Tokens]
) -> dict[int, AlignedClip]:
    """By clip key. Empty for a model that has no aligner."""
    own, other = align(batch), align(with_decoys(batch, decoys))
    if own is None or other is None:
        return {}
    return {
        clip.key: AlignedClip(
            errors=(float(own.error[place]), float(other.error[place])),
            durations=own.durations[place, : len(clip.tokens)].tolist(),
            predicted=own.predicted[place, : len(clip.tokens)].tolist(),
        )
        for place, clip in enumerate(batch.clips)
    }


@torch.no_grad()
def leak(model: Family, batch: Batch) -> float | None:
    """How much the predictions of hidden frames change, relative to their size, when those frames are altered."""
    draws = batch.draws("probe")
    before = model.infill(batch, draws, batch.mel)
    if before is None:
        return None
    altered = batch.mel + draws.normal("alteration", *batch.mel.shape[1:]) * before.is_hidden[..., None]
    after = model.infill(batch, draws, altered)
    assert after
    change = (after.prediction - before.prediction)[before.is_hidden].norm()
    return float(change / before.prediction[before.is_hidden].norm().clamp_min(1e-12))
