"""The clips of each update, for the whole job. They follow from the seed, the index and the recipe alone."""

import threading
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from tts_ds import rng
from tts_ds.data.index import Index
from tts_ds.data.selection import Selection
from tts_ds.data.stream import Stream
from tts_ds.errors import UserError
from tts_ds.recipe import DataConfig


@dataclass(frozen=True)
class PlannedClips:
    """Parallel arrays, with an entry for each clip."""

    rows: NDArray[np.intp]
    milliseconds: NDArray[np.int64]
    # Seeds of the clips' random numbers. They differ by pass, as a small corpus can fit twice in an update.
    keys: NDArray[np.uint64]

    @classmethod
    def of(cls, index: Index, rows: NDArray[np.intp], pass_number: int = 0) -> Self:
        return cls(rows, index["milliseconds"][rows].astype(np.int64), rng.hashed(rng.key_of(pass_number), rows))

    @classmethod
    def joined(cls, parts: list[Self]) -> Self:
        return cls(*(np.concatenate(arrays) for arrays in zip(*(vars(part).values() for part in parts), strict=True)))

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, places: slice | NDArray[np.intp]) -> Self:
        return type(self)(*(array[places] for array in vars(self).values()))


class Plan:
    def __init__(self, index: Index, data: DataConfig, seed: int) -> None:
        self.index = index
        selection = Selection(index, data)
        self.totals = selection.totals
        if not self.totals.clips:
            reasons = ", ".join(f"{count} {reason}" for reason, count in self.totals.left_out.items())
            raise UserError(f"No clip of {index.location} is left to train on: {reasons}. Widen those limits.")
        batch = data.batch_seconds * 1000
        wanted_groups = round(data.batch_seconds / data.group_seconds)
        self._groups = max(1, min(wanted_groups, int(batch // self.totals.longest_milliseconds)))
        self._stream = Stream(selection, batch / self._groups, self._groups, data.neighbours, rng.key_of(seed))
        self._lock = threading.Lock()

    @property
    def updates_per_pass(self) -> float:
        return self._stream.groups_per_pass / self._groups

    def update(self, update: int) -> PlannedClips:
        """The clips of an update (from 1): its groups from the longest to the shortest, neighbours together."""
        with self._lock:
            drawn = [self._stream.group(number) for number in range((update - 1) * self._groups, update * self._groups)]
        groups = [PlannedClips.of(self.index, rows[::-1], pass_number) for pass_number, rows in drawn]
        return PlannedClips.joined(sorted(groups, key=lambda group: -group.milliseconds.mean()))
