"""Where a run's results go: its folder, the console and W&B. The first rank alone writes them."""

import math
import sys
from typing import Any

from tts_ds import journal
from tts_ds.data.held_out import HeldOutClips, write_held_out
from tts_ds.data.selection import KeptOut
from tts_ds.monitor.reading import Probe
from tts_ds.train import resume
from tts_ds.train.job import Job
from tts_ds.train.learner import Learner
from tts_ds.train.progress import Progress
from tts_ds.train.tracking import Tracker


class Recorder:
    def __init__(self, job: Job, last_update: int) -> None:
        self._job = job
        self._last_update = last_update
        self._progress: Progress | None = None
        self._tracker: Tracker | None = None

    def begin_phase(self, learner: Learner, done: int) -> None:
        """The folder is first touched here, when everything has been checked."""
        job = self._job
        parameters = sum(math.prod(shape) for shape in learner.shapes.values())
        job.world.say(
            f"model:      {job.recipe.model['family']}, {parameters:,} parameters, phase {learner.phase.name}"
        )
        job.world.from_first(lambda: self._open(done))

    def record(self, line: dict[str, Any], probe: Probe | None) -> None:
        if self._progress and self._tracker:
            if differences := self._job.data.change_at(line["update"]):
                line = line | {"data_change": differences}
            journal.append_line(self._job.run.metrics, line)
            self._progress.show(line)
            self._tracker.log(line, probe)

    def close(self) -> None:
        if self._progress and self._tracker:
            self._progress.close()
            self._tracker.close(failed=sys.exception() is not None)

    def _open(self, done: int) -> None:
        if self._progress:
            return
        job = self._job
        resume.claim(job.run, job.recipe)
        if not (job.resumed and job.run.held_out.exists()):
            indexes = [source.index for source in job.data.plan.sources]
            write_held_out(job.run.held_out, job.loader.reader.spans, KeptOut.of(indexes))
        HeldOutClips.open(job.run.held_out)
        for path in (job.run.metrics, job.run.monitor, job.run.damaged):
            journal.cut_after(path, done)
        self._progress = Progress(done, self._last_update)
        self._tracker = Tracker(job.recipe, job.run)
