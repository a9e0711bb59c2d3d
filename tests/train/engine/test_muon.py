"""Muon on the real engine, against a plain loop."""

import json

import pytest
import torch

from tests.harness.plain_loop import TOLERANCE, PlainMuon, plain_run, relative_error
from tests.harness.ranks import TINY_FLOW, TOY, gpu_ranks, train_all
from tts_ds.config.load import load_recipe
from tts_ds.config.schema import OptimizerConfig
from tts_ds.runs.checkpoint import Checkpoint
from tts_ds.train.engine.muon import balanced_workers, operations

STAGES = ["zero0", "zero1", "zero2", "zero3", "zero2-offload", "zero3-offload"]
IN_BF16 = ["zero0", "zero1", "zero3"]


@pytest.fixture(scope="module")
def words(tone_shards):
    return [f"data.path={tone_shards}", "optimizer.name=muon", "train.micro_batch_seconds=1.5"]


@pytest.fixture(scope="module")
def plain(words):
    return {recipe: plain_run(load_recipe(recipe, words)) for recipe in (TOY, TINY_FLOW)}


@pytest.fixture(scope="module")
def runs(words, tmp_path_factory):
    folder, flow = tmp_path_factory.mktemp("muon"), [TINY_FLOW, *words]
    # Many groups, so that some ranks have no piece of a matrix, or none to work on.
    (folder / "small.json").write_text(json.dumps({"zero_optimization": {"stage": 2, "allgather_bucket_size": 600}}))
    runs = {stage: [*flow, f"train.deepspeed={stage}"] for stage in STAGES}
    runs |= {f"bf16 {stage}": [*flow, f"train.deepspeed={stage}", "train.precision=bf16"] for stage in IN_BF16}
    runs |= {"small groups": [*flow, f"train.deepspeed={folder}/small.json"], "two parts": [TOY, *words]}
    moved, switched = [*flow, f"run.dir={folder}/moved"], [*flow, f"run.dir={folder}/switched"]
    runs |= {"left": [*moved, "train.deepspeed=zero3", "train.stop_at=2"], "moved": [*moved, "train.deepspeed=zero1"]}
    runs |= {
        "began": [*switched, "train.stop_at=3"],
        "switched": [*switched, "optimizer.name=adamw", "train.stop_at=4"],
    }
    return train_all(3, runs, folder)


@pytest.mark.slow
@pytest.mark.parametrize("name", [*STAGES, "small groups", "two parts", "moved"])
def test_three_ranks_equal_the_plain_loop(runs, plain, name):
    wanted, found = plain[TOY if name == "two parts" else TINY_FLOW], Checkpoint.find(runs[name].folder.path)
    assert [line["loss"] for line in runs[name].metrics] == pytest.approx(wanted.losses, rel=TOLERANCE)
    assert relative_error({name: found.read("weights", name) for name in wanted.weights}, wanted.weights) < TOLERANCE


@pytest.mark.slow
@pytest.mark.parametrize("stage", IN_BF16)
def test_bf16_follows(runs, plain, stage):
    losses = [line["loss"] for line in runs[f"bf16 {stage}"].metrics]
    assert losses == pytest.approx(plain[TINY_FLOW].losses, rel=0.02)


@pytest.mark.slow
def test_a_change_to_adamw_takes_steps_of_the_usual_size(runs):
    before, after = (Checkpoint(runs["switched"].folder.checkpoint(update)) for update in (3, 4))
    steps = [
        (after.read("weights", name) - before.read("weights", name)).abs().max() for name in after.state["parameters"]
    ]
    assert max(steps) < 3 * runs["switched"].metrics[3]["learning_rate"]


def test_the_plain_muon_is_torchs_and_not_adamw(plain, words):
    settings, generator = OptimizerConfig(learning_rate=0.1, weight_decay=0.1), torch.Generator().manual_seed(0)
    ours, theirs = ([torch.zeros(shape, requires_grad=True) for shape in ((24, 8), (8, 16))] for _ in range(2))
    optimizers = PlainMuon(ours, settings), torch.optim.Muon(theirs, 0.1, 0.1, adjust_lr_fn="match_rms_adamw")
    for _ in range(5):
        for one, other in zip(ours, theirs, strict=True):
            one.grad = other.grad = torch.randn(one.shape, generator=generator)
        for optimizer in optimizers:
            optimizer.step()
    assert relative_error(dict(enumerate(ours)), dict(enumerate(theirs))) < 0.03
    adamw = plain_run(load_recipe(TINY_FLOW, [*words, "optimizer.name=adamw"]))
    assert relative_error(adamw.weights, plain[TINY_FLOW].weights) > 30 * TOLERANCE


@pytest.mark.gpu
def test_on_gpus_it_follows_the_plain_loop(words, plain, tmp_path):
    runs = {stage: [TINY_FLOW, *words, f"train.deepspeed={stage}", "train.precision=bf16"] for stage in STAGES}
    for stage, outcome in train_all(gpu_ranks(), runs, tmp_path, gpu=True).items():
        assert [line["loss"] for line in outcome.metrics] == pytest.approx(plain[TINY_FLOW].losses, rel=0.05), stage


def test_the_busiest_of_64_ranks_has_little_more_than_the_least_possible_work():
    block = [(6144, 1024), *[(1024, 1024)] * 4, (2048, 1024), (1024, 2048)]
    shapes = {f"{layer}.{index}": shape for layer in range(22) for index, shape in enumerate(block)}
    loads = [0] * 64
    for name, rank in balanced_workers(shapes, 64).items():
        loads[rank] += operations(shapes[name])
    assert max(loads) <= 1.1 * max(sum(loads) / 64, operations(block[0]))
