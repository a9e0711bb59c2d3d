"""The report's charts of the monitor's measurements of whether the model uses its text."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import groupby

from tts_ds.monitor.results import Gap, Probe, ProbeResult
from tts_ds.monitor.verdict import ALIGNER_GAP_OF_SOUND_DATA, needed_gap
from tts_ds.report.chart import Axis, Chart, Point, Series, update_axis
from tts_ds.report.downsample import spread

_MOST_PROBES = 150
_MOST_GROUPS = 8
# The band of a smaller group would flatten every other curve.
_FEWEST_CLIPS = 4


@dataclass(frozen=True)
class VerdictSpan:
    """A range of updates with one verdict on the model's use of text. `left` and `width` place its bar, in percent."""

    state: str
    cause: str | None
    first: int
    left: float
    width: float


class ProbeCharts:
    """Builds the charts of the monitor's measurements of a run's use of text, all on the same axis of updates."""

    def __init__(self, probes: Sequence[Probe], last_update: int) -> None:
        self._probes = probes
        self._readings = spread([(probe.update, probe.reading) for probe in probes if probe.reading], _MOST_PROBES)
        self._x: Axis = update_axis(probes[0].update, max(last_update, probes[-1].update)) if probes else Axis(0, 1)

    def verdict_spans(self) -> list[VerdictSpan]:
        """Return the ranges of updates in which the monitor's verdict on text use, and its cause, stayed the same."""
        starts = [next(same) for _, same in groupby(self._probes, _verdict_and_cause)]
        edges = [*(self._x.percent(probe.update) for probe in starts), 100]
        return [
            VerdictSpan(probe.verdict.state, probe.verdict.cause, probe.update, left, round(right - left, 2))
            for probe, left, right in zip(starts, edges, edges[1:], strict=False)
        ]

    def text_gap(self) -> Chart:
        """Return the chart of how much wrong texts raise the loss, with the threshold that counts as learning."""
        series = [
            self._series("live weights", lambda reading: reading.gap),
            self._series("averaged weights", lambda reading: reading.ema_gap),
            self._reference("learning", needed_gap),
        ]
        note = "How much the validation loss rises when each clip gets another's text. By update, ± 2 standard errors."
        return Chart("Text gap", note, self._x, series, is_share=True)

    def gap_details(self) -> list[Chart]:
        """Return the charts of how much wrong texts raise the loss, by noise level, source, language and folder."""
        levels = dict.fromkeys(level for _, reading in self._readings for level in reading.gap_by_noise)
        by_noise = [self._at_noise(level) for level in levels]
        note = "At low noise the target is in view, so the text matters less."
        charts = [Chart("By noise level", note, self._x, by_noise, is_share=True)]
        newest = self._readings[-1][1].groups if self._readings else {}
        groups = {name: group for name, group in newest.items() if group.gap.clips >= _FEWEST_CLIPS}
        worst = sorted(groups, key=lambda name: groups[name].aligner_gap.value)[:_MOST_GROUPS]
        note = "A group that stays near zero while others rise has transcripts that do not fit."
        if len(worst) < len(groups):
            note += f" These are the lowest {len(worst)} of {len(groups)}."
        for title, field in (("By group", "gap"), ("The aligner's gap by group", "aligner_gap")):
            series = [self._of_group(name, field) for name in sorted(worst)]
            charts.append(Chart(title, note, self._x, series, is_share=True))
        return charts

    def aligner(self) -> list[Chart]:
        """Return the aligner's charts: how much worse wrong texts align, its duration error, and signs of collapse."""
        gaps = [
            self._series("the model's", _aligner_gap("model")),
            self._series("the monitor's", _aligner_gap("monitor")),
            self._reference("sound data", lambda _: ALIGNER_GAP_OF_SOUND_DATA),
        ]
        durations = [
            self._series("predictor", _figure("aligner", "duration_error")),
            self._reference("mean duration", _figure("aligner", "duration_baseline")),
        ]
        collapse = [
            self._series("tokens with one frame", _figure("aligner", "squeezed_tokens")),
            self._series("frames of the longest token", _figure("aligner", "longest_token_share")),
        ]
        x = self._x
        return [
            Chart("The aligner's gap", "How much worse the wrong text aligns.", x, gaps, is_share=True),
            Chart("Duration error", "In frames a token. It should stay below the dashed line.", x, durations),
            Chart("Collapse of the path", "Both are high if a few tokens get most frames.", x, collapse, is_share=True),
        ]

    def embedding(self) -> list[Chart]:
        """Return the charts of the text embedding: its drift and spread, effective rank and gradient."""
        shape = [
            self._series("drift", _figure("embedding", "drift")),
            self._series("spread", _figure("embedding", "spread")),
            self._series("unknown symbols", _figure("embedding", "unknown_share")),
        ]
        rank = [self._series("effective rank", _figure("embedding", "effective_rank"))]
        gradient = [self._series("gradient", _figure("embedding", "gradient"))]
        x = self._x
        return [
            Chart("Drift and spread", "Spread near zero: all tokens have one vector.", x, shape, is_share=True),
            Chart("Effective rank", "How many directions the table uses.", x, rank),
            Chart("Gradient", "Zero: the text never reaches the loss in training.", x, gradient, allow_log=True),
        ]

    def _at_noise(self, level: str) -> Series:
        return self._series(f"noise {level}", lambda reading: reading.gap_by_noise.get(level))

    def _of_group(self, name: str, field: str) -> Series:
        return self._series(name, lambda reading: getattr(reading.groups.get(name), field, None))

    def _series(self, name: str, pick: Callable[[ProbeResult], Gap | float | None]) -> Series:
        """Return a line of the values that `pick` finds in the monitor's results at each update, skipping any None."""
        values = [(update, pick(reading)) for update, reading in self._readings]
        return Series(name, [_point(update, value) for update, value in values if value is not None])

    def _reference(self, name: str, pick: Callable[[ProbeResult], float | None]) -> Series:
        """Return a dashed line for a threshold or a baseline. A constant one spans the whole chart."""
        points = list(self._series(name, pick).points)
        if len({point.value for point in points}) == 1:
            points = [Point(edge, points[0].value) for edge in (self._x.low, self._x.high)]
        return Series(name, points, is_reference=True, has_dots=False)


def _verdict_and_cause(probe: Probe) -> tuple[str, str | None]:
    return probe.verdict.state, probe.verdict.cause


def _aligner_gap(owner: str) -> Callable[[ProbeResult], Gap | None]:
    """Return a function that takes from a monitor's result how much worse wrong texts align than right ones.

    It gives None unless the result's aligner belongs to `owner`, which is "model" or "monitor".
    """
    return lambda reading: reading.aligner.gap if reading.aligner and reading.aligner.owner == owner else None


def _figure(part: str, name: str) -> Callable[[ProbeResult], float | None]:
    """Return a function that reads `result.PART.NAME` from the monitor's result, or None if PART is missing."""
    return lambda reading: getattr(getattr(reading, part), name, None)


def _point(update: int, value: Gap | float) -> Point:
    if isinstance(value, Gap):
        return Point(update, value.value, (value.value - 2 * value.error, value.value + 2 * value.error))
    return Point(update, value)
