"""Choosing for each clip another training clip of its speaker, from the clip's key and the index alone."""

import threading
from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from tts_ds.data.sampling.sampler import SampledClips
from tts_ds.data.sampling.sources import Source
from tts_ds.utils import rng

# The search starts among this many rows on either side, and widens until it has a choice.
# Stored runs rely on these two numbers for their references.
_NEAR_ROWS = 1024
_ENOUGH_TO_CHOOSE_FROM = 4
# These bound the memory that it takes to sort the rows by speaker.
_SCAN_ROWS, _SORTED_ROWS = 1 << 20, 1 << 21


class References:
    """Chooses the reference clips for a run's sources. Several threads may use it at once."""

    def __init__(self, sources: Sequence[Source]) -> None:
        self._sources = sources
        self._speakers: dict[int, _Speakers] = {}
        self._lock = threading.Lock()

    def rows_for(self, sampled: SampledClips) -> NDArray[np.intp]:
        """Return for each clip the row of its reference, in the clip's own source.

        It is -1 if the speaker has no other clip, or no name.
        """
        draws = rng.hashed(rng.key_of("reference"), sampled.keys).tolist()
        clips = zip(sampled.sources.tolist(), sampled.rows.tolist(), draws, strict=True)
        return np.array([self._of(number).other_clip(row, draw) for number, row, draw in clips], np.intp)

    def _of(self, number: int) -> "_Speakers":
        with self._lock:
            if number not in self._speakers:
                self._speakers[number] = _Speakers(self._sources[number])
            return self._speakers[number]


class _Speakers:
    """The rows of one source, sorted by speaker, so that a speaker's clips are found by one look-up."""

    def __init__(self, source: Source) -> None:
        self._index, self._selection = source.index, source.selection
        names = source.index.speaker_names()
        self._unnamed = names.index("") if "" in names else None
        counts = np.zeros(max(1, len(names)), np.int64)
        for _, speakers in _pieces(source.index["speaker"]):
            counts += np.bincount(speakers, minlength=len(counts))
        # The rows of speaker N are self._rows[self._starts[N] : self._starts[N + 1]], in ascending order.
        self._starts = np.append(0, np.cumsum(counts))
        self._rows = source.index.derived_column(
            "rows_by_speaker", np.uint32, lambda: _rows_by_speaker(source.index["speaker"], self._starts)
        )

    def other_clip(self, row: int, draw: int) -> int:
        """Return the row of a nearby training clip of the same speaker, chosen by `draw`, or -1 if there is none."""
        speaker, hashes = int(self._index["speaker"][row]), self._index["audio_hash"]
        if speaker == self._unnamed:
            return -1
        all_rows, reach = self._rows[self._starts[speaker] : self._starts[speaker + 1]], _NEAR_ROWS
        while True:
            limits = np.array([max(0, row - reach), min(len(self._index), row + reach + 1)], all_rows.dtype)
            first, stop = all_rows.searchsorted(limits).tolist()
            has_all = stop - first == len(all_rows)
            if stop - first >= _ENOUGH_TO_CHOOSE_FROM or has_all:
                rows = all_rows[first:stop].astype(np.intp)
                # A reference is neither a copy of the clip itself, nor held out or filtered.
                rows = rows[(hashes[rows] != hashes[row]) & (self._selection.milliseconds(rows) > 0)]
                if len(rows) >= _ENOUGH_TO_CHOOSE_FROM or has_all:
                    return int(rows[draw % len(rows)]) if len(rows) else -1
            reach *= 8


def _rows_by_speaker(speakers: NDArray[np.uint32], starts: NDArray[np.int64]) -> Iterator[NDArray[np.integer]]:
    """Yield all rows in pieces, sorted by speaker. Each pass over the column sorts as many speakers as fit memory."""
    first = 0
    while first < len(starts) - 1:
        stop = max(first + 1, int(np.searchsorted(starts, starts[first] + _SORTED_ROWS, side="right")) - 1)
        found = (row + np.flatnonzero((piece >= first) & (piece < stop)) for row, piece in _pieces(speakers))
        if stop == first + 1:
            # One speaker's rows are in order as they are found, however many they are.
            yield from found
        else:
            rows = np.concatenate(list(found))
            yield np.sort(speakers[rows].astype(np.uint64) << np.uint64(32) | rows.astype(np.uint64)).astype(np.uint32)
        first = stop


def _pieces(column: NDArray[np.uint32]) -> Iterator[tuple[int, NDArray[np.uint32]]]:
    """Yield the column in pieces, each with its first row."""
    return ((row, column[row : row + _SCAN_ROWS]) for row in range(0, len(column), _SCAN_ROWS))
