"""Which clips of an index a run trains on."""

from collections import Counter
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from tts_ds.data.index import Index
from tts_ds.recipe import DataConfig

Rows = slice | NDArray[np.intp]

BLOCK_CLIPS = 64
# The index is scanned in pieces, so that memory does not follow its size.
_SCAN_ROWS = BLOCK_CLIPS * 16_384


@dataclass(frozen=True)
class Totals:
    """The selected clips, summed."""

    block_milliseconds: NDArray[np.int64]  # for each BLOCK_CLIPS consecutive rows
    clips: int
    milliseconds: int
    longest_milliseconds: int
    left_out: dict[str, int]  # by reason


class Selection:
    def __init__(self, index: Index, data: DataConfig, excluded: NDArray[np.uint64]) -> None:
        """`excluded` holds sorted values of the index's `source_hash`."""
        self.index = index
        self.excluded = excluded
        self._data = data
        self.totals = self._scan()

    def milliseconds(self, rows: Rows) -> NDArray[np.int64]:
        """The length of each selected clip, and zero for the others."""
        return self._select(rows, Counter())

    def held_out_rows(self) -> NDArray[np.intp]:
        """The held-out clips that are like the training clips: those that no filter rejects."""
        rows = self.index.held_out_rows
        rejections = self._rejections(rows, self.index["milliseconds"][rows].astype(np.int64))
        del rejections["held out"]
        return rows[~np.any(list(rejections.values()), axis=0)]

    def _select(self, rows: Rows, left_out: Counter[str]) -> NDArray[np.int64]:
        lengths = self.index["milliseconds"][rows].astype(np.int64)
        for reason, rejected in self._rejections(rows, lengths).items():
            left_out[reason] += int(np.count_nonzero(lengths[rejected]))
            lengths[rejected] = 0
        return lengths

    def _rejections(self, rows: Rows, lengths: NDArray[np.int64]) -> dict[str, NDArray[np.bool_]]:
        data = self._data
        rejections = {
            "held out": self.index["held_out"][rows],
            f"shorter than data.min_seconds ({data.min_seconds:g})": lengths < data.min_seconds * 1000,
            f"longer than data.max_seconds ({data.max_seconds:g})": lengths > data.max_seconds * 1000,
            f"longer than data.batch_seconds ({data.batch_seconds:g})": lengths > data.batch_seconds * 1000,
        }
        if len(self.excluded):
            rejections["in data.exclude"] = _among(self.index["source_hash"][rows], self.excluded)
        return rejections

    def _scan(self) -> Totals:
        blocks, clips, longest = [], 0, 0
        left_out: Counter[str] = Counter()
        for first in range(0, len(self.index), _SCAN_ROWS):
            lengths = self._select(slice(first, first + _SCAN_ROWS), left_out)
            blocks.append(np.add.reduceat(lengths, np.arange(0, len(lengths), BLOCK_CLIPS)))
            clips += int(np.count_nonzero(lengths))
            longest = max(longest, int(lengths.max()))
        block_milliseconds = np.concatenate(blocks)
        return Totals(block_milliseconds, clips, int(block_milliseconds.sum()), longest, dict(+left_out))


def _among(values: NDArray[np.uint64], ordered: NDArray[np.uint64]) -> NDArray[np.bool_]:
    return ordered[np.searchsorted(ordered, values) % len(ordered)] == values
