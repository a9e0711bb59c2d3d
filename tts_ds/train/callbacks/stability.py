"""Detects spikes of the loss and divergence of the run.

Both are judged by the figures of the whole update, and so alike for any number of ranks or ZeRO stage.
"""

import math
import statistics
from collections import defaultdict, deque
from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass, field
from itertools import pairwise
from typing import Any

from tts_ds.train.callbacks.base import Callback, UpdateResult
from tts_ds.train.metrics.stream_losses import StreamLoss

_SPIKE_WINDOW, _FEWEST_FOR_A_SPIKE = 100, 10
# The least spread, as a fraction of the median. Large batches would otherwise make a spike of any ripple.
_LEAST_SPREAD = {"loss": 0.05, "grad_norm": 0.5}
# The least spread for a source of which fewer than ten values are known.
_LEAST_SPREAD_OF_FEW = 0.5
_NAMED_CLIPS = 3
_LEVEL_WINDOW = 25
# The loss has diverged when its median rises above its lowest by this fraction, and by so many of its usual steps.
_DIVERGED_SHARE, _DIVERGED_STEPS = 0.5, 5
# A loss is healthy up to this fraction of that rise. Beyond it, no checkpoint counts as good, and no run as recovered.
_HEALTHY_SHARE = 0.4
# The role under which the last good checkpoint is protected.
_LAST_GOOD = "last good"


class _Recent:
    """The last losses and gradient norms of the whole run, or of one corpus or language in its data mix."""

    def __init__(self, state: Mapping[str, Iterable[float]] | None = None) -> None:
        self._values = {name: deque(state[name] if state else (), _SPIKE_WINDOW) for name in _LEAST_SPREAD}

    def __len__(self) -> int:
        return len(self._values["loss"])

    def add(self, loss: float, grad_norm: float) -> None:
        self._values["loss"].append(loss)
        self._values["grad_norm"].append(grad_norm)

    def usual(self, name: str) -> tuple[float, float]:
        """Return the median of the recent losses or gradient norms, and their spread.

        The spread is the distance from the median to the 90th percentile.
        """
        values = sorted(self._values[name])
        median, high = statistics.median(values), values[int(0.9 * (len(values) - 1))]
        least = _LEAST_SPREAD[name] if len(values) >= _FEWEST_FOR_A_SPIKE else _LEAST_SPREAD_OF_FEW
        return median, max(high - median, least * abs(median))

    def state(self) -> dict[str, list[float]]:
        return {name: list(values) for name, values in self._values.items()}


class SpikeGuard(Callback):
    """Decides whether an update's loss or gradient norm is a spike, which the trainer then skips.

    The loss and the gradient norm are each compared with their last 100 values, once there are ten. An update is a
    spike if either is more than `train.spike_threshold` spreads above the median. Only the first optimizer's values,
    such as a generator's, are judged.

    With several sources, each has its own values, so that a rare source is no spike. The loss is compared with the
    medians and spreads of the update's sources, weighted by their audio in it.

    Skipped updates stay among the values, so a lasting change is trained on after about ten of them. The values are
    dropped in each new phase, and with new data or model keys.
    """

    def __init__(self, threshold: float) -> None:
        self._threshold = threshold
        self._whole = _Recent()
        # A stream's own losses, and the norms of the updates that it had a part in.
        self._by_stream: defaultdict[str, _Recent] = defaultdict(_Recent)

    def on_phase_start(self) -> None:
        if self.trainer.is_loss_new:
            self._whole = _Recent()
            self._by_stream.clear()

    def is_spike(self, streams: Mapping[str, StreamLoss], loss: float, grad_norm: float) -> bool:
        """Return whether this loss or gradient norm is far above what is usual.

        `streams` has the update's share and loss for each corpus or language, and is empty with one corpus.
        """
        if not self._threshold or len(self._whole) < _FEWEST_FOR_A_SPIKE:
            return False
        if self._is_far_above(loss, *self._usual_loss(streams)):
            return True
        # A gradient cannot be split by source, so its norm must be far above what each of them has brought before.
        windows = [self._by_stream[name] for name in streams] or [self._whole]
        return all(len(recent) and self._is_far_above(grad_norm, *recent.usual("grad_norm")) for recent in windows)

    def on_update_end(self, result: UpdateResult) -> None:
        line = result.metrics
        if clips := line.get("spike_clips"):
            self.trainer.world.warn(
                f"update {self.trainer.update} was skipped on all ranks: a spike, with loss {line['loss']:.3g} "
                f"(usually {self._usual_loss(result.streams)[0]:.3g}) and grad_norm {line['grad_norm']:.3g} "
                f"(usually {self._whole.usual('grad_norm')[0]:.3g}). "
                f"The loss is highest on {', '.join(clips[:_NAMED_CLIPS])}; {self.trainer.run.metrics} lists its clips."
            )
        if line["grad_norm"] is not None and math.isfinite(line["loss"]):
            self._whole.add(line["loss"], line["grad_norm"])
            for name, stream in result.streams.items():
                self._by_stream[name].add(stream.losses["loss"], line["grad_norm"])

    def state_dict(self) -> dict[str, Any]:
        return {**self._whole.state(), "streams": {name: recent.state() for name, recent in self._by_stream.items()}}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._whole = _Recent(state)
        # Format 2 has no values by stream. They are then gathered anew.
        for name, saved in state.get("streams", {}).items():
            self._by_stream[name] = _Recent(saved)

    def _usual_loss(self, streams: Mapping[str, StreamLoss]) -> tuple[float, float]:
        """Return the usual median and spread of the loss, for an update with this mix of corpora or languages."""
        if not streams:
            return self._whole.usual("loss")
        level = spread = 0.0
        for name, stream in streams.items():
            if len(recent := self._by_stream[name]):
                median, stream_spread = recent.usual("loss")
            else:
                # Nothing is known of it yet, so its first loss is taken for usual.
                median, stream_spread = stream.losses["loss"], _LEAST_SPREAD["loss"] * abs(stream.losses["loss"])
            level += stream.weight * median
            spread += stream.weight * stream_spread
        return level, spread

    def _is_far_above(self, value: float, median: float, spread: float) -> bool:
        return value - median > self._threshold * spread > 0


@dataclass
class LossLevel:
    """The running median of a loss, compared with the lowest that the median has been."""

    recent: list[float] = field(default_factory=list)
    lowest: float | None = None
    # How far above its lowest the median must be for the run to have diverged.
    margin: float = 0.0
    has_diverged: bool = False

    def add(self, loss: float) -> bool:
        """Take in an update's loss, and return whether the weights that gave it are healthy."""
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
    """Warns when the run diverges, and protects its last good checkpoint from being pruned.

    A checkpoint counts as good once a later update has had a healthy loss.
    """

    def __init__(self) -> None:
        self.level = LossLevel()
        self._since: int | None = None
        self._last_good = 0

    def on_phase_start(self) -> None:
        self.trainer.protect(self._last_good, role=_LAST_GOOD)
        # Weights that have diverged must not pass for the start of something new.
        if self.trainer.is_loss_new and not self._since:
            self.level = LossLevel()

    def on_update_end(self, result: UpdateResult) -> None:
        trainer, line = self.trainer, result.metrics
        if math.isfinite(line["loss"]) and self.level.add(line["loss"]) and not line.get("skipped"):
            self._last_good = trainer.checkpointer.saved_update
            trainer.protect(self._last_good, role=_LAST_GOOD)
        before = self._since
        self._since = (before or trainer.update) if self.level.has_diverged or trainer.is_non_finite else None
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
