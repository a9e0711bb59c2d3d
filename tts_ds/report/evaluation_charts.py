"""The report's charts and table of a run's evaluations, which it reads from eval.jsonl."""

from collections.abc import Callable, Mapping, Sequence

from tts_ds.evaluation.metrics import KINDS, Metric
from tts_ds.evaluation.trend import Evaluation
from tts_ds.report.chart import Axis, Chart, Point, Series

_MOST_POINTS = 240


def evaluation_charts(evaluations: Sequence[Evaluation], last_update: int) -> list[Chart]:
    """Return a chart for each evaluation metric, starting with the one that chooses the best checkpoint."""
    if not evaluations:
        return []
    newest = evaluations[-1]
    # Counting back from the end keeps the newest evaluation.
    stride = 1 + len(evaluations) // _MOST_POINTS
    shown = evaluations[::-stride][::-1]
    is_single = len(shown) == 1
    x = Axis(0, max(last_update, newest.update))
    charts = []
    for name in sorted(KINDS, key=lambda name: name != newest.best_by):
        kind = KINDS[name]
        model = _points(shown, name, lambda evaluation: evaluation.figures, with_intervals=True)
        floor = _points(shown, name, lambda evaluation: evaluation.floor)
        recordings = _points(shown, name, lambda evaluation: evaluation.recordings)
        series = [Series("the model", model)]
        if name == newest.best_by:
            series.append(Series("best", [Point(newest.best_update, newest.best_value)]))
        series.append(Series("floor", floor, is_reference=True, has_dots=is_single))
        series.append(Series("recordings", recordings, has_dots=is_single))
        unit = "In decibels. " if kind.form.endswith("dB") else ""
        note = f"{unit}{'Higher' if kind.higher_is_better else 'Lower'} is better."
        charts.append(Chart(kind.title[0].upper() + kind.title[1:], note, x, series, is_share="%" in kind.form))
    return charts


def evaluation_table(evaluation: Evaluation) -> list[list[str]]:
    """Return an evaluation as rows of cells: a heading, the model, each source and language, and the recordings."""
    names = [name for name in KINDS if name in evaluation.figures]
    rows = {"the model": evaluation.figures}
    for group, figures in evaluation.groups.items():
        rows[group.replace("/", " ", 1)] = figures
    rows |= {"floor": evaluation.floor, "recordings": evaluation.recordings}
    cells = [
        [label, *(KINDS[name].form.format(figures[name].value) if name in figures else "" for name in names)]
        for label, figures in rows.items()
        if figures
    ]
    return [["", *(KINDS[name].title for name in names)], *cells]


def _points(
    evaluations: Sequence[Evaluation],
    name: str,
    figures_of: Callable[[Evaluation], Mapping[str, Metric]],
    with_intervals: bool = False,
) -> list[Point]:
    """Return one metric's value at each evaluation that measured it."""
    points = []
    for evaluation in evaluations:
        figure = figures_of(evaluation).get(name)
        if figure is None:
            continue
        band = None
        if with_intervals and figure.low is not None and figure.high is not None:
            band = (figure.low, figure.high)
        points.append(Point(evaluation.update, figure.value, band))
    return points
