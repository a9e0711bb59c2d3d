"""A run's evaluations over time: which was best, and whether the run is getting worse."""

import dataclasses
import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from statistics import NormalDist
from typing import Any, Self

import numpy as np

from tts_ds.evaluation.metrics import ERROR_RATES, KINDS, Example, Metric, Score, metrics_of

FORMAT_VERSION = 1
# The best of many evaluations is partly luck, so this chance of a false flag is shared out among all so far.
_FALSE_FLAG_CHANCE = 0.002
_LEAST_CHANGE = 0.02
FEWEST_CLIPS = 8
# Above this error rate a model does not speak yet, and silence scores better than its first babble.
_NOT_SPEECH = 0.8


@dataclass(frozen=True)
class Evaluation:
    """A line of RUN/eval.jsonl."""

    update: int
    figures: dict[str, Metric]
    floor: dict[str, Metric]
    worst: tuple[Example, ...]
    best_by: str
    best_update: int
    best_value: float
    worse_since: int | None = None
    stopped_early: bool = False
    recordings: dict[str, Metric] = field(default_factory=dict)
    # By source/NAME and language/TAG, where there are several.
    groups: dict[str, dict[str, Metric]] = field(default_factory=dict)
    # Whether the clips had prompts, and of whom.
    cloning: str = ""
    version: int = FORMAT_VERSION

    def best_in_words(self) -> str:
        kind = KINDS[self.best_by]
        return f"{kind.title} {kind.form.format(self.best_value)} at update {self.best_update:,}"

    def warning(self) -> str | None:
        if self.worse_since is None:
            return None
        now = KINDS[self.best_by].form.format(self.figures[self.best_by].value)
        return (
            f"The run is getting worse, by more than noise, since update {self.worse_since:,}: "
            f"from {self.best_in_words()} to {now} at update {self.update:,}."
        )

    def metrics(self) -> dict[str, float]:
        """For the update's line of metrics.jsonl, and so for W&B."""
        found = {"best_update": self.best_update, "getting_worse": int(self.worse_since is not None)}
        values: dict[str, float | None] = {"worse_since": self.worse_since}
        values |= {f"floor/{name}": figure.value for name, figure in self.floor.items()}
        values |= {f"recordings/{name}": figure.value for name, figure in self.recordings.items()}
        values |= {f"{name}/{group}": own[name].value for group, own in self.groups.items() for name in own}
        for name, figure in self.figures.items():
            values |= {name: figure.value, f"{name}_low": figure.low, f"{name}_high": figure.high}
        return {f"eval/{name}": value for name, value in (values | found).items() if value is not None}


@dataclass(frozen=True)
class Trend:
    """What a checkpoint remembers of the evaluations so far. It holds each clip's tally, to compare like with like."""

    figure: str
    # Stands for the clips and the models. Figures that were measured with another cannot be compared.
    yardstick: str
    best_update: int | None = None
    best_value: float = 0.0
    best: dict[str, Any] = field(default_factory=dict)
    previous: dict[str, Any] = field(default_factory=dict)
    evaluations: int = 0
    evaluations_since_best: int = 0
    worse_since: int | None = None
    # Beside an error rate: the best so far of figures that go on improving after it has settled.
    records: dict[str, float] = field(default_factory=dict)
    evaluations_since_record: int = 0

    @property
    def evaluations_without_gain(self) -> int:
        since_best = self.evaluations_since_best
        return min(since_best, self.evaluations_since_record) if self.records else since_best

    def after(self, update: int, scores: Sequence[Score]) -> Self:
        figures = metrics_of(scores) if self.figure in ERROR_RATES else {}
        watched = ("mos" if "mos" in figures else "mcd", "speaker_similarity")
        now = {name: _sign(name) * figures[name].value for name in watched if name in figures}
        gains = {name: value for name, value in now.items() if value < self.records.get(name, math.inf)}
        since = 0 if gains else self.evaluations_since_record + 1
        return dataclasses.replace(
            self._by_figure(update, scores), records=self.records | gains, evaluations_since_record=since
        )

    def _by_figure(self, update: int, scores: Sequence[Score]) -> Self:
        tallies = {str(score.place): score.tallies[self.figure] for score in scores if self.figure in score.tallies}
        value = sum(amount for amount, _ in tallies.values()) / sum(weight for _, weight in tallies.values())
        count = self.evaluations + 1
        if self.best_update is None or _sign(self.figure) * (value - self.best_value) < 0:
            return type(self)(self.figure, self.yardstick, update, value, tallies, evaluations=count)
        if self.figure in ERROR_RATES and self.best_value > _NOT_SPEECH:
            return self
        # One bad evaluation is not a trend: each of the last two must be worse, and the two together clearly so.
        is_worse = (
            self._excess([self.previous, tallies]) > _threshold(count, len(tallies))
            and min(self._excess([self.previous]), self._excess([tallies])) > 1
        )
        return dataclasses.replace(
            self,
            previous=tallies,
            evaluations=count,
            evaluations_since_best=self.evaluations_since_best + 1,
            worse_since=(self.worse_since or update) if is_worse else None,
        )

    def _excess(self, evaluations: Sequence[dict[str, Any]]) -> float:
        """By how many standard errors their mean is worse than the best, clip by clip. 0 for a trifling change."""
        places = [place for place in self.best if all(place in each for each in evaluations)]
        if (clips := len(places)) < FEWEST_CLIPS:
            return 0.0
        best, weights = np.array([self.best[place] for place in places]).T
        changes = _sign(self.figure) * (
            np.mean([[each[place][0] for place in places] for each in evaluations], axis=0) - best
        )
        change = changes.sum() / weights.sum()
        if change <= _LEAST_CHANGE * abs(self.best_value):
            return 0.0
        error = math.sqrt(np.square(changes - change * weights).sum() * clips / (clips - 1)) / weights.sum()
        return float(change / error) if error else math.inf


def _sign(figure: str) -> int:
    """Makes lower better."""
    return -1 if KINDS[figure].higher_is_better else 1


def _threshold(evaluations: int, clips: int) -> float:
    """In standard errors: a little over 3, and more with few clips, where Student's t has wider tails."""
    normal = NormalDist().inv_cdf(1 - _FALSE_FLAG_CHANCE / evaluations)
    return normal + (normal**3 + normal) / (4 * max(1, clips - 1))
