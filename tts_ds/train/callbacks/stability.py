"""Spikes and divergence. Both are judged by the whole update's loss and norm, and so alike on every layout."""

import math
import statistics
from collections import deque
from dataclasses import asdict, dataclass, field
from itertools import pairwise
from typing import Any

from tts_ds.train.callbacks.base import Callback, UpdateResult

_SPIKE_WINDOW, _FEWEST_FOR_A_SPIKE = 100, 10
# The least spread, as a fraction of the median. Large batches would otherwise make a spike of any ripple.
_LEAST_SPREAD = {"loss": 0.05, "grad_norm": 0.5}
_NAMED_CLIPS = 3
_LEVEL_WINDOW = 25
# The loss has diverged when its median rises above its lowest by this fraction, and by so many of its usual steps.
_DIVERGED_SHARE, _DIVERGED_STEPS = 0.5, 5
# Of that rise. Beyond it, no checkpoint is taken for good, and a run has not recovered.
_HEALTHY_SHARE = 0.4


class SpikeGuard(Callback):
    """Skipped updates stay in the window, so a lasting change is trained on after about ten of them."""

    def __init__(self, threshold: float) -> None:
        self._threshold = threshold
        self._recent = {name: deque[float](maxlen=_SPIKE_WINDOW) for name in _LEAST_SPREAD}

    def on_start(self) -> None:
        self.trainer.is_spike = self.is_spike

    def on_phase_start(self) -> None:
        for values in self._recent.values() if self.trainer.is_loss_new else ():
            values.clear()

    def is_spike(self, loss: float, grad_norm: float) -> bool:
        return self._is_far_above("loss", loss) or self._is_far_above("grad_norm", grad_norm)

    def on_update_end(self, result: UpdateResult) -> None:
        line = result.metrics
        if clips := line.get("spike_clips"):
            found = [
                f"{name} {line[name]:.3g} (usually {statistics.median(self._recent[name]):.3g})"
                for name in self._recent
            ]
            self.trainer.world.warn(
                f"update {self.trainer.update} was skipped on all ranks: a spike, with {' and '.join(found)}. "
                f"The loss is highest on {', '.join(clips[:_NAMED_CLIPS])}; {self.trainer.run.metrics} lists its clips."
            )
        if line["grad_norm"] is not None and math.isfinite(line["loss"]):
            for name, values in self._recent.items():
                values.append(line[name])

    def state_dict(self) -> dict[str, list[float]]:
        return {name: list(values) for name, values in self._recent.items()}

    def load_state_dict(self, state: dict[str, list[float]]) -> None:
        for name, values in self._recent.items():
            values.extend(state[name])

    def _is_far_above(self, name: str, value: float) -> bool:
        values = sorted(self._recent[name])
        if not self._threshold or len(values) < _FEWEST_FOR_A_SPIKE:
            return False
        median, high = statistics.median(values), values[int(0.9 * (len(values) - 1))]
        spread = max(high - median, _LEAST_SPREAD[name] * abs(median))
        return value - median > self._threshold * spread > 0


@dataclass
class LossLevel:
    """The running median of a loss, against the lowest that it has been."""

    recent: list[float] = field(default_factory=list)
    lowest: float | None = None
    # How far above the lowest it must be to have diverged.
    margin: float = 0.0
    has_diverged: bool = False

    def add(self, loss: float) -> bool:
        """Whether the weights that gave this loss are healthy."""
        self.recent = recent = [*self.recent, loss][-_LEVEL_WINDOW:]
        level, is_full = statistics.median(recent), len(recent) == _LEVEL_WINDOW
        if self.lowest is None or level < self.lowest:
            step = statistics.median([abs(after - before) for before, after in pairwise(recent)] or [0])
            share = _DIVERGED_SHARE if is_full else 2 * _DIVERGED_SHARE
            self.lowest, self.margin = level, max(share * abs(level), _DIVERGED_STEPS * step)
        healthy = self.lowest + _HEALTHY_SHARE * self.margin
        is_high = level > self.lowest + self.margin and len(recent) > _LEVEL_WINDOW // 2
        self.has_diverged = is_high or (self.has_diverged and level > healthy)
        return max(level, loss) <= healthy


class DivergenceWatch(Callback):
    """A checkpoint is good once a later update has had a healthy loss. The last good one is never deleted."""

    def __init__(self) -> None:
        self.level = LossLevel()
        self._since: int | None = None
        self._last_good = 0

    def on_phase_start(self) -> None:
        self.trainer.last_good_update = self._last_good
        # Weights that have diverged must not pass for the start of something new.
        if self.trainer.is_loss_new and not self._since:
            self.level = LossLevel()

    def on_update_end(self, result: UpdateResult) -> None:
        trainer, line = self.trainer, result.metrics
        if math.isfinite(line["loss"]) and self.level.add(line["loss"]) and not line.get("skipped"):
            trainer.last_good_update = self._last_good = trainer.saved_update
        before = self._since
        self._since = (before or trainer.update) if self.level.has_diverged or trainer.is_diverging else None
        if self._since:
            line |= {"diverged_since": self._since, "last_good_update": self._last_good or None}
        if self.level.has_diverged and not before:
            kept = f" Its last good checkpoint, of update {self._last_good}, is kept." if self._last_good else ""
            trainer.world.warn(
                f"update {trainer.update}: the run has diverged. Its loss is about "
                f"{statistics.median(self.level.recent):.3g}, and was {self.level.lowest:.3g}.{kept} "
                f"`tts-ds status {trainer.run.path}` says how to go on."
            )
        elif before and not self._since:
            trainer.world.info(f"update {trainer.update}: the loss is back where it was before the run diverged.")

    def state_dict(self) -> dict[str, Any]:
        return {"level": asdict(self.level), "since": self._since, "last_good": self._last_good}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.level, self._since, self._last_good = LossLevel(**state["level"]), state["since"], state["last_good"]
