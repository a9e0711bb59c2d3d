"""Deciding from their acoustic fingerprints whether two clips are the same recording."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from tts_ds.score.fingerprint import DECIBELS_PER_UNIT, ENVELOPE_BANDS, FRAMES_PER_STEP, RECORD, WORDS

Clips = NDArray[np.int64]

# Two hashes are of one moment if at most so many of their 256 bits differ. Unrelated ones differ in about half.
_MOST_DIFFERING_BITS = 48
# Copies may be trimmed, but the stretch that they share is at least this much of the longer and of the shorter one.
_SHARE_OF_LONGER, _SHARE_OF_SHORTER = 0.6, 0.75
# In no run of so many steps (0.26 s) may the envelopes of copies differ by more decibels than this on average.
_RUN_STEPS, _MOST_DECIBELS = 4, 2.5
# The envelope's smoothing carries a cut this many steps into the clip, so those are not compared.
_EDGE_STEPS = 2
# Amplitudes are compared down to this fraction of the loudest.
_FLOOR = 10 ** (-45 / 20)
# These bound the memory of one comparison.
_PAIRS_AT_ONCE, _STEPS_AT_ONCE = 8192, 1 << 18
_BIT_COUNTS = np.unpackbits(np.arange(1 << 16, dtype=np.uint16).view(np.uint8)).reshape(-1, 16).sum(1, np.uint8)
_AMPLITUDES = (10 ** (-np.arange(256) * DECIBELS_PER_UNIT / 20)).astype(np.float32)


class FolderPrints(NamedTuple):
    """The acoustic fingerprints of one folder of shards: each clip's hashes, and all loudness envelopes end to end."""

    records: NDArray[np.void]
    envelopes: NDArray[np.uint8]


class Fingerprints:
    """The acoustic fingerprints of several folders, whose clips are numbered one folder after another.

    The arrays may be memory-mapped files, as only what is asked for is copied.
    """

    def __init__(self, folders: Sequence[FolderPrints]) -> None:
        self._folders = folders
        self.first_clips = np.cumsum([0, *(len(folder.records) for folder in folders)])

    def __len__(self) -> int:
        return int(self.first_clips[-1])

    def pieces(self, size: int) -> Iterator[tuple[int, NDArray[np.void]]]:
        """Yield all clips' fingerprint records in pieces of at most `size`, each with the number of its first clip."""
        for first_clip, folder in zip(self.first_clips.tolist(), self._folders, strict=False):
            for row in range(0, len(folder.records), size):
                yield first_clip + row, folder.records[row : row + size]

    def records(self, clips: Clips) -> NDArray[np.void]:
        found = np.empty(len(clips), RECORD)
        for number, is_here in self._by_folder(clips):
            found[is_here] = self._folders[number].records[clips[is_here] - self.first_clips[number]]
        return found

    def hashes(self, clips: Clips, moments: NDArray[np.int64]) -> NDArray[np.uint32]:
        """Return the audio hash of one chosen loud moment of each clip, shaped (clips, WORDS)."""
        found = np.empty((len(clips), WORDS), np.uint32)
        for number, is_here in self._by_folder(clips):
            rows = clips[is_here] - self.first_clips[number]
            found[is_here] = self._folders[number].records["hashes"][rows, moments[is_here]]
        return found

    def amplitudes(self, clips: Clips, steps: NDArray[np.int64]) -> NDArray[np.float32]:
        """Return each clip's loudness envelope at its row of time `steps`, shaped (clips, steps, bands)."""
        found = np.empty((*steps.shape, ENVELOPE_BANDS), np.uint8)
        for number, is_here in self._by_folder(clips):
            found[is_here] = self._folders[number].envelopes.take(steps[is_here], axis=0)
        return _AMPLITUDES[found]

    def _by_folder(self, clips: Clips) -> Iterator[tuple[int, NDArray[np.bool_]]]:
        """Yield the number of each folder that holds some of the clips, and a mask of those clips."""
        numbers = np.searchsorted(self.first_clips, clips, side="right") - 1
        for number in np.unique(numbers).tolist():
            yield number, numbers == number


def are_same_moment(hashes: NDArray[np.uint32], others: NDArray[np.uint32]) -> NDArray[np.bool_]:
    """Return for each pair of hashes, shaped (..., WORDS), whether they are of the same sound."""
    return _differing_bits(hashes, others) <= _MOST_DIFFERING_BITS


def are_copies(prints: Fingerprints, ones: Clips, others: Clips) -> NDArray[np.bool_]:
    """Return for each pair of clips whether they share most of their length, and are alike all through that."""
    # In a fixed order, so that the answer cannot depend on which clip is named first.
    ones, others = np.minimum(ones, others), np.maximum(ones, others)
    answers = np.zeros(len(ones), bool)
    for first in range(0, len(ones), _PAIRS_AT_ONCE):
        batch = slice(first, first + _PAIRS_AT_ONCE)
        answers[batch] = _envelope_distances(prints, ones[batch], others[batch]) <= _MOST_DECIBELS
    return answers


