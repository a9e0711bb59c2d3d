"""The run that `doctor` examines, laid out on the hardware that it is planned for."""

from tts_ds.doctor.estimate.advice import Adviser, MemoryConfig
from tts_ds.doctor.estimate.hardware import Hardware
from tts_ds.doctor.estimate.model_size import ModelSize
from tts_ds.doctor.estimate.workload import Workload
from tts_ds.train.engine.deferred_init import build_deferred
from tts_ds.train.start.context import TrainingContext


class PlannedRun:
    """A run on its planned hardware: the model, its phases, and the work that each rank gets."""

    def __init__(self, context: TrainingContext, target: Hardware) -> None:
        self.context, self.target = context, target
        self.workload = Workload(context, target.ranks)
        self.adviser = Adviser(context, self.workload)
        # The recipe's own layout, as against the one that will be advised.
        self.given = MemoryConfig.of(context.recipe)
        # This model has the right shapes, and no weights.
        self.model = build_deferred(context.new_model, only_sizes=True).model
        self.phases = self.model.phases(context.recipe.train.updates)

    @property
    def updates_left(self) -> int:
        return max(0, self.context.recipe.train.updates - self.workload.first_update + 1)

    @property
    def is_in_last_phase(self) -> bool:
        return self.phases[-1].first_update <= self.workload.first_update

    def size(self, layout: MemoryConfig) -> ModelSize:
        """Return the model's parameters and activations on the planned hardware, under these memory settings."""
        return self.adviser.size(self.target, layout.activation_checkpointing)
