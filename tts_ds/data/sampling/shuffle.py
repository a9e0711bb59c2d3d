"""Ordering one source as an endless, seekable sequence of groups of clips of similar length.

An epoch shuffles the index's blocks and cuts the result into windows of equal duration. A window is sorted by
length, keeping neighbouring clips together, and cut into groups of equal duration. Every epoch has the same
number of groups, so group n is found by arithmetic and one window's worth of work.
"""

import functools
import math

import numpy as np
from numpy.typing import NDArray

from tts_ds.data.sampling.filters import BLOCK_CLIPS, LanguageSelection, Selection
from tts_ds.utils import rng

# About a thousand blocks: enough to mix speakers, and to find each clip company of its own length.
WINDOW_CLIPS = 65_536
# Lengths are blurred by this share before sorting, so that a small corpus gets new groups in each epoch.
_LENGTH_BLUR = 0.02


class ShuffledOrder:
    """The shuffled order of one corpus's training clips through all epochs, in groups of about `group_milliseconds`."""

    def __init__(
        self,
        selection: Selection | LanguageSelection,
        group_milliseconds: float,
        strata: int,
        neighbours: int,
        key: int,
    ) -> None:
        """Divide an epoch into groups of similarly long clips, and into the windows within which clips are sorted.

        Any `strata` consecutive groups cover short and long clips evenly, and runs of `neighbours` rows stay together.
        """
        self.selection = selection
        self._strata = strata
        self._neighbours = neighbours
        self._key = key
        totals = selection.totals
        # A group at least as long as the longest clip can never be empty.
        most_groups = totals.milliseconds // totals.longest_milliseconds
        self.groups_per_epoch = max(1, min(round(totals.milliseconds / group_milliseconds), most_groups))
        self._windows_per_epoch = min(math.ceil(totals.clips / WINDOW_CLIPS), self.groups_per_epoch)
        self._block_order = functools.lru_cache(maxsize=1)(self._shuffle_blocks)
        self._window = functools.lru_cache(maxsize=2)(self._plan_window)

    def group(self, number: int) -> tuple[int, NDArray[np.intp]]:
        """Return the epoch that a group of similarly long clips belongs to, and the group's rows of the index."""
        epoch, position = divmod(number, self.groups_per_epoch)
        window = ((position + 1) * self._windows_per_epoch - 1) // self.groups_per_epoch
        return epoch, self._window(epoch, window)[position - self._first_group(window)]

    def _first_group(self, window: int) -> int:
        return window * self.groups_per_epoch // self._windows_per_epoch

    def _shuffle_blocks(self, epoch: int) -> tuple[NDArray[np.intp], NDArray[np.int64]]:
        """Return an epoch's order of the blocks of consecutive clips, and the time in the epoch when each starts."""
        durations = self.selection.totals.block_milliseconds
        order = rng.permutation(rng.key_of(self._key, "blocks", epoch), len(durations))
        return order, np.cumsum(durations[order]) - durations[order]

    def _plan_window(self, epoch: int, window: int) -> list[NDArray[np.intp]]:
        """Sort one window of an epoch's clips by length, and return its groups of rows in the order of training."""
        first, last = self._first_group(window), self._first_group(window + 1)
        total = self.selection.totals.milliseconds
        rows = self._rows_between(epoch, *(group * total // self.groups_per_epoch for group in (first, last)))
        key = rng.key_of(self._key, "window", epoch, window)
        rows = self._sorted_by_length(rows, key)
        groups = np.split(rows, _even_cuts(self.selection.milliseconds(rows), last - first))
        return [groups[position] for position in _stratified_order(len(groups), self._strata, rng.key_of(key, "order"))]

    def _rows_between(self, epoch: int, start: int, stop: int) -> NDArray[np.intp]:
        """Return the rows of the selected clips that start between two times of the epoch, given in milliseconds."""
        order, block_starts = self._block_order(epoch)
        first_block = np.searchsorted(block_starts, start, side="right") - 1
        blocks = order[first_block : np.searchsorted(block_starts, stop)]
        blocks = blocks[self.selection.totals.block_milliseconds[blocks] > 0]
        rows = (blocks[:, None] * BLOCK_CLIPS + np.arange(BLOCK_CLIPS)).ravel()
        rows = rows[rows < len(self.selection.index)]
        lengths = self.selection.milliseconds(rows)
        starts = block_starts[first_block] + np.cumsum(lengths) - lengths
        return rows[(lengths > 0) & (starts >= start) & (starts < stop)]

    def _sorted_by_length(self, rows: NDArray[np.intp], key: int) -> NDArray[np.intp]:
        """Return the rows sorted by the mean length of their run of neighbours, slightly blurred."""
        # Runs break at the end of a shard, and elsewhere in each epoch.
        shifted = rows + key % self._neighbours + self.selection.index.shard_numbers(rows) * self._neighbours
        runs, run_of_row = np.unique(shifted // self._neighbours, return_inverse=True)
        mean_lengths = np.bincount(run_of_row, self.selection.milliseconds(rows)) / np.bincount(run_of_row)
        blurred = mean_lengths * (1 + _LENGTH_BLUR * rng.uniform(key, runs))
        return rows[np.lexsort((rows, blurred[run_of_row]))]


def _even_cuts(lengths: NDArray[np.int64], pieces: int) -> NDArray[np.intp]:
    """Return the positions that cut a sequence into pieces of nearly equal duration, none of them empty."""
    steps = np.arange(1, pieces)
    cuts = np.searchsorted(np.cumsum(lengths) - lengths // 2, steps * int(lengths.sum()) // pieces)
    return np.maximum.accumulate(np.clip(cuts - steps, 0, len(lengths) - pieces)) + steps


def _stratified_order(size: int, strata: int, key: int) -> NDArray[np.intp]:
    """Return a random order of `size` sorted items that takes one item from each of `strata` ranges in turn."""
    stratum = np.arange(size) * strata // size
    shuffled = np.lexsort((rng.hashed(key, np.arange(size)), stratum))
    turn = np.arange(size) - np.searchsorted(stratum, stratum)
    # Golden-ratio steps spread any part of a turn over the lengths, for a source that fills only part of an update.
    return shuffled[np.lexsort((stratum.astype(np.uint64) * np.uint64(rng.GOLDEN), turn))]
