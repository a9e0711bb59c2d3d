"""Splits an update's losses by the corpus or language, here called a stream, that its clips came from.

A stream is a source, or one of its languages where `data.language_temperature` gives each a share of its own.
"""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from tts_ds.batch import Batch
from tts_ds.transfer import to_device

_SAMPLES = "samples"


class StreamLoss(NamedTuple):
    """The share of an update's audio that came from one source or language, and the losses on it."""

    # The stream's fraction of the update's audio.
    weight: float
    # By their names in metrics.jsonl: what the update's losses would be if all its audio were like this stream's.
    losses: dict[str, float]


class StreamSums:
    """Sums each loss by corpus or language of the data mix, on the device. With fewer than two it does no work."""

    def __init__(self, streams: Sequence[str]) -> None:
        """Start the sums of losses at zero, for each SOURCE or SOURCE/LANGUAGE of the data mix, alike on every rank."""
        self._indexes = {name: index for index, name in enumerate(streams)} if len(streams) > 1 else {}
        self._sums: dict[str, Tensor] = {}
        self._samples = torch.zeros(len(self._indexes), dtype=torch.float64)

    def add(self, batch: Batch, losses: dict[str, Tensor], weight: float, is_first_part: bool) -> None:
        """Add a micro-batch's (clips,) losses to the sums of each clip's corpus or language.

        `weight` is 0 for a dummy.
        """
        if not self._indexes:
            return
        # A dummy's clip may belong to no stream, and adds nothing to the first.
        indexes = [
            self._indexes.get(f"{clip.corpus}/{clip.language}", self._indexes.get(clip.corpus, 0))
            for clip in batch.clips
        ]
        membership = torch.zeros(len(indexes), len(self._indexes), dtype=torch.float64)
        membership[range(len(indexes)), indexes] = weight
        if is_first_part:
            self._samples += batch.sample_lengths.double() @ membership
        by_stream = torch.stack([*losses.values()]).detach().double() @ to_device(membership, batch.device)
        for name, sums in zip(losses, by_stream, strict=True):
            self._sums[name] = self._sums.get(name, 0) + sums

    def pieces(self) -> list[Tensor]:
        """Return this rank's sums of losses by corpus or language, to be added up over the ranks."""
        return [self._samples, *self._sums.values()] if self._indexes else []

    def read(self, totals: Sequence[float]) -> dict[str, StreamLoss]:
        """Return the losses of each corpus or language in the update. `totals` is the ranks' `pieces`, summed."""
        count = len(self._indexes)
        rows = {name: totals[row * count : (row + 1) * count] for row, name in enumerate([_SAMPLES, *self._sums])}
        samples = rows.pop(_SAMPLES)
        found = {}
        for stream, index in self._indexes.items():
            if samples[index]:
                weight = samples[index] / sum(samples)
                found[stream] = StreamLoss(weight, {name: row[index] / weight for name, row in rows.items()})
        return found
