"""Computes the learning rate and the EMA's decay of each update. `done` is 1 at the first update of a phase."""

import math
from dataclasses import dataclass, replace
from typing import Self

from tts_ds.config.schema import OptimizerConfig
from tts_ds.runs.checkpoint import Checkpoint

_DECAY_SHARE = 0.2
# So that rounding never holds back a rate that is on its schedule.
_SLACK = 1 + 1e-9


def learning_rate(optimizer: OptimizerConfig, done: int, length: int) -> float:
    """Return the scheduled learning rate for update number `done` of a phase that has `length` updates."""
    if done <= optimizer.warmup_updates:
        return optimizer.learning_rate * done / optimizer.warmup_updates
    decay = decay_updates(optimizer, length)
    # The last update stops one step short of the end, so that it still learns.
    progress = max(0, done - (length - decay) - 1) / decay if decay else 0
    left = (1 + math.cos(math.pi * progress)) / 2 if optimizer.schedule == "cosine" else 1 - progress
    return optimizer.learning_rate * (optimizer.final_share + (1 - optimizer.final_share) * left)


def decay_updates(optimizer: OptimizerConfig, length: int) -> int:
    """Return the number of updates at the end of a phase over which the learning rate decays."""
    after_warmup = max(0, length - optimizer.warmup_updates)
    if optimizer.schedule == "wsd":
        return min(after_warmup, optimizer.decay_updates or round(_DECAY_SHARE * length))
    return 0 if optimizer.schedule == "constant" else after_warmup


@dataclass(frozen=True)
class Rate:
    """The learning rate of one update.

    It is the schedule's, unless a resume has changed the schedule. It then ramps to the new one at the warm-up's slope.
    """

    value: float = 0.0
    # The highest peak rate since the value was last on schedule. The slope of a ramp is that of a warm-up to this.
    peak: float = 0.0

    @classmethod
    def of(cls, checkpoint: Checkpoint) -> Self:
        """Return the learning rate of the update at which a checkpoint was saved."""
        state, recipe = checkpoint.state, checkpoint.recipe
        if state["rate"]:
            return cls(**state["rate"])
        # In format 1 it was always on schedule.
        starts = [1, *state["phase_starts"].values(), recipe.train.updates + 1]
        first = max(start for start in starts if start <= checkpoint.update)
        length = min(start for start in starts if start > checkpoint.update) - first
        value = learning_rate(recipe.optimizer, checkpoint.update - first + 1, length)
        return cls(value, recipe.optimizer.learning_rate)

    def next(self, optimizer: OptimizerConfig, done: int, length: int) -> Self:
        """Return the rate of the following update: the scheduled one, or one step of the ramp towards it."""
        wanted, peak = learning_rate(optimizer, done, length), max(self.peak, optimizer.learning_rate)
        rise = peak / optimizer.warmup_updates if optimizer.warmup_updates else math.inf
        # A decay that was asked to be shorter than the warm-up keeps its own pace.
        fall = max(rise, learning_rate(optimizer, done - 1, length) - wanted) if done > 1 else rise
        if -fall * _SLACK <= wanted - self.value <= rise * _SLACK:
            return replace(self, value=wanted, peak=optimizer.learning_rate)
        return replace(self, value=self.value + (rise if wanted > self.value else -fall), peak=peak)


def outlook(optimizer: OptimizerConfig, rate: Rate, update: int, phase: range) -> str:
    """Describe in words how the learning rate will go on from this update to the end of its phase."""
    before, length, words = phase.start - 1, len(phase), [f"{rate.value:.3g} at update {update:,}"]
    for done in range(update - before + 1, length + 1):
        rate = rate.next(optimizer, done, length)
        if is_on_schedule := rate.value == learning_rate(optimizer, done, length):
            break
    if done > update - before + 1 or not is_on_schedule:
        pace = "by a warm-up step an update (optimizer.warmup_updates)"
        words.append(f"moves {pace} to {rate.value:.3g} at update {before + done:,}")
    if not is_on_schedule:
        words.append("does not reach its new schedule before the end")
    elif decay := decay_updates(optimizer, length):
        first, last = before + length - decay + 1, learning_rate(optimizer, length, length)
        words.append(f"follows {optimizer.schedule}, which decays from update {first:,} to {last:.3g} at {phase[-1]:,}")
    else:
        words.append(f"stays at {optimizer.learning_rate:.3g} after any warm-up")
    return "; ".join(words)


def lr_sum(optimizer: OptimizerConfig, done: int, length: int) -> float:
    """Estimate the sum of the learning rates of a phase's first `done` updates, from about a thousand of them."""
    sampled = range(1, done + 1, max(1, done // 1000))
    return sum(learning_rate(optimizer, update, length) for update in sampled) * done / len(sampled)


def ema_decay(limit: float, done: int) -> float:
    """Return the EMA's decay for an update. It starts low, so that the random initial weights are soon forgotten."""
    return min(limit, done / (done + 9))
