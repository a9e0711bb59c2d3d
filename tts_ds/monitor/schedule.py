"""When the monitor measures a model, and how long it waits to declare a failure. Only updates that use text count."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from tts_ds.errors import MonitorError

_EARLY_PROBES = (50, 100, 150, 200, 300, 400, 500, 600, 800)
# From update 1,000 on, probes come at these multiples of each power of ten.
_LATER_TENTHS = (1, 1.25, 1.5, 2, 2.5, 3, 4, 5, 6, 8)
_LONGEST_PAUSE = 10_000
_LEAST_PATIENCE = 300
_MOST_DATA_PATIENCE = 600
# Samples may take this share of a job's time, and these seconds more, which is all that a small model ever needs.
_SAMPLE_SHARE = 0.01
_FREE_SAMPLE_SECONDS = 20


def is_due(done: int) -> bool:
    """Return whether the monitor's next measurement of the model is due after this many updates."""
    if done < 1000:
        return done in _EARLY_PROBES
    decade = 10 ** (len(str(done)) - 1)
    return done % _LONGEST_PAUSE == 0 or any(done == decade * tenth for tenth in _LATER_TENTHS)


def default_patience(warmup_updates: int) -> int:
    """Return the updates to wait before declaring a failure: one and a half warm-ups, and at least 300."""
    return max(_LEAST_PATIENCE, warmup_updates * 3 // 2)


@dataclass
class SampleBudget:
    """The time that a job has spent on spoken samples, which is kept to a small share of all its time."""

    started: float
    spent: float = 0.0

    def has_room(self, now: float) -> bool:
        """Return whether the time spent on speech samples so far leaves room to make more now."""
        return self.spent <= _FREE_SAMPLE_SECONDS + _SAMPLE_SHARE * (now - self.started)


@dataclass(frozen=True)
class TrainingProgress:
    """A run's position in its schedule of updates and learning rates."""

    update: int
    done: int  # updates that have used text
    planned: int  # all such updates in the run
    warmup_updates: int
    patience: int
    peak_learning_rate: float
    # The learning rate summed over the updates so far, and over all of them.
    # Adam moves a weight by about that much at most.
    lr_sum_so_far: float
    lr_sum_planned: float
    # The update after which a stuck model was given help with its text.
    aided_after: int = 0
    # True if the user set the patience.
    is_patience_chosen: bool = False

    @property
    def data_patience(self) -> int:
        """The updates that the monitor waits before it blames the transcripts.

        This need not cover the model's warm-up.
        """
        return self.patience if self.is_patience_chosen else min(self.patience, _MOST_DATA_PATIENCE)

    def aligner_updates(self, needed: int) -> float:
        """Return how many updates the monitor's own aligner should have had by now, given the fewest that it needs.

        It keeps pace with the run, or goes ahead so as to be ready one measurement before the monitor may blame the
        data.
        """
        trial = needed * min(4, max(1, self.patience / _LEAST_PATIENCE))
        return self.done * max(1, trial / min(self.data_patience, _MOST_DATA_PATIENCE - 100))


class LoopSchedule:
    """The schedule of a user's own training loop, as far as its steps and learning rates show it."""

    def __init__(self, warmup_steps: int, total_steps: int | None, patience: int | None) -> None:
        if warmup_steps < 0 or any(setting is not None and setting < 1 for setting in (total_steps, patience)):
            raise MonitorError("warmup_steps must be 0 or more, and total_steps and patience 1 or more.")
        self._warmup, self._total, self._patience = warmup_steps, total_steps, patience
        self._step, self._peak, self._lr_sum, self._has_rates = 0, 0.0, 0.0, False

    def advance(self, step: int, lr: float | None) -> bool:
        """Record the loop's step and learning rate, and return whether the monitor is due to measure the model."""
        passed, self._step = range(self._step + 1, step + 1), step
        if lr is not None:
            # During the warm-up, the peak is estimated by assuming that the rate rises linearly.
            self._peak = max(self._peak, lr * max(1, self._warmup / max(1, step)))
            self._lr_sum, self._has_rates = self._lr_sum + lr * len(passed), True
        return (self._total or 0) in passed or any(map(is_due, passed))

    def progress(self) -> TrainingProgress:
        """Return the progress of a user's training loop. A learning rate that was never given counts as warmed up."""
        step = self._step
        peak, so_far = (self._peak, self._lr_sum) if self._has_rates else (math.inf, math.inf)
        at_most = so_far + self._peak * max(0, self._total - step) if self._total else math.inf
        patience = self._patience or default_patience(self._warmup)
        return TrainingProgress(
            update=step,
            done=step,
            planned=self._total or step + 1,
            warmup_updates=self._warmup,
            patience=patience,
            peak_learning_rate=peak,
            lr_sum_so_far=so_far,
            lr_sum_planned=at_most,
            is_patience_chosen=bool(self._patience),
        )

    def state_dict(self) -> dict[str, Any]:
        return {"step": self._step, "peak": self._peak, "lr_sum": self._lr_sum, "has_rates": self._has_rates}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self._step, self._peak, self._lr_sum, self._has_rates = (state[key] for key in self.state_dict())
