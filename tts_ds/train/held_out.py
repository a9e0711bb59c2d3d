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

_ByUnit = list[tuple[str, float]]


class HeldOut:
    def __init__(self, job: Job, clips_per_source: int | None = None) -> None:
        self._job = job
        sources, parts = job.loader.plan.sources, []
        for number, source in enumerate(sources):
            part = PlannedClips.of(sources, number, source.selection.held_out_rows())
            parts.append(part[np.argsort(part.keys)[:clips_per_source]])
        planned = PlannedClips.joined(parts)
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

    def middling(self, count: int) -> list[Clip]:
        """A few clips of medium length, the same on any layout."""
        first = max(0, (len(self) - count) // 2)
        return self._job.loader.reader.read(self._planned[first : first + count])

    def loss(self, model: Family, phase: Phase, update: int) -> float | None:
        """The first part's loss on a plain model, with the same noise and masks every time."""
        results = self._job.world.attempt("The held-out loss", lambda: self._own_sums(model, phase, update))
        if results is None:
            return None
        totals: defaultdict[str, float] = defaultdict(float)
        for unit, count in chain.from_iterable(counts for _, counts in results):
            totals[unit] += count
        return sum(value / (totals[unit] or 1) for sums, _ in results for unit, value in sums)

    @torch.no_grad()
    def _own_sums(self, model: Family, phase: Phase, update: int) -> tuple[_ByUnit, _ByUnit]:
        sums: _ByUnit = []
        counts: _ByUnit = []
        for batch in map(self._job.batch, self.own_micro_batches):
            step = Step(update, phase, batch.draws(self._job.recipe.train.seed, "held out"))
            losses = model.losses(phase.parts[0], batch, step, {}).losses.values()
            sums += [(loss.unit, loss.weight * float(loss.per_clip.sum())) for loss in losses]
            counts += model.units(batch, step).items()
        return sums, counts
