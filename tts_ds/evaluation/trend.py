"""A run's evaluations over time: which was best, and whether the run is getting worse."""

import dataclasses
import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from statistics import NormalDist
from typing import Any, Self

import numpy as np

from tts_ds.evaluation.metrics import ERROR_RATES, KINDS, ExampleClip, Metric, Score, metrics_of

FORMAT_VERSION = 1
# The best of many evaluations is partly luck, so this chance of a false flag is shared out among all so far.
_FALSE_FLAG_CHANCE = 0.002
# A run is flagged only if it is worse than its best by this fraction, on at least this many clips.
_LEAST_CHANGE = 0.02
FEWEST_CLIPS = 8
# Above this error rate a model does not speak yet, and silence scores better than its first babble.
_NOT_SPEECH = 0.8


@dataclass(frozen=True)
class Evaluation:
    """The result of one evaluation in training, which is a line of RUN/eval.jsonl."""

    update: int
    figures: dict[str, Metric]
    floor: dict[str, Metric]
    worst: tuple[ExampleClip, ...]
    best_by: str
    best_update: int
    best_value: float
    worse_since: int | None = None
    stopped_early: bool = False
    recordings: dict[str, Metric] = field(default_factory=dict)
    # The figures of each dataset and language, keyed source/NAME and language/TAG, where there are several.
    groups: dict[str, dict[str, Metric]] = field(default_factory=dict)
    # A note on how many clips had prompts, and on whether training hears their speakers.
    cloning: str = ""
    version: int = FORMAT_VERSION

    def best_in_words(self) -> str:
        """Describe the best value so far of the metric that chooses the best checkpoint, and its update."""
        kind = KINDS[self.best_by]
        return f"{kind.title} {kind.form.format(self.best_value)} at update {self.best_update:,}"

    def warning(self) -> str | None:
        """Return a warning if the run is getting worse, and otherwise None."""
        if self.worse_since is None:
            return None
        now = KINDS[self.best_by].form.format(self.figures[self.best_by].value)
        return (
            f"The run is getting worse, by more than noise, since update {self.worse_since:,}: "
            f"from {self.best_in_words()} to {now} at update {self.update:,}."
        )

    def metrics(self) -> dict[str, float]:
        """Return the evaluation's numbers under the names that they have in metrics.jsonl and in W&B."""
        found = {"best_update": self.best_update, "getting_worse": int(self.worse_since is not None)}
        values: dict[str, float | None] = {"worse_since": self.worse_since}
        values |= {f"floor/{name}": figure.value for name, figure in self.floor.items()}
        values |= {f"recordings/{name}": figure.value for name, figure in self.recordings.items()}
        values |= {f"{name}/{group}": figures[name].value for group, figures in self.groups.items() for name in figures}
        for name, figure in self.figures.items():
            values |= {name: figure.value, f"{name}_low": figure.low, f"{name}_high": figure.high}
        return {f"eval/{name}": value for name, value in (values | found).items() if value is not None}


@dataclass(frozen=True)
class Trend:
    """The summary of a run's evaluations that a checkpoint stores. It keeps each clip's result, to compare with."""

    # The name of the metric that chooses the best checkpoint.
    figure: str
    # The `EvalProtocol.digest` that the figures were measured with. Checkpoints store it under this name.
    yardstick: str
    best_update: int | None = None
    best_value: float = 0.0
    # Each clip's tally, by its index, in the best evaluation and in the latest one that was not the best.
    best: dict[str, Any] = field(default_factory=dict)
    previous: dict[str, Any] = field(default_factory=dict)
    evaluations: int = 0
    evaluations_since_best: int = 0
    worse_since: int | None = None
    # The best values so far of the figures that go on improving after an error rate has settled, such as the MOS.
    records: dict[str, float] = field(default_factory=dict)
    evaluations_since_record: int = 0

    @property
    def evaluations_without_gain(self) -> int:
        """The number of evaluations in a row that improved nothing, which eval.patience is compared with."""
        since_best = self.evaluations_since_best
        return min(since_best, self.evaluations_since_record) if self.records else since_best

    def after(self, update: int, scores: Sequence[Score]) -> Self:
        """Return the summary of a run's evaluations, such as which was best, with one more evaluation added."""
        figures = metrics_of(scores) if self.figure in ERROR_RATES else {}
        watched = ("mos" if "mos" in figures else "mcd", "speaker_similarity")
        now = {name: _sign(name) * figures[name].value for name in watched if name in figures}
        gains = {name: value for name, value in now.items() if value < self.records.get(name, math.inf)}
        since = 0 if gains else self.evaluations_since_record + 1
        return dataclasses.replace(
            self._by_figure(update, scores), records=self.records | gains, evaluations_since_record=since
        )

    def _by_figure(self, update: int, scores: Sequence[Score]) -> Self:
        """Add an evaluation to a run's summary of them, going only by the metric that picks the best checkpoint."""
        tallies = {str(score.index): score.tallies[self.figure] for score in scores if self.figure in score.tallies}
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
        """Return by how many standard errors the mean of some evaluations is worse than the best one.

        The comparison is clip by clip. The result is 0 if there are too few clips, or the change is very small.
        """
        indexes = [index for index in self.best if all(index in tallies for tallies in evaluations)]
        if (clips := len(indexes)) < FEWEST_CLIPS:
            return 0.0
        best, weights = np.array([self.best[index] for index in indexes]).T
        changes = _sign(self.figure) * (
            np.mean([[tallies[index][0] for index in indexes] for tallies in evaluations], axis=0) - best
        )
        change = changes.sum() / weights.sum()
        if change <= _LEAST_CHANGE * abs(self.best_value):
            return 0.0
        error = math.sqrt(np.square(changes - change * weights).sum() * clips / (clips - 1)) / weights.sum()
        return float(change / error) if error else math.inf


def _sign(figure: str) -> int:
    """Return the factor, 1 or -1, that makes lower values of a figure the better ones."""
    return -1 if KINDS[figure].higher_is_better else 1


def _threshold(evaluations: int, clips: int) -> float:
    """Return how many standard errors worse a run must be to be flagged.

    That is a little over 3. It grows with the number of evaluations, and with few clips, where Student's t has wider
    tails.
    """
    normal = NormalDist().inv_cdf(1 - _FALSE_FLAG_CHANCE / evaluations)
    return normal + (normal**3 + normal) / (4 * max(1, clips - 1))
