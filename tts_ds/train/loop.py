"""The training loop."""

import time
from collections.abc import Iterator
from contextlib import closing
from typing import Any, NoReturn

from tts_ds.checkpoint import Checkpoint
from tts_ds.data.loader import Share
from tts_ds.data.store import OutageError
from tts_ds.distributed import World
from tts_ds.errors import ExplainedError
from tts_ds.monitor.reading import Probe
from tts_ds.recipe import Recipe
from tts_ds.train import banner, saving
from tts_ds.train.damage import DamageCount
from tts_ds.train.held_out import HeldOut
from tts_ds.train.job import Job, open_job
from tts_ds.train.learner import Learner
from tts_ds.train.recorder import Recorder
from tts_ds.train.skips import Skips
from tts_ds.train.update import begin_update, run_update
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
        self._damage = DamageCount(job)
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
                probe = self._train_once(learner, shares, recorder)
                if diverged := self._skips.error(update, job.recipe.train):
                    raise job.world.announced(diverged)
                if failure := self._damage.error() or self._watch.stop_error(probe):
                    self._save_and_stop(learner, failure)
                # Weights that give no finite loss would be no place to resume from.
                is_due = update % job.recipe.checkpoint.every == 0 and self._skips.in_a_row < 2
                if is_due or update == updates[-1]:
                    self._save(learner)

    def _train_once(self, learner: Learner, shares: Iterator[Share], recorder: Recorder) -> Probe | None:
        started = time.monotonic()
        update = begin_update(learner, next(shares))
        if update.outages:
            self._save_and_stop(learner, self._outage(update.share))
        line = run_update(learner, update)
        line["seconds"] = time.monotonic() - started
        self._update += 1
        self._skips.note(line, self._job.world)
        self._damage.note(update.share, update.damaged_clips, line)
        line |= self._evaluate(learner)
        probe = self._watch.after_update(learner, self._update, is_last=self._update == self._last)
        recorder.record(line, probe)
        return probe

    def _outage(self, share: Share) -> OutageError:
        cause = next(filter(None, self._job.world.gather(share.outage)))
        return OutageError(
            f"{cause} The run stopped after update {self._update}, with nothing lost. "
            "Resume it when the storage is back, or raise data.retry_seconds."
        )

    def _save_and_stop(self, learner: Learner, reason: ExplainedError) -> NoReturn:
        if self._update > (self._checkpoint.update if self._checkpoint else 0):
            self._save(learner)
        raise self._job.world.announced(reason)

    def _evaluate(self, learner: Learner) -> dict[str, Any]:
        settings = self._job.recipe.train
        every = settings.held_out_every
        if not (every and len(self._held_out) and (self._update % every == 0 or self._update == settings.updates)):
            return {}
        with learner.plain_model("ema") as model:
            loss = self._held_out.loss(model, learner.phase, self._update)
        return {} if loss is None else {"held_out_loss": loss}

    def _save(self, learner: Learner) -> None:
        state = {
            "skipped_updates": self._skips.total,
            "damaged_clips": self._damage.total,
            "monitor": self._watch.state(),
        }
        self._checkpoint = Checkpoint(saving.save(learner, self._update, state, self._watch.tensors()))