def _envelope_distances(prints: Fingerprints, ones: Clips, others: Clips) -> NDArray[np.float64]:
    """Return how far each pair of loudness envelopes differs at worst, in dB. Too short an overlap gives infinity."""
    one, other = prints.records(ones), prints.records(others)
    shifts, overlaps = _alignments(one, other)
    longer, shorter = np.maximum(one["steps"], other["steps"]), np.minimum(one["steps"], other["steps"])
    is_enough = (overlaps > 0) & (overlaps >= _SHARE_OF_LONGER * longer) & (overlaps >= _SHARE_OF_SHORTER * shorter)
    edges = np.clip((overlaps.astype(np.int64) - _RUN_STEPS) // 2, 0, _EDGE_STEPS)
    lengths = np.ceil(overlaps).astype(np.int64) - 2 * edges
    distances = np.full(len(ones), np.inf)
    # Pairs with overlaps of one length make a rectangular array.
    for length in np.unique(lengths[is_enough]).tolist():
        of_length = np.flatnonzero(is_enough & (lengths == length))
        for pairs in np.array_split(of_length, min(len(of_length), 1 + len(of_length) * length // _STEPS_AT_ONCE)):
            times: NDArray[Any] = (np.maximum(shifts[pairs], 0) + edges[pairs])[:, None] + np.arange(length)
            distances[pairs] = _largest_differences(
                _amplitudes_at(prints, ones[pairs], one[pairs], times),
                _amplitudes_at(prints, others[pairs], other[pairs], times - shifts[pairs, None]),
            )
    return distances


def _alignments(one: NDArray[np.void], other: NDArray[np.void]) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """Line up pairs of acoustic fingerprints: return the time step of `one` at which `other` starts, and their overlap.

    Each loud moment that both have suggests a shift, and a sound that comes twice suggests a wrong one too. The shift
    with the longest overlap is taken. A pair without a shared moment has a negative overlap.
    """
    bits = _differing_bits(one["hashes"][:, :, None], other["hashes"][:, None])
    both_exist = (one["hashes"].max(axis=2) > 0)[:, :, None] & (other["hashes"].max(axis=2) > 0)[:, None]
    shifts = (one["frames"][:, :, None] - other["frames"][:, None]) / FRAMES_PER_STEP
    overlaps = np.minimum(one["steps"][:, None, None], shifts + other["steps"][:, None, None]) - np.maximum(shifts, 0)
    overlaps[~both_exist | (bits > _MOST_DIFFERING_BITS)] = -np.inf
    # Between nearly equal overlaps, the closer hashes decide.
    best = (overlaps - 2 * bits / _MOST_DIFFERING_BITS).reshape(len(one), -1).argmax(axis=1)
    chosen = np.arange(len(one)), *np.unravel_index(best, shifts.shape[1:])
    return shifts[chosen], np.maximum(overlaps[chosen], -1)


def _amplitudes_at(
    prints: Fingerprints, clips: Clips, records: NDArray[np.void], times: NDArray[np.float64]
) -> NDArray[np.float32]:
    """Return the clips' loudness envelopes at times one step apart, which may lie between the stored steps."""
    steps = np.floor(times[:, :1]).astype(np.int64) + np.arange(times.shape[1] + 1)
    stored = prints.amplitudes(clips, records["first_step"][:, None] + steps.clip(0, records["steps"][:, None] - 1))
    fractions = (times[:, :1, None] % 1).astype(np.float32)
    # Square roots follow a steep onset better than amplitudes or decibels do.
    roots = np.sqrt(stored)
    return np.square(roots[:, :-1] * (1 - fractions) + roots[:, 1:] * fractions)


def _largest_differences(one: NDArray[np.float32], other: NDArray[np.float32]) -> NDArray[np.floating[Any]]:
    """Return each pair of loudness envelopes' mean dB difference where it is worst. Both are (pairs, steps, bands)."""
    # Each band has its own gain, which allows for a filter. Loud steps tell it best.
    weights = one * other
    other = other * np.exp((weights * np.log(one / other)).sum(axis=1) / weights.sum(axis=1))[:, None]
    # Either clip's background noise may hide what is quiet in the other.
    background = np.maximum(one.min(axis=1), other.min(axis=1))[:, None]
    floor = _FLOOR * one.max(axis=(1, 2), keepdims=True) + 3 * background
    decibels = 20 * np.abs(np.log10(np.hypot(one, floor) / np.hypot(other, floor))).mean(axis=2)
    return sliding_window_view(decibels, min(_RUN_STEPS, decibels.shape[1]), axis=1).mean(axis=2).max(axis=1)


def _differing_bits(hashes: NDArray[np.uint32], others: NDArray[np.uint32]) -> NDArray[np.int16]:
    return _BIT_COUNTS[np.ascontiguousarray(hashes ^ others).view(np.uint16)].sum(axis=-1, dtype=np.int16)
