"""The training loop."""

import time
from contextlib import closing
from typing import Any

from tts_ds.checkpoint import Checkpoint
from tts_ds.distributed import World
from tts_ds.recipe import Recipe
from tts_ds.train import banner, saving
from tts_ds.train.held_out import HeldOut
from tts_ds.train.job import Job, open_job
from tts_ds.train.learner import Learner
from tts_ds.train.recorder import Recorder
from tts_ds.train.skips import Skips
from tts_ds.train.update import run_update
from tts_ds.train.watch import Watch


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
        self._watch = Watch(job)

    def run(self) -> None:
        job, world = self._job, self._job.world
        if self._update >= self._last:
            world.say(
                f"{job.run.path} is at update {self._update} already. Raise train.updates or train.stop_at to go on."
            )
            return
        banner.introduce(job, self._update + 1)
        with closing(Recorder(job, self._last)) as recorder:
            while self._update < self._last:
                with closing(Learner(job, self._checkpoint)) as learner:
                    recorder.begin_phase(learner, self._update)
                    self._train_phase(learner, recorder)
        if self._skips.in_a_row:
            world.warn("The run ended on skipped updates, so its last checkpoint may have diverged.")
        assert self._checkpoint
        world.say(f"saved {self._checkpoint.path}")

    def _train_phase(self, learner: Learner, recorder: Recorder) -> None:
        job = self._job
        updates = range(self._update + 1, min(learner.updates[-1], self._last) + 1)
        with closing(job.loader.shares(updates)) as shares:
            for update in updates:
                started = time.monotonic()
                line = run_update(learner, next(shares))
                line["seconds"] = time.monotonic() - started
                self._update = update
                self._skips.note(line, job.world)
                line |= self._evaluate(learner)
                probe = self._watch.after_update(learner, update, is_last=update == self._last)
                recorder.record(line, probe)
                if diverged := self._skips.error(update, job.recipe.train):
                    raise job.world.announced(diverged)
                failure = self._watch.stop_error(probe)
                # Weights that give no finite loss would be no place to resume from.
                is_due = update % job.recipe.checkpoint.every == 0 and self._skips.in_a_row < 2
                if failure or is_due or update == updates[-1]:
                    self._save(learner)
                if failure:
                    raise job.world.announced(failure)

    def _evaluate(self, learner: Learner) -> dict[str, Any]:
        settings = self._job.recipe.train
        every = settings.held_out_every
        if not (every and len(self._held_out) and (self._update % every == 0 or self._update == settings.updates)):
            return {}
        with learner.plain_model("ema") as model:
            loss = self._held_out.loss(model, learner.phase, self._update)
        return {} if loss is None else {"held_out_loss": loss}

    def _save(self, learner: Learner) -> None:
        state = {"skipped_updates": self._skips.total, "monitor": self._watch.state()}
        self._checkpoint = Checkpoint(saving.save(learner, self._update, state, self._watch.tensors()))
