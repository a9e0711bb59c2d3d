"""The spread of each score and numeric column, and the hours that thresholds keep."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from tts_ds.config.schema import DataConfig
from tts_ds.data.format import scores
from tts_ds.data.format.index import Index
from tts_ds.data.sampling.filters import Thresholds
from tts_ds.errors import UserError, suggest

PERCENTILES = (1, 5, 10, 25, 50, 75, 90, 95, 99)
_SAMPLED_ROWS, _SCAN_ROWS = 1 << 20, 1 << 20
_HOUR_MILLISECONDS = 3_600_000

# The minimum and the maximum that the user has asked for, each by the name of its score.
Limits = tuple[Mapping[str, float], Mapping[str, float]]


def spreads(indexes: Sequence[Index]) -> dict[str, dict[str, Any]]:
    """Return the percentiles of each score and numeric column.

    Clips are weighted by their length, so a minimum at the tenth percentile keeps nine tenths of the hours. Beyond a
    million clips, a sample is taken.
    """
    step, editions = 1 + sum(map(len, indexes)) // _SAMPLED_ROWS, [scores.available(index) for index in indexes]
    found = {}
    for name in dict.fromkeys(name for of_index in editions for name in of_index if name != scores.DUPLICATE):
        having = [
            (index, of_index[name]) for index, of_index in zip(indexes, editions, strict=True) if name in of_index
        ]
        values = np.concatenate([scores.values(index, name, edition)[::step] for index, edition in having])
        lengths = np.concatenate([index["milliseconds"][::step] for index, _ in having])
        if len(order := np.argsort(values)[: np.count_nonzero(~np.isnan(values))]):
            reached = np.cumsum(lengths[order], dtype=np.int64)
            rows = order[np.searchsorted(reached, np.array(PERCENTILES) / 100 * reached[-1])]
            percentiles = dict(
                zip(map(str, PERCENTILES), (float(f"{value:.4g}") for value in values[rows]), strict=True)
            )
            found[name] = {"hours": step * int(reached[-1]) / _HOUR_MILLISECONDS, "percentiles": percentiles}
    return found


def hours_kept(indexes: Sequence[Index], least: Mapping[str, float], most: Mapping[str, float]) -> dict[str, Any]:
    """Return the hours that each filter alone keeps, and under `all` the hours that all keep together.

    Dropping the clips that are marked as duplicates counts as a filter.
    """
    known = {name for index in indexes for name in scores.available(index)}
    for name in (*least, *most):
        if name not in known:
            raise UserError(
                f"No clip has a score named {name}. {suggest(name, known) if known else 'Run `tts-ds score`.'}"
            )
    lost: Counter[str] = Counter()
    for index in indexes:
        thresholds = Thresholds(index, DataConfig(min=dict(least), max=dict(most)))
        for rows in (slice(first, first + _SCAN_ROWS) for first in range(0, len(index), _SCAN_ROWS)):
            lengths, rejections = index["milliseconds"][rows].astype(np.int64), thresholds.rejections(rows)
            rejections |= {"all": np.any(list(rejections.values()), axis=0)} if rejections else {"all": lengths < 0}
            for reason, rejected in rejections.items():
                lost[reason] += int(lengths[rejected].sum())
    total = sum(index.summary.seconds for index in indexes) / 3600
    reasons = sorted(lost, key="all".__eq__) if len(lost) > 1 else []
    return {reason: max(0.0, total - lost[reason] / _HOUR_MILLISECONDS) for reason in reasons}
