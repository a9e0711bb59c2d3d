"""The curves of eval.jsonl: each figure with its interval and its floor."""

from collections.abc import Sequence

from tts_ds.evaluation.metrics import KINDS, Metric
from tts_ds.evaluation.trend import Evaluation
from tts_ds.report.chart import Axis, Chart, Point, Series

_MOST_POINTS = 240


def evaluation_charts(evaluations: Sequence[Evaluation], last_update: int) -> list[Chart]:
    """The metric that chooses the best checkpoint comes first."""
    if not evaluations:
        return []
    newest = evaluations[-1]
    shown = evaluations[:: -(1 + len(evaluations) // _MOST_POINTS)][::-1]
    charts = []
    for name in sorted(KINDS, key=lambda name: name != newest.best_by):
        kind, is_chosen = KINDS[name], name == newest.best_by
        series = [
            Series("the model", [_point(each.update, each.figures[name]) for each in shown if name in each.figures]),
            Series("best", [Point(newest.best_update, newest.best_value)] if is_chosen else []),
            Series(
                "floor",
                [Point(each.update, each.floor[name].value) for each in shown if name in each.floor],
                is_reference=True,
                has_dots=len(shown) == 1,
            ),
        ]
        series.append(
            Series(
                "recordings",
                [Point(each.update, each.recordings[name].value) for each in shown if name in each.recordings],
                has_dots=len(shown) == 1,
            )
        )
        unit = "In decibels. " if kind.form.endswith("dB") else ""
        note = f"{unit}{'Higher' if kind.higher_is_better else 'Lower'} is better."
        x = Axis(0, max(last_update, newest.update))
        charts.append(Chart(kind.title[0].upper() + kind.title[1:], note, x, series, is_share="%" in kind.form))
    return charts


def evaluation_table(evaluation: Evaluation) -> list[list[str]]:
    """A heading, and the figures of the model, of each source and language, and of the recordings."""
    names = [name for name in KINDS if name in evaluation.figures]
    rows = {"the model": evaluation.figures} | {
        name.replace("/", " ", 1): own for name, own in evaluation.groups.items()
    }
    rows |= {"floor": evaluation.floor, "recordings": evaluation.recordings}
    cells = [
        [label, *(KINDS[name].form.format(own[name].value) if name in own else "" for name in names)]
        for label, own in rows.items()
        if own
    ]
    return [["", *(KINDS[name].title for name in names)], *cells]


def _point(update: int, figure: Metric) -> Point:
    return Point(update, figure.value, None if figure.low is None or figure.high is None else (figure.low, figure.high))
