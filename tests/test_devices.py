"""The choice of a device and of threads, and what the ranks make of each other's."""

import json
import os
import sys

import pytest
import torch

from tests.harness.ranks import TOY
from tts_ds import cli
from tts_ds.config.schema import ClusterConfig
from tts_ds.distributed import devices
from tts_ds.distributed.cores import thread_count
from tts_ds.distributed.env import ranks_on_this_node
from tts_ds.distributed.rendezvous import join_world
from tts_ds.distributed.roll_call import Answer, objection
from tts_ds.errors import UserError
from tts_ds.utils.cgroups import cpu_quota


@pytest.fixture
def unusable_gpu(monkeypatch, tmp_path):
    """The driver's file is there, and CUDA does not start."""
    if torch.cuda.is_available():
        pytest.skip("CUDA starts here")
    (tmp_path / "nvidiactl").touch()
    monkeypatch.setattr(devices, "DRIVER_FILES", [tmp_path / "nvidiactl"])
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0")
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize(("cuda", "cause"), [(None, "built without CUDA"), ("13.0", "driver 580 or later")])
def test_the_refusal_names_the_cause_and_the_way_round(unusable_gpu, monkeypatch, cuda, cause):
    monkeypatch.setattr(torch.version, "cuda", cuda)
    with pytest.raises(UserError, match=f"{cause}.*cluster.device=cpu"):
        devices.gpu_count()


@pytest.mark.parametrize(
    "words", [["train", TOY], ["audit", "run"], ["eval", "run", "corpus"], ["audit", "run", "--nproc=1"], ["demo"]]
)
def test_each_command_refuses_a_gpu_that_torch_cannot_use(unusable_gpu, capsys, tmp_path, words):
    assert cli.main(words) == 2
    assert capsys.readouterr().err.count("a GPU that torch cannot use") == 1
    assert [path.name for path in tmp_path.iterdir()] == ["nvidiactl"]


@pytest.mark.parametrize("words", [["audit", "absent"], ["eval", "run", "absent"]])
def test_a_command_that_asks_for_the_cpu_goes_on(unusable_gpu, capsys, words):
    assert cli.main([*words, "--device", "cpu"]) == 2
    assert "absent" in capsys.readouterr().err


@pytest.mark.parametrize("keys", [[], ["cluster.device=cpu"]])
def test_doctor_finds_it_unless_the_cpu_is_asked_for(unusable_gpu, capsys, keys):
    cli.main(["doctor", TOY, *keys, "--no-trial", "--json"])
    problems = [each for each in json.loads(capsys.readouterr().out)["problems"] if each["check"] == "devices"]
    assert ["torch cannot use" in each["message"] for each in problems] == ([] if keys else [True])


@pytest.mark.parametrize(("device", "visible"), [("cpu", "0"), ("auto", "")])
def test_a_rank_takes_the_cpu_when_asked(unusable_gpu, monkeypatch, device, visible):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    with join_world(ClusterConfig(device=device)) as world:
        assert (world.device.type, os.environ["CUDA_VISIBLE_DEVICES"]) == ("cpu", "")


def test_a_rank_that_is_shown_one_gpu_takes_it():
    assert [devices.gpu_of(5, count) for count in (1, 8)] == [0, 5]
    with pytest.raises(UserError, match="Local rank 5 has no GPU"):
        devices.gpu_of(5, 4)


@pytest.mark.parametrize(
    ("answers", "words"),
    [
        ([Answer("a"), Answer("a")], None),
        ([Answer("a", gpu="x"), Answer("a", gpu="y"), Answer("b", gpu="z")], None),
        ([Answer("a", gpu="x"), Answer("a", gpu="x")], "One GPU is all that ranks 0, 1 (a)"),
        ([Answer("a", gpu="x"), Answer("b")], "rank 1 (b) would compute on the CPU"),
        ([Answer("a", gpu="x"), Answer("b", failure="Old driver.", status=2)], "on rank 1 (b): Old driver."),
    ],
)
def test_ranks_that_cannot_be_one_job_are_named(answers, words):
    error = objection(answers)
    assert error is None if words is None else words in str(error) and error.exit_status == 2


@pytest.mark.parametrize(("given", "expected"), [({}, True), ({"PYTORCH_ALLOC_CONF": "max_split_size_mb:64"}, False)])
def test_segments_expand_unless_the_user_set_the_allocator(monkeypatch, given, expected):
    calls, real = [], torch._C._accelerator_setAllocatorSettings
    monkeypatch.setattr(torch._C, "_accelerator_setAllocatorSettings", lambda text: calls.append(text) or real(text))
    monkeypatch.setattr(devices.platform, "release", lambda: "6.8.0")
    monkeypatch.setattr(os, "environ", given)
    devices.use_expandable_segments()
    assert calls == (["expandable_segments:True"] if expected else [])


ALL = 2**128 - 1


@pytest.mark.parametrize(
    ("masks", "alone", "quota", "threads"),
    [
        ([ALL], 64, sys.maxsize, 64),
        ([ALL] * 8, 64, sys.maxsize, 8),
        ([0xFF << 8 * rank for rank in range(8)], 8, sys.maxsize, 8),
        ([0xFFFF] * 4 + [0xFFFF0000] * 4, 16, sys.maxsize, 4),
        ([ALL] * 8, 64, 16, 2),
        ([0b11] * 8, 2, sys.maxsize, 1),
    ],
    ids=["alone", "unbound", "bound to cores", "bound to sockets", "a container's quota", "too few cores"],
)
def test_ranks_share_their_nodes_cores(masks, alone, quota, threads):
    assert {thread_count(own, masks, alone, quota) for own in masks} == {threads}


@pytest.mark.parametrize(
    ("line", "files"),
    [
        ("0::/pod/box", {"pod/box/cpu.max": "max 100000\n", "pod/cpu.max": "250000 100000\n"}),
        ("2:cpu,cpuacct:/", {"cpu,cpuacct/cpu.cfs_quota_us": "250000\n", "cpu,cpuacct/cpu.cfs_period_us": "100000\n"}),
    ],
)
def test_the_cpu_quota_of_a_container(tmp_path, line, files):
    for name, text in (files | {"groups": line}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert cpu_quota(tmp_path / "groups", tmp_path) == 2.5


@pytest.mark.parametrize(("node", "ranks"), [(0, 8), (1, 8), (2, 3)])
def test_under_srun_a_rank_knows_how_many_share_its_node(monkeypatch, node, ranks):
    for name in ("LOCAL_WORLD_SIZE", "LOCAL_SIZE", "RANK"):
        monkeypatch.delenv(name, raising=False)
    step = {"SLURM_STEP_NUM_TASKS": "19", "SLURM_STEP_TASKS_PER_NODE": "8(x2),3", "SLURM_NODEID": str(node)}
    for name, value in step.items():
        monkeypatch.setenv(name, value)
    assert ranks_on_this_node() == ranks
