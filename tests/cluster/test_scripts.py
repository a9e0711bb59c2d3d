"""The scripts in launch/: their linter, restarts and refusals."""

import os

import pytest

from tests.harness.jobs import last_update, running
from tests.harness.machines import LAUNCH, checked, require
from tests.harness.ranks import ROOT, TOY, command
from tts_ds.runs.checkpoint import Checkpoint

pytestmark = pytest.mark.slow


def test_the_scripts_pass_shellcheck():
    require("shellcheck")
    checked("shellcheck", "--external-sources", *LAUNCH.glob("*.sh"), *(ROOT / ".ci").iterdir(), cwd=ROOT)


@pytest.mark.parametrize(("script", "program"), [("node.sh", "tts-ds"), ("hostfile.sh", "deepspeed")])
@pytest.mark.parametrize("statuses", [[0], [2], [3], [75], [1, 137, 0], [1, 2], [1, 1, 1]], ids=str)
def test_only_a_crash_is_restarted_and_only_so_often(tmp_path, script, program, statuses):
    """The trainer is replaced by a program that notes its last argument, and exits with the next status."""
    listed = " ".join(map(str, statuses))
    stand_in = tmp_path / program
    stand_in.write_text(
        f'#!/bin/bash\nall=(_ {listed} 0); echo "${{!#}}" >> starts; exit ${{all[$(wc -l < starts)]}}\n'
    )
    stand_in.chmod(0o755)
    (tmp_path / "hostfile").write_text("localhost slots=1\n")
    variables = {"PATH": f"{tmp_path}:{os.environ['PATH']}", "MAX_RESTARTS": "2", "RESTART_SECONDS": "0"}
    done = command(LAUNCH / script, TOY, "run.dir=a  b*", cwd=tmp_path, **variables)
    assert done.returncode == statuses[-1]
    assert (tmp_path / "starts").read_text().splitlines() == ["run.dir=a  b*"] * len(statuses)
    assert ("Giving up after 2 restarts" in done.stderr) == (statuses[-1] == 1)


def test_only_a_new_checkpoint_resets_the_count_of_restarts(tmp_path):
    code = 'echo >> starts; n=$(wc -l < starts); touch "$TTS_DS_LAUNCH_NOTES/saved $((n < 5 ? n : 5))"; exit 1'
    (tmp_path / "tts-ds").write_text(f"#!/bin/bash\n{code}\n")
    (tmp_path / "tts-ds").chmod(0o755)
    variables = {"PATH": f"{tmp_path}:{os.environ['PATH']}", "MAX_RESTARTS": "2", "RESTART_SECONDS": "0"}
    assert command(LAUNCH / "node.sh", TOY, cwd=tmp_path, **variables).returncode == 1
    assert (tmp_path / "starts").read_text().count("\n") == 5 + 2


@pytest.mark.parametrize(
    ("name", "variables", "started"),
    [
        ("prepare", {}, "python -m tts_ds prepare --workers 3"),
        ("score", {}, "python -m tts_ds score"),
        (
            "prepare",
            {"CONTAINER": "apptainer"},
            "apptainer exec --bind a:b --pwd {} image python -m tts_ds prepare --workers 3",
        ),
        (
            "segment",
            {"CONTAINER": "apptainer"},
            "apptainer exec --nv --bind a:b --pwd {} image python -m tts_ds segment",
        ),
        (
            "encode",
            {"CONTAINER": "pyxis"},
            "--container-image=image --container-mounts=a:b --container-workdir={} python -m tts_ds encode",
        ),
    ],
)
def test_an_array_task_starts_its_command_in_the_chosen_container(tmp_path, name, variables, started):
    """srun is replaced by a program that prints its arguments."""
    (tmp_path / "srun").write_text("#!/bin/bash\nprintf '%s\\n' \"$@\"\n")
    (tmp_path / "srun").chmod(0o755)
    settings = {"PATH": f"{tmp_path}:{os.environ['PATH']}", "PYTHON": "python", "SLURM_CPUS_PER_TASK": "3"}
    settings |= {"IMAGE": "image", "MOUNTS": "a:b"}
    done = command(LAUNCH / "slurm-array.sh", name, "a  b*", cwd=tmp_path, **settings, **variables)
    assert done.stdout.splitlines() == ["--cpus-per-task=3", *started.format(tmp_path).split(), "a  b*"]


def test_a_killed_run_goes_on_and_a_signalled_one_pauses(tone_shards, tmp_path):
    run = tmp_path / "a run"
    keys = [f"data.path={tone_shards}", f"run.dir={run}", "train.updates=100000", "checkpoint.every=2"]
    variables = {"NPROC": "1", "RESTART_SECONDS": "0", "TOY_PAUSE": "0.2"}
    with running([LAUNCH / "node.sh", TOY, *keys], tmp_path / "log", **variables) as job:
        job.wait_for_update(run, 5)
        next(process for process in job.survivors() if process.name() == "tts-ds").kill()
        job.wait_for_update(run, last_update(run) + 3)
        job.process.terminate()
        assert job.status() == 75, job.log
    assert job.log.count("launch: crashed") == job.log.count("status 137. Restart 1 of 3") == 1
    assert Checkpoint.find(run).update == last_update(run)


@pytest.mark.parametrize(
    ("script", "variables", "message"),
    [
        ("node.sh", {"MAX_RESTARTS": "many"}, "MAX_RESTARTS is many"),
        ("hostfile.sh", {"HOSTFILE": "absent"}, "HOSTFILE is absent"),
        ("hostfile.sh", {"HOSTFILE": os.devnull}, "names no node"),
        ("hostfile.sh", {"NODE_RANK": "2"}, "from 0 to 1"),
        ("hostfile.sh", {"SSH": "false"}, "`false 127.0.0.2` failed"),
        ("hostfile.sh", {"DS_ENV_FILE": "hostfile"}, "Line 1 of hostfile is not NAME=VALUE"),
        ("slurm-train.sh", {"CONTAINER": "docker"}, "choose apptainer or pyxis"),
        ("slurm-prepare.sh", {"CONTAINER": "docker"}, "choose apptainer or pyxis"),
        ("slurm-array.sh", {}, "Choose prepare, encode"),
    ],
)
def test_a_wrong_setting_is_refused(tmp_path, script, variables, message):
    (tmp_path / "hostfile").write_text("127.0.0.1 slots=1\n127.0.0.2 slots=1\n")
    done = command(LAUNCH / script, TOY, cwd=tmp_path, **variables)
    assert (done.returncode, message in done.stderr) == (2, True), done.stderr
