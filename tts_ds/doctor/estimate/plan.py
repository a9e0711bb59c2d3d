"""The run that `doctor` examines, laid out on the hardware that it is planned for."""

import copy
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from tts_ds.data.sampling.sampler import GlobalSampler
from tts_ds.doctor.estimate.advice import Adviser, MemoryConfig
from tts_ds.doctor.estimate.hardware import Hardware
from tts_ds.doctor.estimate.model_size import ModelSize
from tts_ds.doctor.estimate.workload import Workload
from tts_ds.train.engine.compile import uses_graphs
from tts_ds.train.engine.config import DeepSpeedConfig
from tts_ds.train.engine.deferred_init import build_deferred
from tts_ds.train.start.context import TrainingContext

# What a rank beside a GPU starts if it has the cores.
_USUAL_WORKERS = 6


class PlannedRun:
    """A run on its planned hardware: the model, its phases, and the work that each rank gets."""

    def __init__(self, context: TrainingContext, target: Hardware, corpus_hours: float | None = None) -> None:
        """Lay out the run. `corpus_hours` is given where its shards only stand for a corpus of that size."""
        self.context, self.target, self.corpus_hours = context, target, corpus_hours
        self.workload = Workload(context, target.ranks)
        self.adviser = Adviser(context, self.workload)
        # The recipe's own layout, as against the one that will be advised.
        self.given = MemoryConfig.of(context.recipe)
        # This model has the right shapes, and no weights.
        self.model = build_deferred(context.new_model, only_sizes=True).model
        self.phases = self.model.phases(context.recipe.train.updates)

    def with_keys(self, keys: Mapping[str, Any]) -> "PlannedRun":
        """Return this run with other values for some dotted keys, none of which may change its model or its corpus."""
        context, other = self.context, copy.copy(self)
        recipe, before = context.recipe.with_keys(keys), context.loader.sampler
        sampler = GlobalSampler(before.sources, recipe.data, recipe.train.seed, before.start)
        other.context = replace(
            context, resolved=replace(context.resolved, recipe=recipe), loader=replace(context.loader, sampler=sampler)
        )
        other.workload = Workload(other.context, self.target.ranks)
        other.adviser = self.adviser.for_workload(other.context, other.workload)
        other.phases = self.model.phases(recipe.train.updates)
        return other

    @property
    def loader_workers(self) -> int:
        """The number of cores on which a rank's clips are decoded."""
        workers = self.context.recipe.data.workers
        return max(1, _USUAL_WORKERS if workers is None else workers) if self.target.gpu else 1

    def uses_graphs(self, layout: MemoryConfig) -> bool:
        """Return whether the run would replay CUDA graphs on the planned GPUs, under these memory settings."""
        if self.size(layout).tensors_outside_stacks is None:
            return False
        recipe = layout.applied_to(self.context.recipe)
        frames = recipe.data.batch_seconds * self.context.setup.mel.frame_rate / self.target.ranks * self.updates_left
        precision = self.target.precision(recipe.train.precision)
        return uses_graphs(self.model.blocks(), recipe.train, DeepSpeedConfig(layout.deepspeed), precision, frames)

    @property
    def updates_left(self) -> int:
        return max(0, self.context.recipe.train.updates - self.workload.first_update + 1)

    @property
    def is_in_last_phase(self) -> bool:
        return self.phases[-1].first_update <= self.workload.first_update

    def size(self, layout: MemoryConfig) -> ModelSize:
        """Return the model's parameters and activations on the planned hardware, under these memory settings."""
        return self.adviser.size(self.target, layout.activation_checkpointing)
