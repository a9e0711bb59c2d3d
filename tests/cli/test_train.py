"""The commands as a user types them."""

import sys

import pytest

from tests.harness.ranks import TINY_FLOW, command
from tts_ds.distributed.launcher import free_port
from tts_ds.runs.jsonl import read_lines


def test_help_loads_neither_torch_nor_deepspeed():
    done = command(sys.executable, "-X", "importtime", "-m", "tts_ds", "--help")
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "train" in done.stdout
    assert "tts_ds.cli" in imported
    assert not {"torch", "deepspeed"} & imported


def test_the_deepspeed_launcher_starts_a_run_that_the_command_finishes(tone_shards, tmp_path):
    keys = [TINY_FLOW, f"data.path={tone_shards}", f"run.dir={tmp_path}", "train.updates=4"]
    launcher = ["deepspeed", "--num_gpus", 2, "--master_port", free_port(), "--module", "tts_ds.train"]
    started = command(*launcher, *keys, "train.stop_at=2")
    assert started.returncode == 0, started.stderr
    assert "ranks:      2 on 1 node: 2 x CPU (1 thread), over gloo" in started.stderr
    assert "about 6 s in 8 clips an update, as 1 micro-batch a rank" in started.stderr
    finished = command("tts-ds", "train", *keys[:2], "--nproc", 1, *keys[2:])
    assert finished.returncode == 0, finished.stderr
    assert "update 4/4" in finished.stderr
    lines = list(read_lines(tmp_path / "metrics.jsonl"))
    assert [(line["update"], line["ranks"]) for line in lines] == [(1, 2), (2, 2), (3, 1), (4, 1)]


@pytest.mark.parametrize(("key", "cause"), [("data.path=nowhere", "does not exist"), ("train.sede=1", "train.seed")])
def test_a_mistake_on_two_ranks_is_one_message_and_status_2(tmp_path, key, cause):
    done = command("tts-ds", "train", "flow-tiny", f"run.dir={tmp_path}/run", key, "--nproc", 2)
    assert done.returncode == 2
    assert len([line for line in done.stderr.splitlines() if not line.startswith("nodes: ")]) == 1
    assert cause in done.stderr
    assert not (tmp_path / "run").exists()
