"""The held-out clips, split over ranks, and their loss."""

from collections import defaultdict
from functools import cached_property
from itertools import chain

import numpy as np
import torch

from tts_ds.batch import Clip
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

    @torch.no_grad()
    def loss(self, model: Family, phase: Phase, update: int) -> float:
        """The first part's loss on a plain model, with the same noise and masks every time."""
        world, seed = self._job.world, self._job.recipe.train.seed
        sums: list[tuple[str, float]] = []
        counts: list[tuple[str, float]] = []
        for clips in world.together(lambda: self.own_micro_batches):
            batch = self._job.batch(clips)
            step = Step(update, phase, batch.draws(seed, "held out"))
            losses = model.losses(phase.parts[0], batch, step, {}).losses.values()
            sums += [(loss.unit, loss.weight * float(loss.per_clip.sum())) for loss in losses]
            counts += model.units(batch, step).items()
        totals: defaultdict[str, float] = defaultdict(float)
        for unit, count in chain.from_iterable(world.gather(counts)):
            totals[unit] += count
        return sum(value / (totals[unit] or 1) for unit, value in chain.from_iterable(world.gather(sums)))
