"""The sample that `--clips N` takes. It follows from the clips' positions alone, so it is the same every time."""

from collections.abc import Iterable
from itertools import islice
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
    stream, size = iter(items), 0
    chosen: dict[int, T] = {}
    while block := list(islice(stream, max(_ITEMS_AT_ONCE, count))):
        indexes = np.concatenate([np.fromiter(chosen, np.intp), np.arange(size, size + len(block))])
        kept = _luckiest(indexes, count).tolist()
        chosen = {index: chosen[index] if index < size else block[index - size] for index in kept}
        size += len(block)
    return list(chosen.values())


def _luckiest(indexes: NDArray[np.intp], count: int) -> NDArray[np.intp]:
    """Return the `count` indexes with the smallest hashes, in ascending order."""
    if len(indexes) <= count:
        return indexes
    return np.sort(indexes[np.argpartition(rng.hashed(_KEY, indexes), count)[:count]])
