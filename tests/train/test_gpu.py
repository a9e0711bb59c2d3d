"""The CUDA path, on every GPU of the machine."""

import json
import sys

import pytest
import torch

from tests.plain_loop import plain_run
from tests.ranks import TINY_FLOW, command, train_all
from tts_ds.recipes import load_recipe

pytestmark = pytest.mark.gpu
TOLERANCES = {"fp32": 2e-3, "bf16": 0.05, "fp16": 0.05}


def test_every_stage_and_precision_follows_the_cpu(tone_shards, tmp_path):
    keys = [f"data.path={tone_shards}", "model.width=64", "train.micro_batch_seconds=2", "data.workers=2"]
    plain = plain_run(load_recipe(TINY_FLOW, keys))
    runs = {
        f"{precision}-{stage}": [TINY_FLOW, *keys, f"train.precision={precision}", f"train.deepspeed=zero{stage}"]
        for precision in TOLERANCES
        for stage in range(4)
    }
    for name, outcome in train_all(torch.cuda.device_count(), runs, tmp_path, gpu=True).items():
        assert "over nccl" in outcome.log
        applied = 1 if any(line.get("skipped") for line in outcome.metrics) else len(plain.losses)
        losses = [line["loss"] for line in outcome.metrics]
        assert losses[:applied] == pytest.approx(plain.losses[:applied], rel=TOLERANCES[name[:4]]), name
        assert losses[-1] < losses[0], name


def test_an_update_makes_the_host_wait_once(tone_shards, tmp_path):
    keys = [f"data.path={tone_shards}", "model.width=64", "train.micro_batch_seconds=2", "data.workers=2"]
    out = tmp_path / "waits.json"
    arguments = ["-m", "tests.host_waits", str(out), TINY_FLOW, f"run.dir={tmp_path}/run", *keys]
    script = f"from tts_ds.launch import run_ranks; exit(run_ranks({arguments!r}, {torch.cuda.device_count()}))"
    done = command(sys.executable, "-c", script, gpu=True)
    assert done.returncode == 0, done.stderr[-8000:]
    for variant, updates in json.loads(out.read_text()).items():
        # Not 0 either: the losses must be read, so that would mean that nothing was counted.
        assert [len(places) for places in updates] == [1, 1], (variant, updates)
