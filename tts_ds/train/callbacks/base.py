"""Defines the interface of a training callback. Every rank calls every hook, in the same order."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from torch import Tensor

from tts_ds.data.loading.local_batch import LocalBatch
from tts_ds.evaluation.trend import Evaluation
from tts_ds.monitor.results import Probe
from tts_ds.train.metrics.stream_losses import StreamLoss

if TYPE_CHECKING:
    from tts_ds.train.trainer import Trainer

# The role, for `Trainer.protect`, of the checkpoint that RUN/best links to.
BEST = "best"


@dataclass
class UpdateResult:
    """The outcome of one update, which the callbacks read and add to in turn."""

    batch: LocalBatch
    # The update's line of metrics.jsonl. What a callback adds reaches every logger.
    metrics: dict[str, Any]
    # The sums over ranks of the callbacks' `flags`.
    flags: Mapping[str, int]
    probe: Probe | None = None
    evaluation: Evaluation | None = None
    # In a run with several sources: the share and the losses of each one that the update has clips of.
    streams: Mapping[str, StreamLoss] = field(default_factory=dict)


class Callback:
    """The base class of code that runs between training updates. Override only the hooks that you need."""

    # The trainer sets this before it calls the first hook.
    trainer: "Trainer"

    def on_start(self) -> None:
        """Run once when training starts, before the model is built."""

    def on_phase_start(self) -> None:
        """Run when the model of a training phase has been built, before this job's first update in that phase."""

    def on_update_start(self) -> None:
        """Run before an update's data is read."""

    def flags(self, batch: LocalBatch) -> Mapping[str, int]:
        """Return counts that only this rank knows, to be summed over the ranks along with the losses.

        Every rank must return the same names.
        """
        return {}

    def before_optimizer_step(self, batch: LocalBatch, flags: Mapping[str, int]) -> None:
        """Run after the backward passes and before the weights change. `flags` holds the sums over the ranks."""

    def on_update_end(self, result: UpdateResult) -> None:
        """Run after an update. Whatever is added to `result.metrics` is logged."""

    def on_phase_end(self) -> None:
        """Run after this job's last update in a training phase, before its checkpoint is saved."""

    def on_abort(self) -> None:
        """Run just before all ranks save and raise `trainer.error`."""

    def close(self) -> None:
        """Release resources, however the run ends. After a crash this may run on one rank alone."""

    def state_dict(self) -> Any:
        """Return the callback's state for a checkpoint, as anything that JSON can hold. Rank 0's is the one saved."""

    def load_state_dict(self, state: Any) -> None:
        """Restore, on a resume, the state that `state_dict` returned."""

    def state_tensors(self) -> dict[str, Tensor]:
        """Return tensors to be saved in the checkpoint, in a safetensors file named after the callback."""
        return {}


class Logger(Callback):
    """A callback that reports each update from rank 0, after all metrics are in. Its failures never end a run."""

    _has_failed = False

    def log(self, result: UpdateResult) -> None:
        """Report one update. This runs on rank 0 alone."""
        raise NotImplementedError

    def on_update_end(self, result: UpdateResult) -> None:
        try:
            if self.trainer.world.is_main:
                self.log(result)
        except Exception as error:
            if not self._has_failed:
                cause = f"{type(error).__name__}: {error}"
                self.trainer.world.warn(f"{type(self).__name__} failed, and training goes on. {cause}")
            self._has_failed = True
