"""The failures that users of VITS have met on two GPUs. test_conformance.py compares its training with PyTorch's."""

import math

import pytest
import torch

from tests.harness.plain_loop import plain_run
from tests.harness.ranks import ROOT, command, matrix, train_all
from tests.support.tones import write_tone_corpus
from tts_ds.config.load import load_recipe
from tts_ds.data.prepare import PrepareOptions, prepare
from tts_ds.runs.checkpoint import Checkpoint
from tts_ds.runs.folder import RunFolder
from tts_ds.runs.jsonl import read_lines

pytestmark = pytest.mark.slow
VITS = str(ROOT / "tests" / "tiny-vits.yaml")
STAGES = matrix((0, 1, 2, 3), (1, 3))


@pytest.fixture(scope="module")
def shards(tmp_path_factory):
    folder = tmp_path_factory.mktemp("six")
    prepare(write_tone_corpus(folder / "corpus", clips=24), folder / "shards", PrepareOptions(held_out=6, workers=1))
    return folder / "shards"


@pytest.fixture(scope="module")
def runs(shards, tmp_path_factory):
    common = [VITS, f"data.path={shards}", "train.updates=2"]
    deaf = ["model.adversarial_weight=0", "model.feature_weight=0"]
    runs = {
        "evaluated": [
            *common,
            "train.deepspeed=zero3",
            "eval.every=1",
            "train.held_out_every=1",
            "monitor.enabled=true",
        ]
    }
    runs["one by one"] = [*common, "train.updates=4", "data.batch_seconds=10", "train.micro_batch_seconds=0.1"]
    for stage in STAGES:
        first = [
            *common,
            f"train.deepspeed=zero{stage}",
            "train.updates=1",
            "optimizer.clip_norm=0",
            "train.micro_batch_seconds=1",
        ]
        runs |= {f"heard-{stage}": first, f"deaf-{stage}": [*first, *deaf]}
    return train_all(2, runs, tmp_path_factory.mktemp("adversarial"))


def test_six_held_out_clips_are_evaluated_on_two_ranks_and_training_goes_on(runs):
    metrics = runs["evaluated"].metrics
    assert [line["update"] for line in metrics] == [1, 2]
    assert all(math.isfinite(line[key]) for line in metrics for key in ("eval/mcd", "held_out_loss"))
    assert list(read_lines(runs["evaluated"].folder.monitor))[-1]["reading"]["gap"]["clips"] == 6


@pytest.mark.parametrize("stage", STAGES)
def test_neither_parts_loss_puts_a_gradient_on_the_other(runs, shards, stage):
    """After one update, Adam's first moment is a tenth of the gradient."""
    heard, deaf = (Checkpoint.find(runs[f"{name}-{stage}"].folder.path) for name in ("heard", "deaf"))
    names = list(heard.state["parameters"])
    same = {name for name in names if torch.equal(heard.read("exp_avg", name), deaf.read("exp_avg", name))}
    assert {name for name in names if name.startswith("discriminators.")} <= same
    assert not any(name.startswith("decoder.") for name in same)
    # With the discriminators out of its loss, the generator has the gradient that it would have without them.
    keys = [f"data.path={shards}", "train.updates=1", "model.adversarial_weight=0", "model.feature_weight=0"]
    alone = plain_run(load_recipe(VITS, keys)).gradients[0]["generator"]["decoder.out.weight"]
    assert (10 * deaf.read("exp_avg", "decoder.out.weight") - alone.flatten()).norm() < 1e-4 * alone.norm()


def test_no_rank_waits_while_the_other_decodes_more_segments(runs):
    """Dealt by seconds alone, the rank with the short clips would have the most."""
    metrics = runs["one by one"].metrics
    assert [line["micro_batches"] for line in metrics] == [math.ceil(line["clips"] / 2) for line in metrics]


def test_a_crash_on_one_rank_keeps_the_run_folder_and_the_run_goes_on_from_it(shards, tmp_path):
    run = RunFolder(tmp_path)
    (tmp_path / "notes.txt").write_text("mine")
    words = [
        "tts-ds",
        "train",
        VITS,
        "model.family=tests.support.faults:CrashingVITS",
        f"data.path={shards}",
        f"run.dir={tmp_path}",
    ]
    crashed = command(*words, "--nproc", 2, CRASH_AT="4")
    assert crashed.returncode
    assert "the device was lost" in crashed.stderr
    kept = {path: path.read_bytes() for path in run.checkpoint(2).iterdir()}
    resumed = command(*words, "--nproc", 1)
    assert resumed.returncode == 0, resumed.stderr
    assert [line["ranks"] for line in read_lines(run.metrics)] in ([2, 2, 2, 1], [2, 2, 1, 1])
    assert all(path.read_bytes() == content for path, content in kept.items())
    assert (tmp_path / "notes.txt").read_text() == "mine"
