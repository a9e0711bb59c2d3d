"""Helpers that thin out a run's measurements, so that its report stays small however long it trained."""

import math
from collections.abc import Sequence
from typing import TypeVar

from tts_ds.report.chart import Point

T = TypeVar("T")


def spread(items: Sequence[T], most: int) -> list[T]:
    """Return at most `most` evenly spaced items, always including the first and the last."""
    if len(items) <= most:
        return list(items)
    return [items[round(index * (len(items) - 1) / (most - 1))] for index in range(most)]


class Bin:
    """The mean of a metric over neighbouring updates, with its extremes so that a single spike still shows."""

    def __init__(self) -> None:
        self._count = self._updates = 0
        self._total, self._low, self._high = 0.0, math.inf, -math.inf

    def add(self, update: int, value: float) -> None:
        self._count += 1
        self._updates += update
        self._total += value
        if value < self._low:
            self._low = value
        if value > self._high:
            self._high = value

    def point(self) -> Point:
        """Return the mean value at the mean update, with a band from the lowest value to the highest."""
        return Point(self._updates / self._count, self._total / self._count, (self._low, self._high))
