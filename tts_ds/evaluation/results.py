"""Formatting the result of `eval` as a table, or as the JSON object of docs/reference/files-and-metrics.md."""

import dataclasses
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

from tts_ds.data.prepare.skipped import as_text
from tts_ds.evaluation.metrics import KINDS, Metric, metrics_by_group, metrics_of, worst_of
from tts_ds.evaluation.scoring import Scores

_WORST_CLIPS = 10
_WIDEST_TEXT = 200
_BY_GROUP = ("wer", "speaker_similarity", "mos")


def as_object(scores: Scores) -> dict[str, Any]:
    """Return the result as the object that `--json` prints."""
    figures = metrics_of(scores.speech)
    return {
        **_side(figures, sum(score.is_runaway for score in scores.speech)),
        "clips": len(scores.speech),
        "skipped": dict(Counter(clip.reason for clip in scores.skipped)),
        "floor": _side(metrics_of(scores.floor), sum(score.is_runaway for score in scores.floor)),
        "recordings": _side(metrics_of(scores.recordings), sum(score.is_runaway for score in scores.recordings)),
        "groups": {name: _values(metrics) for name, metrics in metrics_by_group(scores.speech).items()},
        "worst": [dataclasses.asdict(clip) for clip in worst_of(scores.speech, figures, _WORST_CLIPS)],
    }


def as_table(scores: Scores) -> str:
    """Return a table of the model's metrics beside copy synthesis and real recordings, and then the worst clips."""
    sides = scores.speech, scores.floor, scores.recordings
    columns = [metrics_of(side) for side in sides]
    grouped_columns = [metrics_by_group(side) for side in sides]
    rows = [
        [f"{len(scores.speech):,} clips", "the model (95% interval)", "floor: vocoded recordings", "the recordings"]
    ]
    for name in columns[0]:
        rows.append([KINDS[name].title, *_cells(name, columns)])
        if name in _BY_GROUP:
            for group in grouped_columns[0]:
                cells = _cells(name, [column.get(group, {}) for column in grouped_columns])
                rows.append([f"  {_shown(group.replace('/', ' ', 1))}", *cells])
    runaways = [sum(score.is_runaway for score in side) for side in sides]
    if any(runaways):
        rows.append(["recogniser looped on", *(f"{count} clips" for count in runaways)])
    lines = ["{:<22} {:<33} {:<33} {}".format(*row).rstrip() for row in rows]
    return "\n".join(lines + _worst_clips(scores, columns[0]))


def _worst_clips(scores: Scores, figures: Mapping[str, Metric]) -> list[str]:
    if not (worst := worst_of(scores.speech, figures, _WORST_CLIPS)):
        return []
    name = next(iter(figures))
    lines = ["", f"Worst by {KINDS[name].title}:"]
    for clip in worst:
        lines.append(f"{KINDS[name].form.format(clip.figures[name])}  {_shown(clip.source)}")
        lines.append(f"  text:  {_shown(clip.text)}")
        if "wer" in figures:
            lines.append(f"  heard: {_shown(clip.heard)}")
    return lines


def _cells(name: str, columns: Sequence[Mapping[str, Metric]]) -> list[str]:
    return [figures[name].in_words(name) if name in figures else "" for figures in columns]


def _values(figures: Mapping[str, Metric]) -> dict[str, float]:
    clips = max((figure.clips for figure in figures.values()), default=0)
    return {name: figure.value for name, figure in figures.items()} | {"clips": clips}


def _side(figures: Mapping[str, Metric], runaways: int) -> dict[str, Any]:
    """Return the JSON fields with the metrics of the model's speech, of copy synthesis or of the real recordings."""
    return {
        **{name: figures[name].value if name in figures else None for name in KINDS if name != "loss"},
        "intervals": {name: [figure.low, figure.high] for name, figure in figures.items() if figure.low is not None},
        "runaways": runaways,
    }


def _shown(text: str) -> str:
    """Make a text safe to print, and cut it short if it is very long."""
    return as_text(text)[:_WIDEST_TEXT]
