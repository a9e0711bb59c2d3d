"""The CUDA path, on every GPU of the machine."""

import pytest
import torch

from tests.plain_loop import plain_run
from tests.ranks import TINY_FLOW, train_all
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
