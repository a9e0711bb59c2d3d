"""The held-out clips, split over ranks, and their loss."""

from collections import Counter
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from tts_ds.batch import Batch, Clip
from tts_ds.contract import Family, Phase, Step
from tts_ds.data.plan import PlannedClips
from tts_ds.train.job import Job


class HeldOut:
    def __init__(self, job: Job) -> None:
        self._job = job
        index = job.loader.plan.index
        planned = PlannedClips.of(index, index.held_out_rows)
        planned = planned[np.flatnonzero(planned.milliseconds <= job.recipe.data.max_seconds * 1000)]
        self._planned = planned[np.argsort(-planned.milliseconds, kind="stable")]

    def __len__(self) -> int:
        return len(self._planned)

    @cached_property
    def own_micro_batches(self) -> list[list[Clip]]:
        """Each clip is on exactly one rank, and a rank may have none."""
        loader = self._job.loader
        own = self._planned[loader.rank :: loader.ranks]
        clips = loader.reader.read(own)
        return [clips[cut] for cut in loader.packer.pack(own.milliseconds, loader.packer.passes(own.milliseconds))]

    def loss(self, model: Family, phase: Phase, update: int) -> float:
        """The first part's loss on a plain model, with the same noise and masks every time."""
        sums: Counter[str] = Counter()
        units: Counter[str] = Counter()
        for clips in self._job.world.together(lambda: self.own_micro_batches):
            self._add(model, self._job.batch(clips), phase, update, sums, units)
        gathered = self._job.world.gather((sums, units))
        totals = {unit: sum(counts[unit] for _, counts in gathered) for _, found in gathered for unit in found}
        return sum(value / (totals[unit] or 1) for found, _ in gathered for unit, value in found.items())

    @torch.no_grad()
    def _add(self, model: Family, batch: Batch, phase: Phase, update: int, sums: Counter, units: Counter) -> None:
        step = Step(update, phase, batch.draws(self._job.recipe.train.seed, "held out"))
        units.update(model.units(batch, step))
        no_handover: dict[str, Tensor] = {}
        for loss in model.losses(phase.parts[0], batch, step, no_handover).losses.values():
            sums[loss.unit] += loss.weight * float(loss.per_clip.sum())
