"""The report's training curves. metrics.jsonl is read in one pass, in memory that does not grow with the run."""

import math
from collections import defaultdict
from functools import cache
from pathlib import Path

from tts_ds.report import files
from tts_ds.report.chart import Axis, Chart, Series
from tts_ds.report.downsample import Bin
from tts_ds.runs import jsonl

_BINS = 240
_MOST_SERIES = 8
_LOG_TITLES = ("Loss", "Loss by source", "Loss terms", "Gradient norm")
_SHARE_TITLES = ("MFU", "Padding")
_BY_GROUP = "held_out_loss/"
_BY_SOURCE = "train_loss/source/"
# With several sources, the loss swings as they take turns. The charts show the mean weighted by their shares instead.
_MIXED = "mix/"


def training_charts(metrics: Path, last_update: int) -> list[Chart]:
    """Return the charts of the losses, gradient norm, learning rate and speed. Some may have no series."""
    series: defaultdict[str | None, list[Series]] = defaultdict(list)
    for key, bins in binned(metrics, last_update).items():
        points = [bin_.point() for bin_ in bins.values()]
        has_dots = key.startswith("held_out_loss") or len(points) == 1
        series[_title_of(key)].append(Series(_legend_of(key), points, has_dots=has_dots))
    x = Axis(0, max(last_update, 1))
    notes = {
        "Loss": "It falls whether or not the text is learned.",
        "Loss by source": "The loss on each source's clips. The other charts weigh the sources by their shares.",
        "Loss terms": "Each term before its weight is applied.",
        "Validation loss": "For each source and language.",
        "Gradient norm": "Before clipping. Bands reach the extremes.",
        "Learning rate": "As scheduled.",
        "Speed": "Hours of audio in an hour, over all ranks.",
        "MFU": "Useful work, as a fraction of the hardware's peak.",
        "Padding": "As a fraction of the frames.",
    }
    # A family that packs its clips has no padding, and a flat line at zero would say nothing.
    series["Padding"] = [line for line in series["Padding"] if any(point.value for point in line.points)]
    charts = []
    for title, note in notes.items():
        for first in range(0, max(1, len(series[title])), _MOST_SERIES):
            shown = series[title][first:][:_MOST_SERIES]
            charts.append(Chart(title, note, x, shown, title in _SHARE_TITLES, allow_log=title in _LOG_TITLES))
    return charts


def _legend_of(key: str) -> str:
    """Return the name that a metric's line has in its chart's legend."""
    if key.startswith(_BY_GROUP):
        name = key.removeprefix(_BY_GROUP).replace("/", " ", 1)
    else:
        name = key.removeprefix("loss/").removeprefix(_BY_SOURCE)
    return name.replace("_", " ").replace("held out", "validation")


@cache
def _title_of(key: str) -> str | None:
    """Return the title of the chart that shows a metric, or None if the metric is not drawn."""
    if key.startswith("loss/"):
        return "Loss terms"
    if key.startswith(_BY_GROUP):
        return "Validation loss"
    if key.startswith(_BY_SOURCE):
        return "Loss by source"
    if key.startswith((_MIXED, "share_asked/", "share_trained/")) or (key.startswith("eval/") and key.count("/") > 1):
        return None
    endings = {"loss": "Loss", "grad_norm": "Gradient norm", "learning_rate": "Learning rate"}
    endings |= {"audio_hours_per_hour": "Speed", "peak_share": "MFU", "padding_share": "Padding"}
    return next((title for ending, title in endings.items() if key.endswith(ending)), None)


def binned(metrics: Path, last_update: int) -> dict[str, defaultdict[int, Bin]]:
    """Read metrics.jsonl, and average each drawn metric over a fixed number of equal spans of updates."""
    width = max(1, math.ceil(last_update / _BINS))
    bins: defaultdict[str, defaultdict[int, Bin]] = defaultdict(lambda: defaultdict(Bin))
    for line in jsonl.read_lines(metrics):
        update = line["update"]
        # A run that is still training has gone on since its status was read.
        if not isinstance(update, int) or update > last_update:
            continue
        for key, value in line.items():
            if _title_of(key) and isinstance(value, float | int) and math.isfinite(value):
                mixed = files.number(line, _MIXED + key)
                bins[key][(update - 1) // width].add(update, value if mixed is None else mixed)
    return bins
