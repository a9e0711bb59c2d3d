"""The interface of a callback. Every rank calls every hook, in the same order."""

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
    batch: LocalBatch
    # The update's line of metrics.jsonl. What a callback adds reaches every logger.
    metrics: dict[str, Any]
    # The sums over ranks of the callbacks' `flags`.
    flags: Mapping[str, int]
    probe: Probe | None = None
    evaluation: Evaluation | None = None
    # Of a run with several sources: the part of each that the update has clips of.
    streams: Mapping[str, StreamLoss] = field(default_factory=dict)


class Callback:
    # Set before the first hook.
    trainer: "Trainer"

    def on_start(self) -> None:
        """Before the model is built."""

    def on_phase_start(self) -> None: ...

    def on_update_start(self) -> None: ...

    def flags(self, batch: LocalBatch) -> Mapping[str, int]:
        """Counts that this rank alone knows, under the same names on all. They are summed along with the losses."""
        return {}

    def before_optimizer_step(self, batch: LocalBatch, flags: Mapping[str, int]) -> None: ...

    def on_update_end(self, result: UpdateResult) -> None: ...

    def on_phase_end(self) -> None: ...

    def on_abort(self) -> None:
        """All ranks are about to raise `trainer.error`."""

    def close(self) -> None:
        """However the run ends, and so perhaps on this rank alone."""

    def state_dict(self) -> Any:
        """Anything that JSON holds. Checkpoints keep rank 0's."""

    def load_state_dict(self, state: Any) -> None: ...

    def state_tensors(self) -> dict[str, Tensor]:
        """Saved as NAME.safetensors in the checkpoint's folder."""
        return {}


class Logger(Callback):
    """`log` runs on rank 0, after every other callback's metrics are in. Its failures never end a run."""

    _has_failed = False

    def log(self, result: UpdateResult) -> None:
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
