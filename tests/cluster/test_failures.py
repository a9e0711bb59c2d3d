"""A failure on any rank ends every rank, with the cause."""

import re
import sys

import pytest

from tests.harness.jobs import running
from tests.harness.ranks import ROOT, TOY, command
from tts_ds.distributed.launcher import free_port, run_ranks
from tts_ds.runs.checkpoint import fault_in
from tts_ds.runs.folder import RunFolder

pytestmark = pytest.mark.slow
STALL_SECONDS = 4
# docs/reference/training.md promises an end within this long after cluster.stall_seconds.
GRACE_SECONDS = 60


@pytest.fixture
def train(tone_shards, tmp_path):
    keys = [f"data.path={tone_shards}", f"run.dir={tmp_path}/run", "train.updates=100000", "train.held_out_every=0"]
    return [sys.executable, "-m", "tts_ds", "train", TOY, *keys, f"cluster.stall_seconds={STALL_SECONDS}"]


def failure_in(log):
    """The log from its first error on."""
    assert "Traceback" not in log.partition("error: ")[0]
    return log.partition("error: ")[2]


def test_an_exception_on_one_rank_is_on_top_and_the_last_save_is_finished(train, tmp_path):
    with running([*train, "checkpoint.every=4", "--nproc", 2], tmp_path / "log", TOY_FAULT="raise 1 5") as job:
        assert job.status() == 1
    assert failure_in(job.log).startswith("rank 1 on ")
    assert "failed: ValueError: the toy broke\nTraceback" in job.log
    assert job.log.count("Traceback") == 1
    assert fault_in(RunFolder(tmp_path / "run").checkpoint(4)) is None


def test_a_stalled_rank_is_named_with_its_stack(train, tmp_path):
    words = [*train, "train.deepspeed=zero3", "--nproc", 2]
    with running(words, tmp_path / "log", TOY_FAULT="stall 1 9") as job:
        job.wait_for_update(tmp_path / "run", 3)
        assert job.status(STALL_SECONDS + GRACE_SECONDS) == 1
    assert failure_in(job.log).startswith("No progress for 4 s (cluster.stall_seconds): rank 1 on ")
    assert "in _misbehave\n    time.sleep(1000)" in job.log


@pytest.mark.parametrize(
    ("rank", "harm", "cause"),
    [
        (1, "kill", "rank 1 was ended by SIGKILL"),
        (1, "suspend", "rank 1 on .* stopped answering"),
        (0, "suspend", "no answer from rank 0"),
    ],
)
def test_a_killed_or_frozen_rank_leaves_no_process(train, tmp_path, rank, harm, cause):
    with running([*train, "--nproc", 2], tmp_path / "log") as job:
        job.wait_for_update(tmp_path / "run", 3)
        getattr(job.rank(rank), harm)()
        assert job.status(STALL_SECONDS + GRACE_SECONDS) != 0
    assert re.search(cause, failure_in(job.log).splitlines()[0])


@pytest.mark.parametrize("rank", [0, 1])
def test_a_save_that_finds_no_room_leaves_the_earlier_ones_whole(train, tmp_path, rank):
    """From update 6 on, the kernel lets one rank write no file past 1,000 bytes. On rank 0, metrics fail too."""
    (tmp_path / "notes").mkdir()
    variables = {"TOY_FAULT": f"fill {rank} 6", "TOY_PAUSE": "0.1", "TTS_DS_LAUNCH_NOTES": str(tmp_path / "notes")}
    done = command(*train, "checkpoint.every=4", "--nproc", 2, **variables)
    assert [path.name for path in tmp_path.glob("notes/saved*")] == ["saved 4"]
    run = RunFolder(tmp_path / "run")
    assert done.returncode == 1
    assert "update-00000008 cannot be written" in failure_in(done.stderr)
    assert ("JsonlLogger failed" in done.stderr) == (rank == 0)
    assert list(run.checkpoints.iterdir()) == [run.checkpoint(4)]
    assert fault_in(run.checkpoint(4)) is None


@pytest.mark.parametrize(("rank", "message"), [(0, "1 of 3 ranks came"), (2, "could not reach rank 0 at 127.0.0.1")])
def test_a_rendezvous_that_fails_says_so_in_time(train, rank, message):
    place = {"RANK": str(rank), "WORLD_SIZE": "3", "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(free_port())}
    done = command(*train, "cluster.rendezvous_seconds=2", timeout=60, **place)
    assert done.returncode == 1
    assert message in failure_in(done.stderr)
    assert rank or "ranks 1, 2 did not" in done.stderr


def test_ranks_with_different_recipes_are_refused(train, tmp_path):
    place = {"WORLD_SIZE": "2", "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(free_port())}
    with running([*train, "train.seed=1"], tmp_path / "log", RANK="1", **place) as other:
        first = command(*train, RANK="0", **place)
        assert (first.returncode, other.status()) == (2, 2)
    assert failure_in(first.stderr).startswith("on rank 1: train.seed differ from rank 0's")


def test_a_finished_rank_does_not_abort_when_gloo_frees_a_tensor_late():
    assert run_ranks([str(ROOT / "tests/harness/late_collective.py")], 2, {"CUDA_VISIBLE_DEVICES": ""}) == 0
