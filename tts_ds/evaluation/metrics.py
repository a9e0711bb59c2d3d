"""Turning single clips' scores into metrics with intervals. This module loads no torch, so `status` can use it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tts_ds.utils import rng
from tts_ds.utils.groups import groups_of

_RESAMPLES = 1000
# A clip's amount and its weight, such as errors and words. A figure is the ratio of their sums over the clips.
Tally = tuple[float, float]


class MetricKind(NamedTuple):
    """A metric's title and number format, and the direction in which it improves."""

    title: str
    form: str
    higher_is_better: bool = False


KINDS = {
    "wer": MetricKind("word error rate", "{:.3f}"),
    "cer": MetricKind("character error rate", "{:.3f}"),
    "mcd": MetricKind("mel-cepstral distance", "{:.2f} dB"),
    "energy_error": MetricKind("energy error", "{:.2f} dB"),
    "duration_error": MetricKind("duration error", "{:.1%}"),
    "speaker_similarity": MetricKind("speaker similarity", "{:.3f}", higher_is_better=True),
    "mos": MetricKind("predicted MOS", "{:.2f}", higher_is_better=True),
    # The loss is measured only during training, and only with eval.best_by=loss.
    "loss": MetricKind("validation loss", "{:.4f}"),
}
ERROR_RATES = ("wer", "cer")


@dataclass(frozen=True)
class Score:
    """The evaluation metrics of one waveform. A metric that could not be measured is absent from `tallies`."""

    # The clip's index in the evaluation's list.
    index: int
    # The audio's path in its corpus.
    source: str
    text: str
    tallies: dict[str, Tally] = field(default_factory=dict)
    # The transcript, if a recogniser was asked.
    heard: str | None = None
    # True if the recogniser looped, so that the clip counts as wholly wrong.
    is_runaway: bool = False
    corpus: str = ""
    language: str = ""
    # The prompt, recording and speech, by their names in takes.ROLES. Only a few clips keep them, to be listened to.
    sounds: Mapping[str, tuple[NDArray[np.float32], int]] = field(default_factory=dict, compare=False)

    def value(self, name: str) -> float | None:
        """Return one of the clip's evaluation metrics, or None if it was not measured."""
        return self.tallies[name][0] / self.tallies[name][1] if name in self.tallies else None


@dataclass(frozen=True)
class Metric:
    """A figure over many clips, with its 95% interval."""

    value: float
    # The ends of the interval, or None for a single clip.
    low: float | None
    high: float | None
    clips: int

    def in_words(self, name: str) -> str:
        """Format the value and its interval in the way that suits the named metric."""
        form = KINDS[name].form.format
        return form(self.value) + ("" if self.low is None else f" ({form(self.low)} to {form(self.high)})")


@dataclass(frozen=True)
class ExampleClip:
    """A single clip's text, transcript and figures, to show to the user."""

    source: str
    text: str
    # The transcript, which is empty without a recogniser.
    heard: str
    figures: dict[str, float | None]
    language: str = ""

    @classmethod
    def of(cls, score: Score) -> "ExampleClip":
        figures = {name: score.value(name) for name in score.tallies}
        return cls(score.source, score.text, score.heard or "", figures, score.language)


def metrics_of(scores: Sequence[Score]) -> dict[str, Metric]:
    """Return every metric that some of the scores have, by name."""
    tallies = {name: [score.tallies[name] for score in scores if name in score.tallies] for name in KINDS}
    return {name: _figure(found) for name, found in tallies.items() if found}


def metrics_by_group(scores: Sequence[Score]) -> dict[str, dict[str, Metric]]:
    """Return the metrics of each dataset and each language, where there are several."""
    groups = groups_of([(score.corpus, score.language) for score in scores])
    return {name: metrics_of([scores[index] for index in indexes]) for name, indexes in groups.items()}


def worst_of(scores: Sequence[Score], figures: Mapping[str, Metric], count: int) -> list[ExampleClip]:
    """Return the clips that are worst by the first of the metrics. Clips whose figure is zero are left out."""
    if not (name := next(iter(figures), None)):
        return []
    sign = -1 if KINDS[name].higher_is_better else 1
    faulty = [(sign * value, score) for score in scores if (value := score.value(name))]
    return [ExampleClip.of(score) for _, score in sorted(faulty, key=lambda pair: -pair[0])[:count]]


def _figure(tallies: Sequence[Tally]) -> Metric:
    """Return a metric over many clips, as summed amounts over summed weights, with a bootstrap interval.

    Whole clips are resampled, because the errors within a clip tend to come together.
    """
    (amounts, weights), clips = np.array(tallies, dtype=float).T, len(tallies)
    value = float(amounts.sum() / weights.sum())
    if clips < 2:
        return Metric(value, None, None, clips)
    keys = (rng.key_of("bootstrap", number) for number in range(_RESAMPLES))
    picks = ((rng.uniform(key, np.arange(clips)) * clips).astype(int) for key in keys)
    low, high = np.quantile([amounts[pick].sum() / weights[pick].sum() for pick in picks], [0.025, 0.975])
    return Metric(value, float(low), float(high), clips)
