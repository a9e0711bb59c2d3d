"""From the scores of single clips to figures with intervals. It loads no torch, so that `status` can use it."""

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


class Kind(NamedTuple):
    title: str
    form: str
    higher_is_better: bool = False


KINDS = {
    "wer": Kind("word error rate", "{:.3f}"),
    "cer": Kind("character error rate", "{:.3f}"),
    "mcd": Kind("mel-cepstral distance", "{:.2f} dB"),
    "energy_error": Kind("energy error", "{:.2f} dB"),
    "duration_error": Kind("duration error", "{:.1%}"),
    "speaker_similarity": Kind("speaker similarity", "{:.3f}", higher_is_better=True),
    "mos": Kind("predicted MOS", "{:.2f}", higher_is_better=True),
    # Only during training, and only where it is the chosen figure.
    "loss": Kind("validation loss", "{:.4f}"),
}
ERROR_RATES = ("wer", "cer")


@dataclass(frozen=True)
class Score:
    """Of one waveform. A figure that it does not have is absent from `tallies`."""

    place: int
    source: str
    text: str
    tallies: dict[str, Tally] = field(default_factory=dict)
    heard: str | None = None
    # The recogniser went on and on, so the clip counts as wholly wrong.
    is_runaway: bool = False
    corpus: str = ""
    language: str = ""
    # Samples and their rate, by role, of the few that are kept to listen to.
    sounds: Mapping[str, tuple[NDArray[np.float32], int]] = field(default_factory=dict, compare=False)

    def value(self, name: str) -> float | None:
        return self.tallies[name][0] / self.tallies[name][1] if name in self.tallies else None


@dataclass(frozen=True)
class Metric:
    value: float
    # The ends of its 95% interval. One clip gives none.
    low: float | None
    high: float | None
    clips: int

    def in_words(self, name: str) -> str:
        form = KINDS[name].form.format
        return form(self.value) + ("" if self.low is None else f" ({form(self.low)} to {form(self.high)})")


@dataclass(frozen=True)
class Example:
    source: str
    text: str
    # Empty without a recogniser.
    heard: str
    figures: dict[str, float | None]
    language: str = ""

    @classmethod
    def of(cls, score: Score) -> "Example":
        figures = {name: score.value(name) for name in score.tallies}
        return cls(score.source, score.text, score.heard or "", figures, score.language)


def metrics_of(scores: Sequence[Score]) -> dict[str, Metric]:
    tallies = {name: [score.tallies[name] for score in scores if name in score.tallies] for name in KINDS}
    return {name: _figure(found) for name, found in tallies.items() if found}


def metrics_by_group(scores: Sequence[Score]) -> dict[str, dict[str, Metric]]:
    groups = groups_of([(score.corpus, score.language) for score in scores])
    return {name: metrics_of([scores[place] for place in places]) for name, places in groups.items()}


def worst_of(scores: Sequence[Score], figures: Mapping[str, Metric], count: int) -> list[Example]:
    """By the first figure that there is. Clips without a fault are left out."""
    if not (name := next(iter(figures), None)):
        return []
    sign = -1 if KINDS[name].higher_is_better else 1
    faulty = [(sign * value, score) for score in scores if (value := score.value(name))]
    return [Example.of(score) for _, score in sorted(faulty, key=lambda pair: -pair[0])[:count]]


def _figure(tallies: Sequence[Tally]) -> Metric:
    """Whole clips are resampled, because the errors within one come together."""
    (amounts, weights), clips = np.array(tallies, dtype=float).T, len(tallies)
    value = float(amounts.sum() / weights.sum())
    if clips < 2:
        return Metric(value, None, None, clips)
    keys = (rng.key_of("bootstrap", number) for number in range(_RESAMPLES))
    picks = ((rng.uniform(key, np.arange(clips)) * clips).astype(int) for key in keys)
    low, high = np.quantile([amounts[pick].sum() / weights[pick].sum() for pick in picks], [0.025, 0.975])
    return Metric(value, float(low), float(high), clips)
