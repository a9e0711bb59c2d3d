"""The longest clips that a run trains on, found from the indexes alone."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from tts_ds.data.sampling.sampler import SampledClips
from tts_ds.data.sampling.sources import Source

_SCAN_ROWS = 1 << 20


def longest_clips(sources: Sequence[Source], count: int) -> SampledClips:
    """Return up to `count` of the longest training clips of all sources, the longest first."""
    found = SampledClips.joined(
        [SampledClips.of(sources, number, _longest_rows(source, count)) for number, source in enumerate(sources)]
    )
    return found[np.argsort(-found.milliseconds, kind="stable")[:count]]


def _longest_rows(source: Source, count: int) -> NDArray[np.intp]:
    pieces = []
    for first in range(0, len(source.index), _SCAN_ROWS):
        lengths = source.selection.milliseconds(slice(first, first + _SCAN_ROWS))
        longest = np.argpartition(-lengths, min(count, len(lengths)) - 1)[:count]
        pieces.append(first + longest[lengths[longest] > 0])
    return np.concatenate(pieces)
