"""The training loop. All that happens between two updates is in its callbacks."""

import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, closing
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, NoReturn

from torch.profiler import record_function

from tts_ds.data.loading.loader import Loader
from tts_ds.data.loading.local_batch import LocalBatch
from tts_ds.data.loading.pinning import loader_for
from tts_ds.distributed.world import World
from tts_ds.errors import ExplainedError
from tts_ds.runs.checkpoint import Checkpoint
from tts_ds.runs.folder import RunFolder
from tts_ds.train.callbacks import Callback, UpdateResult
from tts_ds.train.metrics.stream_losses import StreamLoss
from tts_ds.train.step import TrainStep
from tts_ds.train.train_module import TrainModule


@dataclass
class Trainer:
    world: World
    run: RunFolder
    loader: Loader
    build_module: Callable[[Checkpoint | None], TrainModule]
    # By the name under which a checkpoint keeps each one's state.
    callbacks: Mapping[str, Callback]
    # What the next phase starts from.
    checkpoint: Checkpoint | None
    # The last update that is done, and the last of this start.
    update: int
    last_update: int
    # Whether the losses from here on cannot be compared with those before: in a new phase, or on new data.
    is_loss_new: bool = False
    # What callbacks tell each other and the loop. The first three take effect when the update's callbacks are done.
    stop_reason: str | None = None
    error: ExplainedError | None = None
    should_save: bool = False
    is_diverging: bool = False
    best_update: int | None = None
    # Those that were the best by an earlier yardstick.
    displaced_updates: tuple[int, ...] = ()
    saved_update: int = 0
    last_good_update: int = 0
    is_spike: Callable[[Mapping[str, StreamLoss], float, float], bool] = lambda streams, loss, grad_norm: False

    def fit(self) -> None:
        with ExitStack() as callbacks:
            for callback in self.callbacks.values():
                callback.trainer = self
                callbacks.callback(callback.close)
            self._call("on_start")
            while self.update < self.last_update and not self.stop_reason:
                self._train_phase()

    def abort(self, error: ExplainedError) -> NoReturn:
        """Save, if that is safe, and raise. Every rank must call it."""
        self.error = error
        self._call("on_abort")
        self.world.heartbeat.is_training = False
        raise self.world.logged(error)

    def _train_phase(self) -> None:
        self.module = self.build_module(self.checkpoint)
        self.is_loss_new |= self.update not in self.module.updates
        self._call("on_phase_start")
        updates = range(self.update + 1, min(self.module.updates[-1], self.last_update) + 1)
        loader = loader_for(self.loader, self.module.phase.uses_references, self.world.device)
        with closing(loader.batches(updates)) as batches:
            while self.update < updates[-1] and not self.stop_reason:
                self._call("on_update_start")
                self._call("on_update_end", self._train_update(batches))
                self.world.heartbeat.is_training = True
                if self.error:
                    self.abort(self.error)
        self._call("on_phase_end")
        self.world.heartbeat.is_training = False
        self.module.close()
        del self.module

    def _train_update(self, batches: Iterator[LocalBatch]) -> UpdateResult:
        started = time.monotonic()
        with record_function("data"):
            batch = next(batches)
        step = TrainStep(self.module, batch, waited_seconds=time.monotonic() - started, streams=self._streams)
        flags = step.forward_backward(partial(self._flags, batch))
        self._call("before_optimizer_step", batch, flags)
        metrics = step.optimize(partial(self.is_spike, step.stream_losses))
        self.update += 1
        return UpdateResult(batch, metrics | {"seconds": time.monotonic() - started}, flags, streams=step.stream_losses)

    @cached_property
    def _streams(self) -> list[str]:
        return [stream.name for stream in self.loader.sampler.stream_shares()]

    def _flags(self, batch: LocalBatch) -> dict[str, int]:
        return {name: count for each in self.callbacks.values() for name, count in each.flags(batch).items()}

    def _call(self, hook: str, *arguments: Any) -> None:
        for callback in self.callbacks.values():
            getattr(callback, hook)(*arguments)
