"""The CUDA path, on every GPU of the machine."""

import pytest

from tests.harness.on_ranks import on_ranks
from tests.harness.plain_loop import plain_run
from tests.harness.ranks import TINY_FLOW, gpu_backend, gpu_ranks, train_all
from tests.support.host_waits import count_updates
from tts_ds.config.load import load_recipe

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
    for name, outcome in train_all(gpu_ranks(), runs, tmp_path, gpu=True).items():
        assert f"over {gpu_backend()}" in outcome.log
        applied = 1 if any(line.get("skipped") for line in outcome.metrics) else len(plain.losses)
        losses = [line["loss"] for line in outcome.metrics]
        assert losses[:applied] == pytest.approx(plain.losses[:applied], rel=TOLERANCES[name[:4]]), name
        assert losses[-1] < losses[0], name


def test_cuda_graphs_give_the_compiled_run(tone_shards, tmp_path):
    keys = [TINY_FLOW, f"data.path={tone_shards}", "model.width=64", "train.micro_batch_seconds=2"]
    keys += ["train.precision=bf16", "train.compile=true", "train.updates=12"]
    outcomes = train_all(gpu_ranks(), {"plain": keys, "graphs": [*keys, "train.cuda_graphs=true"]}, tmp_path, gpu=True)
    assert "cannot be compiled" not in outcomes["graphs"].log
    for field in ("loss", "grad_norm"):
        plain, graphs = ([line[field] for line in outcome.metrics] for outcome in outcomes.values())
        assert graphs == pytest.approx(plain, rel=0.02)


def test_the_host_waits_twice_an_update_and_never_for_a_micro_batch(tone_shards, tmp_path):
    keys = [f"data.path={tone_shards}", f"run.dir={tmp_path}", "model.width=64", "train.precision=bf16"]
    for updates in on_ranks(gpu_ranks(), count_updates, TINY_FLOW, [keys, [*keys, "model.alignment=filler"]], gpu=True):
        for counts in updates:
            counts.pop("collectives", None)
        assert updates == [{"wait in step.py": 1, "wait in gradients.py": 1}] * 2
