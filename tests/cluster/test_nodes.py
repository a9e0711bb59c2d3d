"""Two nodes in network namespaces, through launch/hostfile.sh and the deepspeed launcher, with and without ssh."""

import re
import sys
from contextlib import ExitStack, contextmanager

import psutil
import pytest

from tests.harness.jobs import last_update, losses_of, running
from tests.harness.machines import LAUNCH, Node, checked, require, ssh_between, two_nodes
from tests.harness.ranks import TINY_FLOW, TOY, command
from tests.support.servers import wait_until
from tts_ds.runs.checkpoint import Checkpoint

pytestmark = pytest.mark.slow
STALL_SECONDS = 4
# docs/reference/training.md promises an end within this long after cluster.stall_seconds.
GRACE_SECONDS = 60
UPDATES = 10
ENDLESS = [TOY, "train.updates=100000", "train.held_out_every=0"]


@pytest.fixture
def nodes():
    with two_nodes() as nodes:
        yield nodes


@pytest.fixture
def settings(nodes, tmp_path):
    hostfile = tmp_path / "our hosts"
    hostfile.write_text("# Two nodes\n\n" + "".join(f"{node.address} slots=1\n" for node in nodes))
    return {"HOSTFILE": str(hostfile), "GLOO_SOCKET_IFNAME": Node.interface, "MAX_RESTARTS": "0"}


@contextmanager
def on_each(nodes, keys, folder, settings):
    with ExitStack() as stack:
        yield [
            stack.enter_context(
                running(
                    [*node.prefix, LAUNCH / "hostfile.sh", *keys], folder / f"{n}.log", NODE_RANK=str(n), **settings
                )
            )
            for n, node in enumerate(nodes)
        ]


@pytest.fixture
def ssh_path(nodes, tmp_path):
    with ssh_between(nodes, tmp_path / "ssh") as path:
        yield path


@pytest.fixture(scope="module")
def flow(tone_shards):
    """Return the recipe and keys of a run that goes on until it is stopped."""
    return [TINY_FLOW, *ENDLESS[1:], f"data.path={tone_shards}"]


@pytest.fixture(scope="module")
def losses_of_one_node(flow, tmp_path_factory):
    run = tmp_path_factory.mktemp("alone") / "run"
    checked(sys.executable, "-m", "tts_ds", "train", *flow, f"run.dir={run}", f"train.stop_at={UPDATES}")
    assert len(losses_of(run)) == UPDATES
    return pytest.approx(dict(losses_of(run)), rel=1e-4)


def test_deepspeed_starts_two_nodes_by_pdsh(nodes, settings, ssh_path, flow, losses_of_one_node, tmp_path):
    require("pdsh")
    # pdsh passes on only these, and the variables of Python and NCCL.
    variables = {"GLOO_SOCKET_IFNAME": Node.interface, "OMP_NUM_THREADS": "1", "CUDA_VISIBLE_DEVICES": "-1"}
    (tmp_path / ".deepspeed_env").write_text("".join(f"{name}={value}\n" for name, value in variables.items()))
    launcher = ["deepspeed", "--hostfile", settings["HOSTFILE"], "--module", "tts_ds.train"]
    keys = [*flow, "run.dir=two nodes", f"train.stop_at={UPDATES}"]
    done = command(*nodes[0].prefix, *launcher, *keys, cwd=tmp_path, PATH=ssh_path)
    log = done.stdout + done.stderr
    assert done.returncode == 0, log
    assert re.search(f"{nodes[0].address}: ranks: +2 on ", log) and f"{nodes[1].address}: " in log
    assert dict(losses_of(tmp_path / "two nodes")) == losses_of_one_node
    wait_until(lambda: not any(node.processes() for node in nodes), 30)


def test_a_cut_link_ends_both_nodes_with_the_cause(nodes, settings, tone_shards, tmp_path):
    run = tmp_path / "run"
    keys = [*ENDLESS, f"data.path={tone_shards}", f"run.dir={run}", f"cluster.stall_seconds={STALL_SECONDS}"]
    with on_each(nodes, keys, tmp_path, settings) as jobs:
        jobs[0].wait_for_update(run, 3)
        assert all(node.processes() for node in nodes)
        nodes[1].set_link("down")
        wait_until(lambda: not any(node.processes() for node in nodes), STALL_SECONDS + GRACE_SECONDS)
        assert [job.status() for job in jobs] == [1, 1]
    assert re.search("error: .*rank 1 on .* stopped answering: .*cut off from the network", jobs[0].log)
    assert re.search("error: .*rank 1 gets no answer from rank 0.*cut off", jobs[1].log)


def test_the_script_starts_the_other_node_and_both_restart_and_pause_together(
    nodes, settings, ssh_path, flow, losses_of_one_node, tmp_path
):
    run = tmp_path / "it's a $run; {1,2}"
    words = [*nodes[0].prefix, LAUNCH / "hostfile.sh", *flow, f"run.dir={run}", "checkpoint.every=2"]
    variables = {**settings, "PATH": ssh_path, "MAX_RESTARTS": "3", "RESTART_SECONDS": "5"}
    with running(words, tmp_path / "log", **variables) as job:
        job.wait_for_update(run, 3)
        second_rank = next(each for each in map(psutil.Process, nodes[1].processes()) if "RANK" in each.environ())
        second_rank.kill()
        wait_until(lambda: job.log.count("Restart 1 of 3") == 2)
        job.wait_for_update(run, max(UPDATES, last_update(run) + 3))
        job.process.terminate()
        assert job.status() == 75, job.log
    wait_until(lambda: not any(node.processes() for node in nodes), 30)
    assert "Accepted publickey" in (tmp_path / f"ssh/{nodes[1].address}.log").read_text()
    assert "paused: Rank 0 got SIGUSR1" in job.log
    assert job.log.count("launch: crashed") == 2
    assert Checkpoint.find(run).update == last_update(run)
    assert {update: loss for update, loss in losses_of(run) if update <= UPDATES} == losses_of_one_node


@pytest.mark.parametrize("node_rank", ["", "1"], ids=["by ssh", "without ssh"])
def test_every_node_gets_the_same_variables(nodes, settings, ssh_path, tmp_path, node_rank):
    """The launcher's place is taken by a program that notes its environment."""
    (tmp_path / "deepspeed").write_text('#!/bin/sh\nenv > "node-$5"\n')
    (tmp_path / "deepspeed").chmod(0o755)
    (tmp_path / "home").mkdir()
    (tmp_path / "home/.deepspeed_env").write_text("AT_HOME=1\nSITE=overruled\n")
    (tmp_path / ".deepspeed_env").write_text('\ufeff# mine\r\n\r\nSITE="a $(b)=c"\r\nexport EMPTY=\r\nLAST = 2 ')
    names = ("PYTORCH_ALLOC_CONF", "HF_HOME", "CUDA_MODULE_LOADING", "FI_PROVIDER", "TRITON_HOME", "TORCHINDUCTOR_X")
    variables = {**settings, "PATH": f"{tmp_path}:{ssh_path}", "HOME": str(tmp_path / "home"), "NODE_RANK": node_rank}
    checked(*nodes[0].prefix, LAUNCH / "hostfile.sh", TOY, cwd=tmp_path, **variables, **dict.fromkeys(names, "x y"))
    wanted = {f"{name}=x y" for name in names} | {"AT_HOME=1", "SITE=a $(b)=c", "EMPTY=", "LAST=2"}
    for node in node_rank or "01":
        assert wanted <= set((tmp_path / f"node-{node}").read_text().splitlines())
