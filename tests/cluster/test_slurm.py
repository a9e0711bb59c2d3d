"""The shipped Slurm scripts, on a real Slurm with three nodes."""

import sys

import pytest

from tests.codecs import TONE_CODEC
from tests.harness.jobs import last_update, losses_of
from tests.harness.machines import LAUNCH, checked, three_node_slurm
from tests.harness.ranks import TOY
from tests.support.servers import wait_until
from tests.support.tones import write_tone_corpus

pytestmark = pytest.mark.slow
TRAIN = ["--nodes=2", "--ntasks-per-node=1", "--cpus-per-task=1", "--gres=none", LAUNCH / "slurm-train.sh"]


@pytest.fixture(scope="module")
def slurm(tmp_path_factory):
    with three_node_slurm(tmp_path_factory.mktemp("slurm")) as slurm:
        yield slurm


def script(path, code):
    path.write_text(f"#!/bin/bash\n{code}\n")
    path.chmod(0o755)
    return str(path)


def release_when_requeued(slurm, job):
    slurm.wait_for(job, "PENDING")
    # Slurm holds a requeued job back for two minutes. A start within the second of the last end would be refused.
    slurm.update(job, "TimeLimit=60", "StartTime=now+3")


def test_a_warned_job_requeues_itself_and_ends_as_an_unbroken_run(slurm, tone_shards, tmp_path):
    keys, run = [TOY, f"data.path={tone_shards}", "train.updates=100", "train.held_out_every=0"], tmp_path / "a run"
    # Slurm looks at time limits twice a minute, so until the requeue the updates are slow.
    python = script(
        tmp_path / "python", f'[[ $SLURM_RESTART_COUNT ]] || export TOY_PAUSE=1\nexec {sys.executable} "$@"'
    )
    job = slurm.submit(*TRAIN, *keys, f"run.dir={run}", cwd=tmp_path, PYTHON=python, MAX_RESTARTS="0")
    wait_until(lambda: last_update(run) >= 2 or not slurm.state(job), 240)
    # Less is left than the script's --signal asks for, so Slurm sends the warning.
    slurm.update(job, "TimeLimit=5")
    slurm.wait_for(job, "PENDING")
    paused_at = last_update(run)
    release_when_requeued(slurm, job)
    slurm.wait_for(job)

    log = (tmp_path / f"tts-ds-{job}.log").read_text()
    assert [slurm.field(job, name) for name in ("JobState", "Restarts", "NumNodes")] == ["COMPLETED", "1", "2"], log
    assert 2 <= paused_at < 100
    before, after = log.split("launch: requeueing")
    assert f"got SIGUSR1, so the run saved after update {paused_at}." in before
    assert "update-00000100" in after
    checked(sys.executable, "-m", "tts_ds", "train", *keys, f"run.dir={tmp_path}/unbroken", "--nproc", 2)
    assert [update for update, _ in losses_of(run)] == list(range(1, 101))
    assert losses_of(run) == losses_of(tmp_path / "unbroken")


@pytest.mark.parametrize("statuses", [[1, 75, 1, 1], [1, 0], [2], [3]], ids=str)
def test_crashes_are_counted_across_a_requeue_and_pauses_are_not(slurm, tmp_path, statuses):
    """Each rank notes its start, and exits with the next of `statuses`."""
    listed = " ".join(map(str, statuses))
    code = f"all=(_ {listed} 0); echo >> starts$SLURM_PROCID; exit ${{all[$(wc -l < starts$SLURM_PROCID)]}}"
    python = script(tmp_path / "python", code)
    job = slurm.submit(*TRAIN, TOY, cwd=tmp_path, PYTHON=python, MAX_RESTARTS="2", RESTART_SECONDS="0")
    if 75 in statuses:
        wait_until(lambda: slurm.field(job, "Restarts") == "1")
        release_when_requeued(slurm, job)
    slurm.wait_for(job)
    assert slurm.field(job, "ExitCode") == f"{statuses[-1]}:0"
    assert [(tmp_path / f"starts{rank}").read_text().count("\n") for rank in range(2)] == [len(statuses)] * 2
    assert not list(tmp_path.glob(".tts-ds-*"))


def test_a_job_leaves_a_node_that_always_fails_and_ends_as_an_unbroken_run(slurm, tone_shards, tmp_path):
    keys = [TOY, f"data.path={tone_shards}", "train.updates=12", "checkpoint.every=2"]
    fault = '[[ $SLURMD_NODENAME != node1 ]] || export TOY_FAULT="raise $SLURM_PROCID 8"'
    python = script(tmp_path / "python", f'{fault}\nRANK=$SLURM_PROCID exec {sys.executable} "$@"')
    job = slurm.submit(*TRAIN, *keys, f"run.dir={tmp_path}/run", cwd=tmp_path, PYTHON=python)
    wait_until(lambda: slurm.field(job, "ExcNodeList") == "node1" or not slurm.state(job), 240)
    release_when_requeued(slurm, job)
    slurm.wait_for(job)
    log = (tmp_path / f"tts-ds-{job}.log").read_text()
    assert [slurm.field(job, name) for name in ("JobState", "Restarts", "NodeList")] == [
        "COMPLETED",
        "1",
        "node[0,2]",
    ], log
    assert "rank 1 on node1 failed" in log and "2 passed the check" in log and "resuming:   after update 6" in log
    checked(sys.executable, "-m", "tts_ds", "train", *keys, f"run.dir={tmp_path}/unbroken", "--nproc", 2)
    assert losses_of(tmp_path / "run") == losses_of(tmp_path / "unbroken")


