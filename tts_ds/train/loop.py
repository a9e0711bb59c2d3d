"""The training loop."""

import math
import time
from contextlib import closing
from typing import Any

from tts_ds import journal
from tts_ds.checkpoint import Checkpoint
from tts_ds.distributed import World
from tts_ds.recipe import Recipe
from tts_ds.train import banner, resume, saving
from tts_ds.train.held_out import HeldOut
from tts_ds.train.job import Job, open_job
from tts_ds.train.learner import Learner
from tts_ds.train.progress import Progress
from tts_ds.train.skips import Skips
from tts_ds.train.update import run_update


def train(recipe: Recipe, world: World) -> None:
    """Start or resume a run. Every rank calls this."""
    Trainer(open_job(recipe, world)).run()


class Trainer:
    def __init__(self, job: Job) -> None:
        self._job = job
        self._checkpoint = job.resumed
        self._update = job.resumed.update if job.resumed else 0
        self._last = min(job.recipe.train.updates, job.recipe.train.stop_at or job.recipe.train.updates)
        self._skips = Skips(total=job.resumed.state["skipped_updates"] if job.resumed else 0)
        self._held_out = HeldOut(job)

    def run(self) -> None:
        job, world = self._job, self._job.world
        if self._update >= self._last:
            world.say(
                f"{job.run.path} is at update {self._update} already. Raise train.updates or train.stop_at to go on."
            )
            return
        banner.introduce(job, self._update + 1)
        while self._update < self._last:
            with closing(Learner(job, self._checkpoint)) as learner:
                world.from_first(self._open_folder)
                self._train_phase(learner)
        assert self._checkpoint
        world.say(f"saved {self._checkpoint.path}")

    def _train_phase(self, learner: Learner) -> None:
        job, settings = self._job, self._job.recipe.train
        updates = range(self._update + 1, min(learner.updates[-1], self._last) + 1)
        parameters = sum(math.prod(shape) for shape in learner.shapes.values())
        job.world.say(
            f"model:      {job.recipe.model['family']}, {parameters:,} parameters, phase {learner.phase.name}"
        )
        progress = Progress(self._update, self._last, enabled=job.world.is_first)
        with closing(job.loader.shares(updates)) as shares, closing(progress):
            started = time.monotonic()
            for share in shares:
                line = run_update(learner, share)
                self._update = share.update
                self._skips.note(line, job.world)
                line["seconds"] = time.monotonic() - started
                line |= self._evaluate(learner)
                if job.world.is_first:
                    journal.append_line(job.run.metrics, line)
                progress.show(line)
                gives_up = self._skips.in_a_row >= settings.max_skipped_in_a_row
                if gives_up or self._update % job.recipe.checkpoint.every == 0 or self._update == updates[-1]:
                    self._save(learner)
                if gives_up:
                    raise job.world.announced(self._skips.error(self._update))
                started = time.monotonic()

    def _evaluate(self, learner: Learner) -> dict[str, Any]:
        settings = self._job.recipe.train
        every = settings.held_out_every
        if not (every and len(self._held_out) and (self._update % every == 0 or self._update == settings.updates)):
            return {}
        with learner.plain_model("ema") as model:
            return {"held_out_loss": self._held_out.loss(model, learner.phase, self._update)}

    def _open_folder(self) -> None:
        resume.claim(self._job.run, self._job.recipe)
        journal.cut_after(self._job.run.metrics, self._update)

    def _save(self, learner: Learner) -> None:
        self._checkpoint = Checkpoint(saving.save(learner, self._update, {"skipped_updates": self._skips.total}))
