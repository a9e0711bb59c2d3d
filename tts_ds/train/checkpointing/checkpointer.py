"""Decides when a run saves and which checkpoints stay. save.py writes the files."""

import math
import time
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from tts_ds.config.schema import CheckpointConfig
from tts_ds.distributed import launch_notes
from tts_ds.distributed.world import World
from tts_ds.runs.checkpoint import Checkpoint
from tts_ds.runs.folder import RunFolder
from tts_ds.train.callbacks.base import BEST, Callback
from tts_ds.train.checkpointing.save import Kept, Saver
from tts_ds.train.train_module import TrainModule


class Checkpointer:
    """Saves a run for its trainer, and keeps the list of checkpoints that must not be pruned."""

    def __init__(
        self,
        run: RunFolder,
        world: World,
        settings: CheckpointConfig,
        tokenizer: bytes,
        describe: Callable[[int], dict[str, Any]],
        saved_update: int,
        protected: Iterable[int],
    ) -> None:
        """Prepare to save into `run`. `describe` returns what state.json says of the run itself at an update."""
        self._world, self._settings, self._describe = world, settings, describe
        self._saver = Saver(run, world, settings, tokenizer)
        # The update of the newest checkpoint, which may still be on its way to the disk.
        self.saved_update, self._saved_at = saved_update, time.monotonic()
        self._noted_update = 0
        # The updates whose checkpoints stay for good. Each checkpoint lists them, so they outlast a resume.
        self.protected = set(protected)
        # The update that holds each role, such as the best. Its checkpoint stays until another takes the role.
        self.roles: dict[str, int] = {}

    def flags(self) -> dict[str, int]:
        """Return what this rank alone knows about saving, as counts that are summed over the ranks with the losses."""
        is_due = time.monotonic() - self._saved_at >= 60 * (self._settings.every_minutes or math.inf)
        return {"save is due": is_due, "save failed": self._saver.has_failed(), "last saved": self._saver.published}

    def check(self, flags: Mapping[str, int]) -> None:
        """Raise on all ranks if a save has failed in the background, and tell the launcher of one that has finished."""
        if flags["save failed"]:
            self._saver.finish()
        # Under a hostfile, each node has a launch script of its own.
        if flags["last saved"] > self._noted_update:
            self._noted_update = flags["last saved"]
            launch_notes.note_progress(self._noted_update)

    def is_due(self, update: int, flags: Mapping[str, int]) -> bool:
        """Return whether the count of updates or any rank's clock calls for a checkpoint."""
        return update % self._settings.every == 0 or bool(flags["save is due"])

    def save(self, module: TrainModule, update: int, callbacks: Mapping[str, Callback], is_progress: bool) -> None:
        """Start writing the checkpoint of this update. Every rank calls this.

        A save that `is_progress` lets the launch scripts restart the job afresh after its next failure.
        """
        state = self._describe(update) | {"protected": sorted(self.protected)}
        for name, callback in callbacks.items():
            if (callback_state := callback.state_dict()) is not None:
                state[name] = callback_state
        files = {f"{name}.safetensors": callback.state_tensors() for name, callback in callbacks.items()}
        kept = Kept(self.roles.get(BEST), frozenset({*self.protected, *self.roles.values()}))
        self._saver.start(module, update, state, files, kept, is_progress)
        self.saved_update, self._saved_at = update, time.monotonic()

    def finish(self) -> None:
        """Wait until the newest checkpoint is whole. Every rank calls this."""
        self._saver.finish()

    def end_phase(self) -> Checkpoint:
        """Wait for the checkpoint that ends a training phase, and return it. Every rank calls this."""
        self._saver.end_phase()
        return self._world.run_on_all(self._saver.newest)

    def close(self) -> None:
        self._saver.close()