def noting(path, code):
    """Write a stand-in for a rank, which counts its starts in $start and can `note` things as the trainer does."""
    count = "echo $SLURMD_NODENAME >> starts$SLURM_PROCID; start=$(wc -l < starts$SLURM_PROCID)"
    return script(path, f'note() {{ touch "$TTS_DS_LAUNCH_NOTES/$*"; }}; {count}\n{code}')


def test_five_crashes_with_progress_between_them_do_not_end_a_job(slurm, tmp_path):
    """Each node blames itself, as after a bug, so none is left."""
    python = noting(tmp_path / "python", "note saved $start; note suspect $SLURMD_NODENAME{,}; exit $((start <= 5))")
    job = slurm.submit(*TRAIN, TOY, cwd=tmp_path, PYTHON=python, MAX_RESTARTS="1", RESTART_SECONDS="0")
    slurm.wait_for(job)
    assert [slurm.field(job, name) for name in ("JobState", "Restarts")] == ["COMPLETED", "0"]
    assert (tmp_path / "starts0").read_text().count("\n") == 6


@pytest.mark.parametrize(
    ("flags", "excluded"), [([], "node0"), (["--exclude=node2"], "node2"), (["--nodelist=node0"], "(null)")], ids=str
)
def test_a_node_whose_ranks_never_come_is_left_if_there_is_another(slurm, tmp_path, flags, excluded):
    code = "((start > 1)) && exit 0; [[ $SLURMD_NODENAME == node0 ]] || note arrived $SLURMD_NODENAME; exit 1"
    job = slurm.submit(*flags, *TRAIN, TOY, cwd=tmp_path, PYTHON=noting(tmp_path / "python", code), RESTART_SECONDS="0")
    if not flags:
        wait_until(lambda: slurm.field(job, "ExcNodeList") == "node0" or not slurm.state(job))
        release_when_requeued(slurm, job)
    slurm.wait_for(job)
    assert [slurm.field(job, name) for name in ("JobState", "ExcNodeList")] == ["COMPLETED", excluded]
    assert ("has no node to take its place" in (tmp_path / f"tts-ds-{job}.log").read_text()) == bool(flags)


def test_a_cancelled_job_has_time_to_save_and_stays_cancelled(slurm, tmp_path):
    save = "trap '' TERM; sleep 3; touch saved$SLURM_PROCID; exit 75"
    python = script(tmp_path / "python", f'trap "{save}" TERM; touch up$SLURM_PROCID; while :; do sleep 0.1; done')
    job = slurm.submit(*TRAIN, TOY, cwd=tmp_path, PYTHON=python)
    wait_until(lambda: len(list(tmp_path.glob("up?"))) == 2)
    slurm.run("scancel", job)
    slurm.wait_for(job, "PENDING")
    assert (slurm.field(job, "JobState"), slurm.field(job, "Restarts")) == ("CANCELLED", "0")
    assert len(list(tmp_path.glob("saved?"))) == 2


def test_a_warning_that_kills_ranks_as_they_start_still_requeues(slurm, tmp_path):
    python = script(tmp_path / "python", "touch up$SLURM_PROCID; exec sleep 200")
    job = slurm.submit(*TRAIN, TOY, cwd=tmp_path, PYTHON=python, RESTART_SECONDS="0")
    wait_until(lambda: len(list(tmp_path.glob("up?"))) == 2)
    slurm.run("scancel", "--batch", "--signal=USR1", job)
    slurm.wait_for(job, "PENDING")
    assert slurm.field(job, "Restarts") == "1"
    slurm.run("scancel", job)


@pytest.mark.parametrize("prepare", [["slurm-array.sh", "prepare"], ["slurm-prepare.sh"]], ids=" ".join)
def test_arrays_prepare_and_encode_as_plain_commands_do(slurm, tmp_path, prepare):
    corpus, options = write_tone_corpus(tmp_path / "a corpus"), ["--shard-clips", 8, "--held-out", 2]
    words = ["--array=0-2", "--cpus-per-task=1", LAUNCH / prepare[0], *prepare[1:], corpus, "by array", *options]
    slurm.wait_for(slurm.submit(*words, cwd=tmp_path))
    logs = [path.read_text() for path in tmp_path.glob("tts-ds-*.log")]
    assert sorted("Next: tts-ds train" in log for log in logs) == [False, False, True], logs
    checked(sys.executable, "-m", "tts_ds", "prepare", corpus, tmp_path / "plain", *options, "--workers", 1)
    words = ["--array=0-1", "--cpus-per-task=1", LAUNCH / "slurm-array.sh", "encode", "by array", "--codec", TONE_CODEC]
    slurm.wait_for(slurm.submit(*words, cwd=tmp_path))
    checked(sys.executable, "-m", "tts_ds", "encode", tmp_path / "plain", "--codec", TONE_CODEC)

    def files_in(folder):
        return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*") if path.is_file()}

    assert len(list((tmp_path / "plain").rglob("*.tar"))) > 3
    assert files_in(tmp_path / "by array") == files_in(tmp_path / "plain")
