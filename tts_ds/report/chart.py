"""Line charts of values by update. Positions are in percent of the plot, so chart.html can draw them at any width."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

# An axis turns logarithmic when its ends differ by more than this factor.
_LOG_UPDATES, _LOG_VALUES = 60, 10


class Point(NamedTuple):
    """A value that was measured at an update."""

    update: float
    value: float
    # The low and high ends of a shaded band around the value, such as its confidence interval.
    band: tuple[float, float] | None = None


@dataclass(frozen=True)
class Series:
    """A named line of a chart."""

    name: str
    points: Sequence[Point]
    # A threshold or a baseline, drawn dashed and grey.
    is_reference: bool = False
    has_dots: bool = True
    # The number of its colour, from 1, for a line that must look the same in every chart. None goes by its order.
    colour: int | None = None


@dataclass(frozen=True)
class Axis:
    """The range of one axis of a chart, on a linear or a logarithmic scale."""

    low: float
    high: float
    is_log: bool = False

    def percent(self, value: float) -> float:
        """Return how far along the axis a value lies, from 0 to 100."""
        value = min(max(value, self.low), self.high)
        if self.is_log:
            return round(100 * math.log(value / self.low) / math.log(self.high / self.low), 2)
        return round(100 * (value - self.low) / (self.high - self.low), 2)

    def ticks(self, least_step: float = 0) -> list[float]:
        """Return a few round values within the axis, at which to label it."""
        if self.is_log:
            powers = range(math.floor(math.log10(self.low)), math.ceil(math.log10(self.high)) + 1)
            factors = (1, 3) if self.high / self.low < 300 else (1,)
            ticks = [factor * 10.0**power for power in powers[:: 1 + len(powers) // 9] for factor in factors]
            return [tick for tick in ticks if self.low <= tick <= self.high]
        rough = max((self.high - self.low) / 6, least_step)
        power = 10.0 ** math.floor(math.log10(rough))
        step = next(factor * power for factor in (1, 2, 5, 10) if factor * power >= rough)
        return [count * step for count in range(math.ceil(self.low / step), math.floor(self.high / step) + 1)]


class Chart:
    """A titled line chart, whose vertical axis is fitted to its series. Series without points are dropped."""

    def __init__(
        self,
        title: str,
        note: str,
        x: Axis,
        series: Sequence[Series],
        is_share: bool = False,
        allow_log: bool = False,
        from_zero: bool = True,
    ) -> None:
        self.title, self.note, self.x, self.is_share = title, note, x, is_share
        self.series = [line for line in series if line.points]
        values = []
        for line in self.series:
            for point in line.points:
                values.append(point.value)
                if point.band:
                    values += point.band
        self.y = _value_axis(values or [0], allow_log, from_zero)

    def position(self, update: float, value: float) -> tuple[float, float]:
        """Return a point's x and y in percent of the plot, measured from its top left corner."""
        return self.x.percent(update), round(100 - self.y.percent(value), 2)

    def line(self, series: Series) -> str:
        """Return a series' points as the coordinates of an SVG polyline."""
        return self._path([(point.update, point.value) for point in series.points])

    def band(self, series: Series) -> str:
        """Return the outline of a series' shaded band as the coordinates of an SVG polygon."""
        bands = [(point.update, point.band) for point in series.points if point.band]
        return self._path([(at, band[0]) for at, band in bands] + [(at, band[1]) for at, band in bands[::-1]])

    def x_ticks(self) -> list[tuple[float, str]]:
        return [(self.x.percent(tick), _short(tick)) for tick in self.x.ticks(least_step=1)]

    def y_ticks(self) -> list[tuple[float, str]]:
        return [(self.position(0, tick)[1], self.label(tick)) for tick in self.y.ticks()]

    def label(self, value: float) -> str:
        """Return a value as short text, which is a percentage if the chart shows fractions."""
        if not self.is_share:
            return _short(value)
        decimals = 1 if abs(value) >= 0.01 else 2
        # Adding zero turns -0.0 into 0.0.
        return f"{round(100 * value, decimals) + 0.0:g}%"

    def _path(self, points: Sequence[tuple[float, float]]) -> str:
        return " ".join("{:g},{:g}".format(*self.position(*point)) for point in points)


def update_axis(first: int, last: int) -> Axis:
    """Return an axis of updates, which is logarithmic if a long run's first measurements would crowd into a corner."""
    return Axis(first, last, is_log=True) if last > _LOG_UPDATES * first > 0 else Axis(0, max(last, 1))


def _value_axis(values: Sequence[float], allow_log: bool, from_zero: bool) -> Axis:
    """Return a vertical axis that holds all the values, with a small margin."""
    low, high = min(values), max(values)
    if allow_log and low > 0 and high > _LOG_VALUES * low:
        return Axis(low / 1.2, high * 1.2, is_log=True)
    if not from_zero and high > low:
        return Axis(low - (high - low) * 0.06, high + (high - low) * 0.06)
    # Zero stays in view, so that noise does not look like a trend.
    low, high = min(low, 0), max(high, 0)
    margin = (high - low) * 0.06 or 1
    return Axis(low - margin if low else 0, high + margin)


def _short(value: float) -> str:
    """Format a number with three significant digits, as in 1.5k or 2e-4."""
    for size, suffix in ((1e6, "M"), (1e3, "k")):
        if size <= abs(value) < 1000 * size:
            return f"{value / size:.3g}{suffix}"
    if 0 < abs(value) < 1e-3:
        digits, power = f"{value:.2e}".split("e")
        return f"{float(digits):g}e{int(power)}"
    return f"{value:.3g}"
