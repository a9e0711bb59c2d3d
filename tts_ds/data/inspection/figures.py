"""The figures that `inspect --json` prints. All but the expected padding of batches include the validation clips."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tts_ds.config.schema import TextConfig
from tts_ds.data.format.index import Index
from tts_ds.data.inspection.padding import data_of, expected_padding
from tts_ds.data.inspection.scores import Limits, hours_kept, spreads
from tts_ds.data.inspection.vocabulary import Vocabulary
from tts_ds.data.sampling.sources import open_sources
from tts_ds.data.unsure_spans import count_unsure
from tts_ds.data.vocabulary import front_end_for
from tts_ds.errors import UserError
from tts_ds.text.front_end import FrontEnd
from tts_ds.text.languages import tag_or_label

_SCAN_ROWS = 1 << 20
_TOP_SPEAKERS = 10
_MOST_BINS = 12
_HOUR_MILLISECONDS = 3_600_000


def inspect_shards(
    indexes: Sequence[Index], vocabulary: Vocabulary | None = None, limits: Limits = ({}, {})
) -> dict[str, Any]:
    """Return the figures of the folders taken together, as `inspect --json` prints them."""
    summaries = [index.summary for index in indexes]
    tally = _Tally()
    for index in indexes:
        tally.add(index)
    symbols = dict(sorted(sum((Counter(summary.symbols) for summary in summaries), Counter()).items()))
    sources = [_source(index) for index in indexes]
    return {
        **{name: sum(source[name] for source in sources) for name in ("clips", "hours", "speakers", "held_out")},
        "skipped": dict(sum((Counter(summary.skipped) for summary in summaries), Counter()).most_common()),
        **{name: _shared(sources, name) for name in ("sample_rate", "fingerprint")},
        **{name: sum(source[name] for source in sources) for name in ("shards", "bytes")},
        "languages": [language for language in tally.language_hours if language],
        "sources": sources,
        "hours_by_language": dict(sorted(tally.language_hours.items(), key=lambda item: -item[1])),
        "top_speakers": sorted(tally.top_speakers, key=lambda speaker: -speaker["hours"])[:_TOP_SPEAKERS],
        "clip_seconds": _spread(tally.milliseconds, 1000, "shortest", "longest"),
        "characters_per_second": _spread(tally.rate_tenths, 10, "slowest", "fastest"),
        "symbols": symbols,
        "unknown_symbols": vocabulary.missing(indexes) if vocabulary else None,
        "unsure_clips": _unsure_clips(indexes, vocabulary),
        "padding": expected_padding(indexes),
        "scores": spreads(indexes),
        "hours_kept": hours_kept(indexes, *limits),
    }


def _unsure_clips(indexes: Sequence[Index], vocabulary: Vocabulary | None) -> dict[str, dict[str, Any]]:
    """Count by language the clips with a number that stays as written.

    The rules are those of the run if one is given, and otherwise those of a new run.
    """
    if not any(symbol.isnumeric() for index in indexes for symbol in index.summary.symbols):
        return {}
    data = data_of(indexes)
    try:
        sources = open_sources(data)
    except UserError:
        # The default keys select no clip of some folder.
        return {}
    is_of_run = vocabulary is not None and vocabulary.front_end != FrontEnd()
    front_end = vocabulary.front_end if vocabulary and is_of_run else front_end_for(sources, TextConfig())
    return {language: asdict(count) for language, count in count_unsure(sources, data, front_end).items()}


def _source(index: Index) -> dict[str, Any]:
    """Return the figures of one folder of shards."""
    summary = index.summary
    same = ["clips", "speakers", "held_out", "held_out_speakers", "skipped", "fingerprint"]
    same += ["sample_rate", "seconds_by_rate", "has_audio"]
    return {
        "location": index.location,
        "hours": summary.seconds / 3600,
        **{name: getattr(summary, name) for name in same},
        "shards": len(summary.shards),
        "bytes": sum(shard.size for shard in summary.shards),
    }


def _shared(sources: Sequence[dict[str, Any]], name: str) -> Any:
    """Return the value of a figure if all sources agree on it, and otherwise None."""
    return sources[0][name] if all(source[name] == sources[0][name] for source in sources) else None


class _Tally:
    """Sums over the rows of indexes, read in pieces so that memory does not follow their number."""

    def __init__(self) -> None:
        # Histograms: the number of clips at each millisecond of length, and at each tenth of a character a second.
        self.milliseconds = np.zeros(0, np.int64)
        self.rate_tenths = np.zeros(0, np.int64)
        self.language_hours: dict[str, float] = {}
        self.top_speakers: list[dict[str, Any]] = []

    def add(self, index: Index) -> None:
        sums = {"speaker": np.zeros(0), "language": np.zeros(0)}
        for first in range(0, len(index), _SCAN_ROWS):
            rows = slice(first, first + _SCAN_ROWS)
            lengths = index["milliseconds"][rows].astype(np.int64)
            rates = index["characters"][rows].astype(np.int64) * 10_000 // np.maximum(lengths, 1)
            self.milliseconds = _added(self.milliseconds, np.bincount(lengths))
            self.rate_tenths = _added(self.rate_tenths, np.bincount(rates))
            sums = {name: _added(sums[name], np.bincount(index[name][rows], lengths)) for name in sums}
        for language, total in zip(map(tag_or_label, index.summary.languages), sums["language"].tolist(), strict=False):
            self.language_hours[language] = self.language_hours.get(language, 0) + total / _HOUR_MILLISECONDS
        names, hours = index.speaker_names(), sums["speaker"] / _HOUR_MILLISECONDS
        for number in np.argsort(-hours, kind="stable")[:_TOP_SPEAKERS]:
            self.top_speakers.append({"name": names[number], "source": index.location, "hours": float(hours[number])})


def _added(one: NDArray[Any], other: NDArray[Any]) -> NDArray[Any]:
    """Return the sum of two histograms of different lengths. The longer one is changed in place."""
    shorter, longer = sorted((one, other), key=len)
    longer[: len(shorter)] += shorter
    return longer


def _spread(counts: NDArray[np.int64], per_unit: int, least_name: str, most_name: str) -> dict[str, Any]:
    """Return the least, median and greatest value and a coarse histogram.

    `counts` has the number of clips at each multiple of 1 / `per_unit`.
    """
    below = np.cumsum(counts)
    ranks = [0, (below[-1] - 1) // 2, below[-1] // 2, below[-1] - 1]
    least, lower, upper, most = np.searchsorted(below, ranks, side="right").tolist()
    width = _round_width((most - least + 1) / _MOST_BINS)
    return {
        least_name: least / per_unit,
        "median": (lower + upper) / 2 / per_unit,
        most_name: most / per_unit,
        "histogram": [
            {"from": start / per_unit, "to": (start + width) / per_unit, "clips": int(counts[start:][:width].sum())}
            for start in range(least - least % width, most + 1, width)
        ],
    }


def _round_width(least: float) -> int:
    """Return the smallest width of a bin that is 1, 2 or 5 times a power of ten, and not below `least`."""
    power = 10 ** max(0, math.floor(math.log10(least)))
    return next(power * factor for factor in (1, 2, 5, 10) if power * factor >= least)
