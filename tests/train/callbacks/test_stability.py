"""Spikes, divergence and a slow rank, on the real engine."""

import numpy as np
import pytest
import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from tests.harness.ranks import TINY_FLOW, TOY, matrix, train_all
from tts_ds.report.status import describe, read_status
from tts_ds.runs.checkpoint import KINDS, Checkpoint
from tts_ds.train.callbacks.stability import LossLevel

LAYOUTS = matrix(
    [f"zero{stage} {precision}" for stage in (0, 1, 2, 3, "2-offload") for precision in ("fp32", "bf16")],
    ["zero0 fp32", "zero1 bf16", "zero2 fp32", "zero3 fp32"],
)

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def runs(tone_shards, tmp_path_factory):
    """The toy's second phase, with two parts, begins at update 16."""
    folder = tmp_path_factory.mktemp("stability")
    toy = [TOY, f"data.path={tone_shards}", "train.updates=30", "checkpoint.every=1", "train.held_out_every=0"]
    steep = [*toy, "model.spoiled_updates=13,28", "model.spoiled_by=steepness"]
    runs = {name: [*steep, f"train.deepspeed={name[:-5]}", f"train.precision={name[-4:]}"] for name in LAYOUTS}
    high = [*toy, "model.spoiled_updates=13,28", "model.spoiled_by=1e5", f"run.dir={folder}/high"]
    runs |= {"began": [*high, "train.stop_at=12"], "high": high, "off": [*steep, "train.spike_threshold=0"]}
    long = [*toy, "train.updates=200", "checkpoint.keep=2", "checkpoint.every=2", f"run.dir={folder}/diverged"]
    runs |= {
        "healthy": [*long, "train.stop_at=40"],
        "diverged": [*long, "train.stop_at=70", "optimizer.learning_rate=30"],
    }
    runs["other data"] = [*long, "train.stop_at=76", "data.max_seconds=20", "run.allow_data_change=true"]
    runs["not finite"] = [*toy, "model.spoiled_updates=5,6,7", "model.spoiled_by=nan", "train.max_skipped_in_a_row=3"]
    logged = [TINY_FLOW, f"data.path={tone_shards}", "tensorboard.enabled=true", "monitor.enabled=true"]
    runs |= {"logged": logged, "slow": [*toy, "model.slow_rank=1", "checkpoint.every=99"]}
    return train_all(2, runs, folder)


@pytest.mark.parametrize("name", [*LAYOUTS, "high"])
def test_a_spike_in_gradient_or_loss_is_skipped_whole_on_every_layout(runs, name):
    lines, folder = runs[name].metrics, runs[name].folder
    assert [line["update"] for line in lines if line.get("skipped")] == [13, 28]
    for update in (13, 28):
        before, after, later = (Checkpoint(folder.checkpoint(update + more)) for more in (-1, 0, 1))
        pairs = [(kind, name) for kind in KINDS for name in after.state["parameters"] if name.startswith("decoder")]
        pairs += [("weights", name) for name in after.state["parameters"]]
        assert all(torch.equal(before.read(*pair), after.read(*pair)) for pair in pairs)
        assert before.state["optimizers"] == after.state["optimizers"] != later.state["optimizers"]
        assert len(lines[update - 1]["spike_clips"]) == lines[update - 1]["clips"]
    if name.endswith("fp32"):
        assert [line["loss"] for line in lines] == pytest.approx(
            [it["loss"] for it in runs[LAYOUTS[0]].metrics], rel=1e-4
        )


def test_the_clips_with_the_highest_loss_come_first_and_skipping_can_be_turned_off(runs):
    is_spoiled = [source[-5] in "02468" for source in runs["high"].metrics[27]["spike_clips"]]
    assert is_spoiled == sorted(is_spoiled, reverse=True) and len(set(is_spoiled)) == 2
    assert "update 13 was skipped on all ranks: a spike, with loss" in runs["high"].log
    assert read_status(runs["high"].folder).skipped_updates == 2
    assert not read_status(runs["high"].folder).diverged
    assert not any(line.get("skipped") for line in runs["off"].metrics)


def test_a_run_that_diverges_says_so_and_keeps_its_last_good_checkpoint(runs):
    folder, status = runs["diverged"].folder, read_status(runs["diverged"].folder)
    assert [folder.update_of(path) for path in folder.saved()] == [40, 74, 76]
    assert status.diverged and 41 < status.diverged_since < 60
    assert status.last_good_checkpoint == str(folder.checkpoint(40))
    assert f"Its last good checkpoint is {folder.checkpoint(40)}" in describe(status)
    assert runs["diverged"].log.count("the run has diverged") == 1
    assert "the loss is back" not in runs["other data"].log
    assert "diverged" not in runs["healthy"].log.replace(str(folder.path), "")


def test_so_does_one_whose_loss_is_not_finite(runs):
    status = read_status(runs["not finite"].folder)
    assert (runs["not finite"].status, status.diverged_since) == (1, 6)
    assert status.last_good_checkpoint == str(runs["not finite"].folder.checkpoint(3))


@pytest.mark.parametrize("floor", [0.5, 0, -3])
@pytest.mark.parametrize("noise", [0.001, 0.15])
def test_noise_is_no_divergence_a_lasting_rise_is_and_a_run_can_recover(floor, noise):
    generator, level = np.random.default_rng(0), LossLevel()
    falling = floor + 0.3 + 2 * np.exp(-np.arange(3000) / 200) + noise * generator.standard_normal(3000)
    states = []
    for loss in [*falling, *(falling[-40:] + 4), *falling[-40:]]:
        level.add(loss)
        states.append(level.has_diverged)
    assert not any(states[:3000]) and all(states[3015:3040]) and not states[-1]


def test_a_slow_rank_is_named(runs):
    outcome = runs["slow"]
    assert outcome.log.count(" is slow: it took") == 1 and "warning: rank 1 on " in outcome.log
    assert read_status(outcome.folder).slow_node == outcome.metrics[-1]["slow_node"]


def test_tensorboard_gets_metrics_the_monitor_and_samples(runs):
    events = EventAccumulator(str(runs["logged"].folder.tensorboard)).Reload()
    wanted = [(line["update"], pytest.approx(line["loss"])) for line in runs["logged"].metrics]
    assert [(event.step, event.value) for event in events.Scalars("loss")] == wanted
    assert {"monitor/gap/value", "monitor/verdict_level"} <= {tag.replace(".", "/") for tag in events.Tags()["scalars"]}
    assert "samples/0" in events.Tags()["audio"] and "samples/0-mel" in events.Tags()["images"]
