"""Making the run's folder ready. It is first touched when the model is built, by when everything has been checked."""

import math

from tts_ds.config.schema import Recipe
from tts_ds.data.loading.decode import ClipReader
from tts_ds.data.loading.validation_set import add_new_sources, write_validation_set
from tts_ds.data.sampling.filters import KeptOut
from tts_ds.errors import UserError
from tts_ds.runs import jsonl
from tts_ds.runs.branch import Parent
from tts_ds.runs.lock import RunLock
from tts_ds.train.callbacks.base import Callback
from tts_ds.train.checkpointing import resume
from tts_ds.utils import files


class FolderSetup(Callback):
    def __init__(self, recipe: Recipe, lock: RunLock, reader: ClipReader, parent: Parent | None) -> None:
        self._recipe, self._lock, self._reader, self._parent = recipe, lock, reader, parent
        self._is_ready = False

    def on_phase_start(self) -> None:
        world, module = self.trainer.world, self.trainer.module
        parameters = sum(math.prod(shape) for shape in module.shapes.values())
        world.info(f"model:      {self._recipe.model['family']}, {parameters:,} parameters, phase {module.phase.name}")
        if not self._is_ready:
            self._is_ready = True
            world.run_on_rank0(self._open)
            world.run_on_all(self._check_shared)

    def _check_shared(self) -> None:
        if not files.appears((run := self.trainer.run).description, files.SHARING_SECONDS):
            raise UserError(
                f"run.dir is {run.path}, which this node does not share with the first. Choose one that is."
            )

    def _open(self) -> None:
        run, done = self.trainer.run, self.trainer.update
        self._lock.take()
        branched_from = self._parent if self._parent and self._parent.update == done else None
        if (branched_from or not done) and run.saved():
            raise UserError(f"Another job began a run in {run.path} while this one started. Start again to resume it.")
        for path in (run.evaluations, run.best) if not run.description.exists() else ():
            if path.is_symlink() or path.is_file():
                raise UserError(f"{path} is not from a tts_ds run, and would be overwritten. Choose another run.dir.")
        try:
            resume.claim(run, self._recipe, done, self._parent)
            if branched_from:
                branched_from.hand_down(run)
            if not (done and run.held_out.exists()):
                indexes = [source.index for source in self._reader.spans.sources]
                write_validation_set(run.held_out, self._reader, KeptOut.of(indexes))
            add_new_sources(run.held_out, self._reader)
            for path in (run.metrics, run.monitor, run.evaluations, run.damaged):
                jsonl.cut_after(path, done)
        except OSError as error:
            fix = "Make room, or choose another."
            raise UserError(f"run.dir is {run.path}, which cannot be written ({error}). {fix}") from error
        run.link_best(self.trainer.best_update)
