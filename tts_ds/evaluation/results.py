"""What `eval` prints: a table for people, or the object that docs/reference/files-and-metrics.md explains."""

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
    figures = metrics_of(scores.speech)
    return {
        **_side(figures, sum(score.is_runaway for score in scores.speech)),
        "clips": len(scores.speech),
        "skipped": dict(Counter(each.reason for each in scores.skipped)),
        "floor": _side(metrics_of(scores.floor), sum(score.is_runaway for score in scores.floor)),
        "recordings": _side(metrics_of(scores.recordings), sum(score.is_runaway for score in scores.recordings)),
        "groups": {name: _values(own) for name, own in metrics_by_group(scores.speech).items()},
        "worst": [dataclasses.asdict(each) for each in worst_of(scores.speech, figures, _WORST_CLIPS)],
    }


def as_table(scores: Scores) -> str:
    sides = scores.speech, scores.floor, scores.recordings
    columns = list(map(metrics_of, sides))
    figures = columns[0]
    rows = [
        [f"{len(scores.speech):,} clips", "the model (95% interval)", "floor: vocoded recordings", "the recordings"]
    ]
    groups = [metrics_by_group(side) for side in sides]
    for name in figures:
        rows.append([KINDS[name].title, *_cells(name, columns)])
        for group in groups[0] if name in _BY_GROUP else ():
            rows.append(
                [f"  {_shown(group.replace('/', ' ', 1))}", *_cells(name, [own.get(group, {}) for own in groups])]
            )
    runaways = [sum(score.is_runaway for score in side) for side in sides]
    if any(runaways):
        rows.append(["recogniser looped on", *(f"{count} clips" for count in runaways)])
    lines = ["{:<22} {:<33} {:<33} {}".format(*row).rstrip() for row in rows]
    for number, example in enumerate(worst_of(scores.speech, figures, _WORST_CLIPS)):
        name = next(iter(figures))
        lines += [] if number else ["", f"Worst by {KINDS[name].title}:"]
        lines += [f"{KINDS[name].form.format(example.figures[name])}  {_shown(example.source)}"]
        lines += [f"  text:  {_shown(example.text)}"]
        lines += [f"  heard: {_shown(example.heard)}"] if "wer" in figures else []
    return "\n".join(lines)


def _cells(name: str, columns: Sequence[Mapping[str, Metric]]) -> list[str]:
    return [figures[name].in_words(name) if name in figures else "" for figures in columns]


def _values(figures: Mapping[str, Metric]) -> dict[str, float]:
    return {name: figure.value for name, figure in figures.items()} | {
        "clips": max((each.clips for each in figures.values()), default=0)
    }


def _side(figures: Mapping[str, Metric], runaways: int) -> dict[str, Any]:
    return {
        **{name: figures[name].value if name in figures else None for name in KINDS if name != "loss"},
        "intervals": {name: [figure.low, figure.high] for name, figure in figures.items() if figure.low is not None},
        "runaways": runaways,
    }


def _shown(text: str) -> str:
    return as_text(text)[:_WIDEST_TEXT]
