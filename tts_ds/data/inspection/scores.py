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

# The least and the most, by name.
Limits = tuple[Mapping[str, float], Mapping[str, float]]


def spreads(indexes: Sequence[Index]) -> dict[str, dict[str, Any]]:
    """Percentiles are of hours, so a minimum at the tenth keeps nine tenths. Beyond a million clips, of a sample."""
    step, editions = 1 + sum(map(len, indexes)) // _SAMPLED_ROWS, [scores.available(index) for index in indexes]
    found = {}
    for name in dict.fromkeys(name for own in editions for name in own if name != scores.DUPLICATE):
        having = [(index, own[name]) for index, own in zip(indexes, editions, strict=True) if name in own]
        values = np.concatenate([scores.values(index, name, edition)[::step] for index, edition in having])
        lengths = np.concatenate([index["milliseconds"][::step] for index, _ in having])
        if len(order := np.argsort(values)[: np.count_nonzero(~np.isnan(values))]):
            reached = np.cumsum(lengths[order], dtype=np.int64)
            places = order[np.searchsorted(reached, np.array(PERCENTILES) / 100 * reached[-1])]
            percentiles = dict(
                zip(map(str, PERCENTILES), (float(f"{each:.4g}") for each in values[places]), strict=True)
            )
            found[name] = {"hours": step * int(reached[-1]) / _HOUR_MILLISECONDS, "percentiles": percentiles}
    return found


def hours_kept(indexes: Sequence[Index], least: Mapping[str, float], most: Mapping[str, float]) -> dict[str, Any]:
    """Without the clips that each filter rejects, and without `all` of them. Duplicates are such a filter."""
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
