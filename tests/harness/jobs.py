"""Training jobs as real processes, to be signalled, frozen and killed."""

import subprocess
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

from tests.harness.ranks import environment
from tests.support.servers import wait_until
from tts_ds.distributed.signals import is_alive
from tts_ds.runs.folder import RunFolder
from tts_ds.runs.jsonl import read_lines


@dataclass
class Job:
    process: subprocess.Popen
    log_file: Path
    descendants: set

    @property
    def log(self):
        return self.log_file.read_text()

    def wait_for_update(self, run, update):
        wait_until(lambda: self.process.poll() is not None or last_update(run) >= update, 240)
        assert self.process.poll() is None, self.log
        self.descendants |= set(psutil.Process(self.process.pid).children(recursive=True))

    def rank(self, number):
        return next(each for each in self.descendants if each.environ().get("RANK") == str(number))

    def status(self, seconds=240):
        """Its exit status. None of its processes may outlive it."""
        status = self.process.wait(seconds)
        wait_until(lambda: not self.survivors(), 30)
        return status

    def survivors(self):
        return [each for each in self.descendants if is_alive(each)]


@contextmanager
def running(words, log_file, **variables):
    with log_file.open("w") as log:
        process = subprocess.Popen(list(map(str, words)), env=environment(**variables), stdout=log, stderr=log)
    job = Job(process, log_file, set())
    try:
        yield job
    finally:
        with suppress(psutil.Error):
            job.descendants |= (
                set(psutil.Process(process.pid).children(recursive=True)) if process.poll() is None else set()
            )
        process.kill()
        process.wait()
        for each in job.survivors():
            each.kill()


def last_update(run):
    return max((line["update"] for line in read_lines(RunFolder(run).metrics)), default=0)


def losses_of(run):
    return [(line["update"], line["loss"]) for line in read_lines(RunFolder(run).metrics)]
