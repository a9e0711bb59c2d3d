"""The sample that `--clips N` takes. It follows from the clips' positions alone, so it is the same every time."""

import itertools
from collections.abc import Iterable
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

from tts_ds.utils import rng

T = TypeVar("T")

_KEY = rng.key_of("evaluation sample")
_INDEXES_AT_ONCE = 1 << 20
_ITEMS_AT_ONCE = 1 << 14


def sampled_indexes(size: int, count: int) -> NDArray[np.intp]:
    """Return `count` different indexes below `size` in ascending order, or all of them if there are fewer."""
    chosen = np.empty(0, np.intp)
    for first in range(0, size, _INDEXES_AT_ONCE):
        chosen = _luckiest(np.concatenate([chosen, np.arange(first, min(first + _INDEXES_AT_ONCE, size))]), count)
    return chosen


def sampled_items(items: Iterable[T], count: int) -> list[T]:
    """Return the items at `sampled_indexes`, from a stream of unknown length that need not fit in memory."""
    stream, size = enumerate(items), max(_ITEMS_AT_ONCE, count)
    chosen: dict[int, T] = {}
    leaders = np.empty(0, np.intp)
    for first in itertools.count(0, size):
        # Only an item that beats the leaders so far can be chosen, so the others are dropped as they pass.
        hashes = rng.hashed(_KEY, np.arange(first, first + size))
        bar = rng.hashed(_KEY, leaders).max() if len(leaders) == count else hashes.max()
        is_candidate = hashes <= bar
        # The last item of a block is always taken, to show whether the stream has ended.
        is_candidate[-1] = True
        chosen.update(itertools.compress(itertools.islice(stream, size), is_candidate.tolist()))
        has_ended = first + size - 1 not in chosen
        leaders = _luckiest(np.fromiter(chosen, np.intp), count)
        chosen = {index: chosen[index] for index in leaders.tolist()}
        if has_ended:
            break
    return list(chosen.values())


def _luckiest(indexes: NDArray[np.intp], count: int) -> NDArray[np.intp]:
    """Return the `count` indexes with the smallest hashes, in ascending order."""
    if len(indexes) <= count:
        return indexes
    return np.sort(indexes[np.argpartition(rng.hashed(_KEY, indexes), count)[:count]])
