"""Pre-emption, on real processes."""

import signal
import sys

import pytest

from tests.harness.jobs import last_update, losses_of, running
from tests.harness.ranks import TOY, command, train_all
from tts_ds.distributed.launcher import free_port
from tts_ds.runs.checkpoint import Checkpoint

pytestmark = pytest.mark.slow


def test_a_run_that_is_stopped_in_every_way_ends_as_an_unbroken_one(tone_shards, tmp_path):
    run = tmp_path / "run"
    keys = [TOY, f"data.path={tone_shards}", "train.updates=100", "train.held_out_every=0"]
    here = [*keys, f"run.dir={run}"]
    ours = [sys.executable, "-m", "tts_ds", "train", *here, "--nproc", 2]
    launcher = ["deepspeed", "--num_gpus", 2, "--master_port", free_port(), "--module", "tts_ds.train", *here]

    def stop(words, how):
        with running(words, tmp_path / "log", TOY_PAUSE="0.2") as job:
            job.wait_for_update(run, last_update(run) + 3)
            how(job)
            job.process.wait(60)
            job.status()
        assert Checkpoint.find(run).update == last_update(run), job.log
        assert job.log.count(f"so the run saved after update {last_update(run)}") == 1
        return job

    def refuse_a_second_job_and_signal_one_rank(job):
        second = command(*ours[:-2])
        assert (second.returncode, "Another job is training" in second.stderr) == (2, True)
        job.rank(1).send_signal(signal.SIGTERM)

    job = stop(ours, refuse_a_second_job_and_signal_one_rank)
    assert (job.process.returncode, "paused: Rank 1 got SIGTERM" in job.log) == (75, True)
    assert "got SIGUSR1" in stop(ours, lambda job: job.process.send_signal(signal.SIGUSR1)).log
    assert "lost its launcher" in stop(launcher, lambda job: job.process.terminate()).log
    assert "lost its launcher" in stop(ours, lambda job: job.process.kill()).log

    done = command("torchrun", "--nproc-per-node", 2, "--master-port", free_port(), "-m", "tts_ds.train", *here)
    assert done.returncode == 0, done.stderr
    assert losses_of(run) == losses_of(train_all(2, {"whole": keys}, tmp_path)["whole"].folder.path)
