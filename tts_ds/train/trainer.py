"""The training loop. It makes updates and saves checkpoints, and leaves all else between updates to callbacks."""

import math
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, closing
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any, NoReturn

from torch.profiler import record_function

from tts_ds.data.loading.loader import Loader
from tts_ds.data.loading.local_batch import LocalBatch
from tts_ds.data.loading.pinning import loader_for
from tts_ds.distributed.signals import PausedError
from tts_ds.distributed.world import World
from tts_ds.errors import ExplainedError
from tts_ds.runs.checkpoint import Checkpoint
from tts_ds.runs.folder import RunFolder
from tts_ds.train.callbacks import Callback, UpdateResult
from tts_ds.train.checkpointing.checkpointer import Checkpointer
from tts_ds.train.metrics.stream_losses import StreamLoss
from tts_ds.train.step import TrainStep
from tts_ds.train.train_module import TrainModule


@dataclass
class Trainer:
    """Trains a model phase by phase. What callbacks request takes effect once all have seen the update."""

    world: World
    run: RunFolder
    loader: Loader
    build_module: Callable[[Checkpoint | None], TrainModule]
    # The callbacks, in the order of their calls, by the name under which a checkpoint keeps each one's state.
    callbacks: Mapping[str, Callback]
    checkpointer: Checkpointer
    # Says whether to skip an update, given its losses by stream, its loss and its gradient's norm.
    is_spike: Callable[[Mapping[str, StreamLoss], float, float], bool]
    # The checkpoint that the next phase starts from.
    checkpoint: Checkpoint | None
    # The last update that is done, and the last that this start is to make.
    update: int
    last_update: int
    # Whether the losses from here on cannot be compared with those before: in a new phase, or on new data.
    is_loss_new: bool = False
    # A user's callback may make a request on one rank alone, so the ranks must then compare their requests.
    has_user_callbacks: bool = False
    # Whether the last updates in a row were not finite. Such weights are neither saved nor evaluated.
    is_non_finite: bool = field(default=False, init=False)
    # The requests so far. A callback may also set the first two directly.
    stop_reason: str | None = field(default=None, init=False)
    should_save: bool = field(default=False, init=False)
    error: ExplainedError | None = field(default=None, init=False)
    _pause: PausedError | None = field(default=None, init=False)

    def request_stop(self, reason: str) -> None:
        """Save and end the run after this update, with status 0. The first reason given is the one that is shown."""
        self.stop_reason = self.stop_reason or reason

    def request_save(self) -> None:
        """Save a checkpoint after this update."""
        self.should_save = True

    def request_failure(self, error: ExplainedError) -> None:
        """Save after this update if that is safe, and end the run with this error."""
        self.error = self.error or error

    def request_pause(self, pause: PausedError) -> None:
        """Save and exit after this update, unless the run ends there anyway. Every rank must request it."""
        self._pause = pause

    def protect(self, update: int, role: str | None = None) -> None:
        """Keep this update's checkpoint from being pruned: for good, or until another update takes its `role`.

        A role must be given on every rank.
        """
        if role:
            self.checkpointer.roles[role] = update
        else:
            self.checkpointer.protected.add(update)

    def fit(self, open_folder: Callable[[], None]) -> None:
        """Train up to the last update, or until a callback ends the run.

        `open_folder` is called once the first model is built, since building it is the last thing that can be refused.
        """
        with ExitStack() as cleanup:
            for callback in self.callbacks.values():
                callback.trainer = self
                cleanup.callback(callback.close)
            cleanup.callback(self.checkpointer.close)
            self._call("on_start")
            is_first_phase = True
            while self.update < self.last_update and not self.stop_reason:
                self._build_module()
                if is_first_phase:
                    open_folder()
                    is_first_phase = False
                self._train_phase()

    def save(self) -> None:
        """Start writing a checkpoint now, unless this update has one. Every rank must call it."""
        if self.update > self.checkpointer.saved_update:
            # If a save on the way out of a failure were progress, a job that always fails would restart for ever.
            is_progress = self.error is None or isinstance(self.error, PausedError)
            self.checkpointer.save(self.module, self.update, self.callbacks, is_progress)
            self.should_save = False

    def abort(self, error: ExplainedError) -> NoReturn:
        """Save if that is safe, and raise the error now. Every rank must call it."""
        self.error = error
        self._call("on_abort")
        if not self.is_non_finite:
            self.save()
        self.checkpointer.finish()
        self.world.heartbeat.is_training = False
        raise self.world.logged(error)

    def _build_module(self) -> None:
        self.module = module = self.build_module(self.checkpoint)
        family, parameters = module.recipe.model["family"], sum(map(math.prod, module.shapes.values()))
        self.world.info(f"model:      {family}, {parameters:,} parameters, phase {module.phase.name}")
        if self.update not in module.updates:
            self.is_loss_new = True

    def _train_phase(self) -> None:
        self._call("on_phase_start")
        updates = range(self.update + 1, min(self.module.updates[-1], self.last_update) + 1)
        loader = loader_for(self.loader, self.module.phase.uses_references, self.world.device)
        with closing(loader.batches(updates)) as batches:
            while self.update < updates[-1] and not self.stop_reason:
                self._call("on_update_start")
                result = self._train_update(batches)
                self._call("on_update_end", result)
                self._act_on_requests(result.flags)
        self._call("on_phase_end")
        # The next phase is built from this checkpoint, exactly as a resume would build it.
        self.save()
        self.checkpoint = self.checkpointer.end_phase()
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
        self.checkpointer.check(flags)
        metrics = step.optimize(partial(self.is_spike, step.stream_losses))
        self.update += 1
        return UpdateResult(batch, metrics | {"seconds": time.monotonic() - started}, flags, streams=step.stream_losses)

    def _act_on_requests(self, flags: Mapping[str, int]) -> None:
        """Save, pause or fail as the callbacks have asked in this update."""
        if self.has_user_callbacks:
            self._share_requests()
        if self.update < self.last_update and not (self.error or self.stop_reason):
            self.error = self._pause
        if (self.should_save or self.checkpointer.is_due(self.update, flags)) and not self.is_non_finite:
            self.save()
        self.world.heartbeat.is_training = True
        if self.error:
            self.abort(self.error)

    def _share_requests(self) -> None:
        """Give every rank the requests of all. A rank that acted on a request alone would hang the others."""
        local = self.stop_reason, self.error, self.should_save, self.checkpointer.protected
        reasons, errors, saves, protected = zip(*self.world.gather(local), strict=True)
        self.stop_reason = next(filter(None, reasons), None)
        self.error = next(filter(None, errors), None)
        self.should_save = any(saves)
        self.checkpointer.protected = set().union(*protected)

    @cached_property
    def _streams(self) -> list[str]:
        return [stream.name for stream in self.loader.sampler.stream_shares()]

    def _flags(self, batch: LocalBatch) -> dict[str, int]:
        flags: dict[str, int] = {}
        for callback in self.callbacks.values():
            flags |= callback.flags(batch)
        return flags | self.checkpointer.flags()

    def _call(self, hook: str, *arguments: Any) -> None:
        for callback in self.callbacks.values():
            getattr(callback, hook)(*arguments)
