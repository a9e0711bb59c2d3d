"""One update: the passes over a rank's micro-batches, then a step of each optimizer."""

import math
from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

from tts_ds import rng
from tts_ds.batch import Batch
from tts_ds.contract import Output, Step
from tts_ds.data.loader import Share
from tts_ds.train import schedule
from tts_ds.train.learner import Learner


@dataclass(frozen=True)
class _Pass:
    batch: Batch
    step: Step
    weight: float  # 0 for a pass that only keeps this rank in step with the others


@dataclass
class _Tally:
    """This rank's results. They stay on the device until the update ends."""

    unit_totals: Mapping[str, float]
    # "loss" for the first part, "PART_loss" for the others, and "loss/TERM" before its weight.
    losses: dict[str, Tensor] = field(default_factory=dict)
    sums: dict[str, Tensor] = field(default_factory=dict)
    clip_losses: list[tuple[Batch, Tensor]] = field(default_factory=list)
    handover: dict[str, Tensor] = field(default_factory=dict)

    def add(self, name: str, output: Output, current: _Pass) -> Tensor:
        """Record a part's output, and return its share of the update's loss."""
        terms = {term: loss.per_clip / (self.unit_totals[loss.unit] or 1) for term, loss in output.losses.items()}
        per_clip = torch.stack([output.losses[term].weight * values for term, values in terms.items()]).sum(dim=0)
        for key, values in {name: per_clip, **{f"loss/{term}": values for term, values in terms.items()}}.items():
            self.losses[key] = self.losses.get(key, 0) + values.detach().sum().double() * current.weight
        for key, value in output.sums.items():
            self.sums[key] = self.sums.get(key, 0) + value.detach().double() * current.weight
        self.clip_losses.append((current.batch, per_clip.detach()))
        self.handover |= {key: tensor.detach() for key, tensor in output.handover.items()}
        return per_clip.sum() * current.weight


@dataclass(frozen=True)
class Update:
    """A share on the device, and what the ranks have told each other about theirs."""

    share: Share
    passes: list[_Pass]
    # Each unit's count in the whole update. Dividing by it makes the gradient independent of the layout.
    unit_totals: dict[str, float]
    # The sums over ranks of the counts given to `begin_update`.
    news: dict[str, int]


def begin_update(learner: Learner, share: Share, news: Mapping[str, int]) -> Update:
    job = learner.job
    batches = [(job.batch(clips or [job.stand_in_clip()]), float(bool(clips))) for clips in share.micro_batches]
    passes = [_Pass(batch, learner.step(batch, share.update), weight) for batch, weight in batches]
    counts = [(learner.model.units(current.batch, current.step), current.weight) for current in passes]
    names = sorted(counts[0][0])
    own_units = [sum(units[name] * weight for units, weight in counts) for name in names]
    totals = job.world.totals([*own_units, *news.values()])
    return Update(
        share,
        passes,
        dict(zip(names, totals, strict=False)),
        dict(zip(news, map(int, totals[len(names) :]), strict=True)),
    )


def run_update(learner: Learner, update: Update) -> dict[str, Any]:
    """Train, and return the update's line of metrics, which is the same on every rank."""
    job, world, share, passes = learner.job, learner.job.world, update.share, update.passes
    # Only dropout draws from the global generator. Seeded here, it too is the same after a resume.
    torch.manual_seed(rng.key_of(job.recipe.train.seed, share.update, world.rank))
    tally = _Tally(update.unit_totals)
    for current in passes:
        tally.handover.clear()
        for part in learner.phase.parts:
            _accumulate(learner, part, current, tally)

    done = share.update - learner.updates.start + 1
    learning_rate = schedule.learning_rate(job.recipe.optimizer, done, len(learner.updates))
    norms = {
        _prefix(learner, part) + "grad_norm": engine.step(learning_rate) for part, engine in learner.engines.items()
    }
    losses = dict(zip(tally.losses, world.sum_(torch.stack(list(tally.losses.values()))).tolist(), strict=True))
    line: dict[str, Any] = {"update": share.update, **losses, **norms, "learning_rate": learning_rate}
    if None in norms.values():
        line |= {"skipped": True, "non_finite_clips": _non_finite_clips(learner, tally, losses)}
    else:
        learner.state.update_ema(schedule.ema_decay(job.recipe.train.ema_decay, done))
        with torch.no_grad():
            learner.model.advance({name: world.sum_(total).float() for name, total in tally.sums.items()})
    for part, engine in learner.engines.items():
        if engine.loss_scale is not None:
            line[_prefix(learner, part) + "loss_scale"] = engine.loss_scale
    layout = {"phase": learner.phase.name, "ranks": world.size, "zero_stage": job.deepspeed.stage}
    return line | layout | {"clips": share.clips, "audio_seconds": share.seconds, "micro_batches": len(passes)}


def _prefix(learner: Learner, part: str) -> str:
    return "" if part == learner.phase.parts[0] else f"{part}_"


def _accumulate(learner: Learner, part: str, current: _Pass, tally: _Tally) -> None:
    def compute_loss() -> Tensor:
        output = learner.model.losses(part, current.batch, current.step, dict(tally.handover))
        loss = tally.add(_prefix(learner, part) + "loss", output, current)
        # The sum over ranks is wanted, not their mean. The second term spoils the gradient of an infinite
        # loss, which can be finite, so that every rank skips the step.
        return loss * (learner.job.world.size + 0 * loss.detach())

    with ExitStack() as others:
        for name, engine in learner.engines.items():
            if name != part:
                others.enter_context(engine.frozen())
        learner.engines[part].accumulate(compute_loss)


def _non_finite_clips(learner: Learner, tally: _Tally, losses: Mapping[str, float]) -> list[str]:
    if all(math.isfinite(loss) for loss in losses.values()):
        return []
    own = [
        clip.source
        for batch, per_clip in tally.clip_losses
        for clip, finite in zip(batch.clips, per_clip.isfinite().tolist(), strict=True)
        if clip.source and not finite
    ]
    return sorted({source for sources in learner.job.world.gather(own) for source in sources})
