"""Makes one update on one rank: forward and backward over its micro-batches, then a step of each optimizer."""

import math
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, nullcontext
from functools import partial
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.profiler import record_function

from tts_ds.batch import Batch
from tts_ds.contract import Output, Step
from tts_ds.data.loading.local_batch import LocalBatch
from tts_ds.data.sampling.balance import micro_batch_order
from tts_ds.train import schedule
from tts_ds.train.metrics.meter import Meter
from tts_ds.train.metrics.stream_losses import StreamSums
from tts_ds.train.passes import run_parts
from tts_ds.train.train_module import TrainModule
from tts_ds.transfer import to_device
from tts_ds.utils import rng


class MicroBatch(NamedTuple):
    """The clips of one forward and backward pass, on the device, with their random draws."""

    batch: Batch
    step: Step
    weight: float  # 0 for a dummy, which only keeps this rank in step with the others


class TrainStep:
    """The work of one rank in an update. The result does not depend on the number of ranks or of micro-batches."""

    def __init__(
        self, module: TrainModule, batch: LocalBatch, waited_seconds: float = 0.0, streams: Sequence[str] = ()
    ) -> None:
        """Start moving the clips to the device, and count the units by which each loss is divided.

        `waited_seconds` is how long the loader took to deliver the batch.
        """
        self._module, self._batch, self._world = module, batch, module.world
        self._meter = Meter(module.world, module.zero_stage, waited_seconds)
        samples = [np.array([clip.samples for clip in clips], np.int64) for clips in batch.micro_batches]
        order = micro_batch_order([lengths * 1000 // module.model.setup.mel.sample_rate for lengths in samples])
        with record_function("data"), self._meter.local_work():
            self.micro_batches = [self._micro_batch(index) for index in order]
        counts = [(module.model.units(micro.batch, micro.step), micro.weight) for micro in self.micro_batches]
        names = sorted(counts[0][0])
        local_units = [sum(units[name] * weight for units, weight in counts) for name in names]
        totals = self._world.sum_(to_device(torch.tensor(local_units, dtype=torch.float64), self._world.device))
        # Each unit's count in the whole update. Dividing by it makes the gradient independent of the ranks.
        self._unit_totals = dict(zip(names, totals.where(totals != 0, 1), strict=True))
        # This rank's results stay on the device until the update ends. The losses are "loss" for the first part,
        # "PART_loss" for the others, and "loss/TERM" before its weight.
        self._local_losses: dict[str, Tensor] = {}
        self._sums: dict[str, Tensor] = {}
        self._stream_sums = StreamSums(streams)
        self._clip_losses: list[tuple[Batch, Tensor]] = []

    def run(self) -> dict[str, Any]:
        """Make the whole update, and return its metrics."""
        self.forward_backward()
        return self.optimize()

    def forward_backward(self, local_flags: Callable[[], Mapping[str, int]] = dict) -> dict[str, int]:
        """Accumulate the gradients of all micro-batches, without changing any weight.

        `local_flags` is called after the last pass. Its counts are summed over the ranks along with the losses, and
        returned.
        """
        module, settings = self._module, self._module.recipe.train
        # Only dropout draws from the global generator. Seeded here, it too is the same after a resume.
        torch.manual_seed(rng.key_of(settings.seed, self._batch.update, self._world.rank))
        for current in self.micro_batches:
            for part, forward in run_parts(module.model, current.batch, current.step):
                self._accumulate(part, forward, current)
            self._meter.count(module.model, *current)
        with record_function("metrics"):
            flags = self._reduce({**local_flags(), "damaged clips": len(self._batch.damaged)})
        # With no clip there is no gradient, but the moments and the decay would still move the weights.
        self._is_empty = flags["damaged clips"] == self._batch.clips
        return flags

    def optimize(self, is_spike: Callable[[float, float], bool] = lambda loss, norm: False) -> dict[str, Any]:
        """Step the optimizers and the EMA, and return the update's metrics, which are the same on every rank.

        `is_spike` is given the first optimizer's loss and gradient norm. If it returns true, no optimizer steps.
        """
        module, batch, recipe = self._module, self._batch, self._module.recipe
        done = batch.update - module.updates.start + 1
        module.rate = module.rate.next(recipe.optimizer, done, len(module.updates))
        rate, spikes = module.rate.value * module.phase.learning_rate_factor, list[bool]()

        def veto(part: str, norm: float) -> bool:
            if part == module.phase.parts[0]:
                spikes.append(is_spike(self._losses["loss"], norm))
            return any(spikes)

        with record_function("optimizer"):
            norms = {
                self._prefix(part) + "grad_norm": engine.skip()
                if self._is_empty
                else engine.step(rate, partial(veto, part))
                for part, engine in module.engines.items()
            }
        line: dict[str, Any] = {"update": batch.update, **self._losses, **norms, "learning_rate": rate}
        if self._is_empty:
            line |= dict.fromkeys(self._losses, math.nan) | {"skipped": True}
        elif None in norms.values():
            line |= {"skipped": True, "non_finite_clips": self._non_finite_clips()}
        elif any(spikes):
            line |= {"skipped": True, "spike_clips": self._clips_by_loss()}
        else:
            with record_function("EMA"):
                module.state.update_ema(schedule.ema_decay(recipe.train.ema_decay, done))
            with torch.no_grad():
                module.model.advance(self._sums)
                line |= {name: float(value) for name, value in module.model.metrics(self._sums).items()}
        for part, engine in module.engines.items():
            if engine.loss_scale is not None:
                line[self._prefix(part) + "loss_scale"] = engine.loss_scale
        if module.graphs:
            module.graphs.end_update()
        topology = {"phase": module.phase.name, "ranks": self._world.size, "zero_stage": module.zero_stage}
        size = {"clips": batch.clips, "audio_seconds": batch.seconds, "micro_batches": len(self.micro_batches)}
        return line | topology | size | self._meter.metrics(self._meter_totals)

    def _micro_batch(self, index: int) -> MicroBatch:
        module, clips = self._module, self._batch.micro_batches[index]
        batch = module.collate(clips or [module.dummy_clip], padded=self._batch.waveforms.get(index))
        return MicroBatch(batch, module.step(batch, self._batch.update), float(bool(clips)))

    def _accumulate(self, part: str, forward: Callable[[], Output], current: MicroBatch) -> None:
        """Run one optimizer's losses forward and backward on a micro-batch, with the others' modules frozen."""

        def compute_loss() -> Tensor:
            graphs = self._module.graphs
            with (
                record_function("forward"),
                self._meter.local_work(),
                graphs.forward_pass() if graphs else nullcontext(),
            ):
                loss = self._record(self._prefix(part) + "loss", forward(), current)
            # The profiler counts all that the engine does from here on as the backward pass.
            until_done.enter_context(record_function("backward"))
            # The sum over ranks is wanted, not their mean. The second term spoils the gradient of an infinite
            # loss, which can be finite, so that every rank skips the step.
            return loss * (self._world.size + 0 * loss.detach())

        with ExitStack() as until_done:
            for name, engine in self._module.engines.items():
                if name != part:
                    until_done.enter_context(engine.frozen())
            self._module.engines[part].accumulate(compute_loss, is_last=current is self.micro_batches[-1])

    def _record(self, name: str, output: Output, current: MicroBatch) -> Tensor:
        """Add a pass's losses to this rank's sums, and return the micro-batch's share of the update's loss."""
        terms = {term: loss.per_clip / self._unit_totals[loss.unit] for term, loss in output.losses.items()}
        per_clip = torch.stack([output.losses[term].weight * values for term, values in terms.items()]).sum(dim=0)
        named = {name: per_clip, **{f"loss/{term}": values for term, values in terms.items()}}
        self._stream_sums.add(current.batch, named, current.weight, is_first_part=name == "loss")
        for key, values in named.items():
            self._local_losses[key] = self._local_losses.get(key, 0) + values.detach().sum().double() * current.weight
        for key, value in output.sums.items():
            self._sums[key] = self._sums.get(key, 0) + value.detach().double() * current.weight
        self._clip_losses.append((current.batch, per_clip.detach()))
        return per_clip.sum() * current.weight

    def _reduce(self, flags: Mapping[str, int]) -> dict[str, int]:
        """Sum the losses, flags, timings and model's sums over all ranks in one collective, and return the flags."""
        losses, sums, known = self._local_losses, self._sums, [*flags.values(), *self._meter.numbers()]
        by_stream = self._stream_sums.pieces()
        stream_count = sum(piece.numel() for piece in by_stream)
        pieces = [*losses.values(), *by_stream, torch.tensor(known, dtype=torch.float64), *sums.values()]
        flat = self._world.sum_(torch.cat([to_device(piece, self._world.device).flatten() for piece in pieces]))
        host_count = len(losses) + stream_count + len(known)
        for_host, *totals = flat.split([host_count, *(local_sum.numel() for local_sum in sums.values())])
        numbers = iter(for_host.tolist())
        self._losses = {name: next(numbers) for name in losses}
        self.stream_losses = self._stream_sums.read([next(numbers) for _ in range(stream_count)])
        summed = {name: int(next(numbers)) for name in flags}
        self._meter_totals = list(numbers)
        self._sums = {
            name: total.view_as(local_sum).float()
            for (name, local_sum), total in zip(sums.items(), totals, strict=True)
        }
        return summed

    def _prefix(self, part: str) -> str:
        """Return the prefix of one optimizer's metrics, such as `discriminator_`.

        Those of the first optimizer have none.
        """
        return "" if part == self._module.phase.parts[0] else f"{part}_"

    def _clips_by_loss(self) -> list[str]:
        """Return the names of the update's clips from all ranks, with the highest loss per frame first."""
        local = [
            (-loss / frames, clip.source)
            for batch, per_clip in self._clip_losses[:: len(self._module.phase.parts)]
            for clip, loss, frames in zip(batch.clips, per_clip.tolist(), batch.frame_lengths.tolist(), strict=True)
            if clip.source
        ]
        return [name for _, name in sorted(chain.from_iterable(self._world.gather(local)))]

    def _non_finite_clips(self) -> list[str]:
        """Return the names of the update's clips, from all ranks, whose loss is not finite."""
        if all(math.isfinite(loss) for loss in self._losses.values()):
            return []
        local = [
            clip.source
            for batch, per_clip in self._clip_losses
            for clip, finite in zip(batch.clips, per_clip.isfinite().tolist(), strict=True)
            if clip.source and not finite
        ]
        return sorted({name for names in self._world.gather(local) for name in names})
