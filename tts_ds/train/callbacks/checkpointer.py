"""When a run saves, and what. checkpointing/save.py writes it."""

import math
import time
from collections.abc import Callable, Mapping
from typing import Any

from tts_ds.config.schema import CheckpointConfig
from tts_ds.data.loading.local_batch import LocalBatch
from tts_ds.distributed import launch_notes
from tts_ds.distributed.signals import PausedError
from tts_ds.train.callbacks.base import Callback, UpdateResult
from tts_ds.train.checkpointing.save import Kept, Saver


class Checkpointer(Callback):
    _saver: Saver | None = None
    _noted = 0

    def __init__(self, settings: CheckpointConfig, tokenizer: bytes, describe: Callable[[int], dict[str, Any]]) -> None:
        """`describe` gives what state.json says of the run itself at an update."""
        self._settings, self._tokenizer, self._describe = settings, tokenizer, describe

    @property
    def saver(self) -> Saver:
        self._saver = self._saver or Saver(self.trainer.run, self.trainer.world, self._settings, self._tokenizer)
        return self._saver

    def on_start(self) -> None:
        self.trainer.saved_update, self._saved_at = self.trainer.update, time.monotonic()

    def flags(self, batch: LocalBatch) -> Mapping[str, int]:
        is_due = time.monotonic() - self._saved_at >= 60 * (self._settings.every_minutes or math.inf)
        return {"save is due": is_due, "save failed": self.saver.has_failed(), "last saved": self.saver.published}

    def before_optimizer_step(self, batch: LocalBatch, flags: Mapping[str, int]) -> None:
        if flags["save failed"]:
            self.saver.finish()
        # Under a hostfile, each node has a launch script of its own.
        if flags["last saved"] > self._noted:
            launch_notes.note_progress(update := flags["last saved"])
            self._noted = update

    def on_update_end(self, result: UpdateResult) -> None:
        trainer = self.trainer
        is_due = trainer.should_save or trainer.update % self._settings.every == 0 or result.flags["save is due"]
        if is_due and not trainer.is_diverging:
            self._save()

    def on_phase_end(self) -> None:
        self._save()
        self.saver.end_phase()
        self.trainer.checkpoint = self.trainer.world.run_on_all(self.saver.newest)

    def on_abort(self) -> None:
        if not self.trainer.is_diverging:
            self._save()
        self.saver.finish()

    def close(self) -> None:
        self.saver.close()

    def _save(self) -> None:
        trainer = self.trainer
        if trainer.update > trainer.saved_update:
            states = {name: each.state_dict() for name, each in trainer.callbacks.items()}
            state = self._describe(trainer.update) | {name: own for name, own in states.items() if own is not None}
            files = {f"{name}.safetensors": each.state_tensors() for name, each in trainer.callbacks.items()}
            kept = Kept(trainer.best_update, trainer.last_good_update, trainer.displaced_updates)
            # Saves on the way out of a failure would let a job that always fails restart for ever.
            is_progress = trainer.error is None or isinstance(trainer.error, PausedError)
            self.saver.start(trainer.module, trainer.update, state, files, kept, is_progress)
            trainer.saved_update, trainer.should_save, self._saved_at = trainer.update, False, time.monotonic()
