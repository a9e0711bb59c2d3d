"""Chooses the shapes for which a stack of layers gets a CUDA graph, and pads a pass to one of them."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from tts_ds.nn.packing import Packing
from tts_ds.utils.buckets import bucket

# The numbers of rows are so many quantiles of those that were seen, and then these multiples of the largest.
_QUANTILES = 12
_HEADROOM = (1.06, 1.12, 1.25, 1.4)
# Attention starts work for every clip up to the longest length, so the commonest pairs of these get close bounds.
_CLOSE_BOUNDS = 2


class PassShape(NamedTuple):
    """The size of a packed pass: its rows, its number of clips, and the rows of its longest clip."""

    rows: int
    clips: int
    longest: int

    @classmethod
    def of(cls, packing: Packing) -> Self:
        return cls(packing.rows, packing.clips, packing.longest)

    def holds(self, other: "PassShape") -> bool:
        """Return whether a batch of shape `other` fits this CUDA graph's shape, with spare clips for the rows left."""
        spare_rows, spare_clips = self.rows - other.rows, self.clips - other.clips
        return other.longest <= self.longest and spare_clips >= 0 and 0 <= spare_rows <= spare_clips * self.longest

    def filled(self, lengths: Sequence[int]) -> Tensor:
        """Return the lengths of a pass's clips, followed by filler clips that share the remaining rows evenly."""
        spare_rows, spare_clips = self.rows - sum(lengths), self.clips - len(lengths)
        filler = [(spare_rows + index) // spare_clips for index in range(spare_clips)]
        return torch.tensor([*lengths, *filler])


def planned_shapes(seen: Sequence[PassShape]) -> list[PassShape]:
    """Return the shapes to record CUDA graphs for, cheapest first: those that hold the batches seen, and a bit more."""
    rows = [shape.rows for shape in seen]
    usual_rows = {bucket(int(size)) for size in np.quantile(rows, np.linspace(0, 1, _QUANTILES + 1)[1:])}
    rare_rows = {bucket(int(max(rows) * factor)) for factor in _HEADROOM}
    bounds = Counter((bucket(shape.clips + 1, per_octave=1), bucket(shape.longest, per_octave=1)) for shape in seen)
    most_clips, longest = (2 * max(sizes) for sizes in zip(*bounds, strict=True))

    shapes = {PassShape(size, most_clips, longest) for size in usual_rows | rare_rows}
    for close, _ in bounds.most_common(_CLOSE_BOUNDS):
        shapes |= {PassShape(size, *close) for size in usual_rows}
    possible = [shape for shape in shapes if shape.rows <= shape.clips * shape.longest]
    return sorted(possible, key=lambda shape: (shape.rows, shape.clips * shape.longest, shape.clips))
