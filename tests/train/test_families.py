"""What the trainer does for any family, on two ranks: flow's options, and a toy with parts and phases."""

import itertools
import json
import math

import pytest
import torch

from tests.harness.plain_loop import assert_same_as_plain, plain_run, relative_error
from tests.harness.ranks import TINY_FLOW, TOY, train_all
from tts_ds.batch import Draws
from tts_ds.config.load import load_recipe
from tts_ds.data.sampling.balance import balance
from tts_ds.data.sampling.sampler import GlobalSampler
from tts_ds.data.sampling.sources import open_sources
from tts_ds.runs.checkpoint import Checkpoint
from tts_ds.utils.rng import key_of

STAGES = (0, 1, 2, 3)
ONE_CLIP = "train.micro_batch_seconds=0.1"
OPTIONS = list(itertools.product(("monotonic", "filler", "stretch"), ("dit", "unett")))
OPTIONS += [("monotonic", "multirate"), ("filler", "multirate")]
FADING = ["model.alignment=filler", "model.aid_updates=4"]
SPOILERS = [(stage, precision, "nan") for stage in STAGES for precision in ("fp32", "bf16")]
SPOILERS += [
    (0, "fp32", "inf"),
    (2, "fp32", "inf"),
    (0, "fp32", "gradient"),
    (3, "bf16", "gradient"),
    (2, "fp16", "nan"),
]


@pytest.fixture(scope="module")
def runs(tone_shards, tmp_path_factory):
    folder = tmp_path_factory.mktemp("families")
    flow = [TINY_FLOW, f"data.path={tone_shards}", "checkpoint.every=1", "train.updates=3"]
    toy = [TOY, f"data.path={tone_shards}", "checkpoint.every=1"]
    runs = {}
    for (alignment, backbone), stage in itertools.product(OPTIONS, (2, 3)):
        options = [f"model.alignment={alignment}", f"model.backbone={backbone}"]
        if backbone == "multirate":
            options += ["model.layers=3", "model.outer_layers=2"]
        runs[f"{alignment}-{backbone}-{stage}"] = [*flow, *options, f"train.deepspeed=zero{stage}", ONE_CLIP]
    for stage in STAGES:
        zero = f"train.deepspeed=zero{stage}"
        runs[f"pair-{stage}"] = [*flow, zero, "data.batch_seconds=1.6", "model.drop_text=0.5", "train.updates=8"]
        runs[f"faded-{stage}"] = [*flow, zero, *FADING, "train.updates=7"]
        runs[f"toy-{stage}"] = [*toy, zero, "train.micro_batch_seconds=1.2", "model.spare_layer=true"]
        for precision in ("bf16", "fp16"):
            half = [*flow, zero, "train.micro_batch_seconds=2", f"train.precision={precision}", "train.updates=6"]
            runs[f"{precision}-{stage}"] = half
            runs[f"{precision}-{stage}-stopped"] = [*half, "train.stop_at=3"]
            runs[f"{precision}-{stage}-resumed"] = [*half, f"run.dir={folder}/{precision}-{stage}-stopped"]
    for stage, precision, spoiler in SPOILERS:
        spoiled = ["model.spoiled_updates=2", f"model.spoiled_by={spoiler}", "train.stop_at=3"]
        runs[f"{spoiler}-{precision}-{stage}"] = [
            *toy,
            f"train.deepspeed=zero{stage}",
            f"train.precision={precision}",
            *spoiled,
        ]
    runs["counted"] = [*toy, "model.family=tests.support.faults:CountedToy"]
    runs["hopeless"] = [*toy, "train.updates=20", "model.spoiled_updates=2,3,4,5", "train.max_skipped_in_a_row=3"]
    (folder / "eager.json").write_text(json.dumps({"fp16": {"initial_scale_power": 22, "hysteresis": 1}}))
    runs["search"] = [
        *toy,
        f"train.deepspeed={folder}/eager.json",
        "train.precision=fp16",
        "train.updates=40",
        "train.max_skipped_in_a_row=2",
    ]
    (folder / "fixed.json").write_text(json.dumps({"zero_optimization": {"stage": 2}, "fp16": {"loss_scale": 2**30}}))
    runs["fixed scale"] = [*runs["search"], f"train.deepspeed={folder}/fixed.json"]
    return runs, train_all(2, runs, folder)


def run_and_plain(runs, name):
    recipe, *keys = runs[0][name]
    return runs[1][name], plain_run(load_recipe(recipe, keys))


@pytest.mark.parametrize(("alignment", "backbone"), OPTIONS)
@pytest.mark.parametrize("stage", [2, 3])
def test_every_flow_option_trains_in_micro_batches_of_one_clip(runs, alignment, backbone, stage):
    outcome, plain = run_and_plain(runs, f"{alignment}-{backbone}-{stage}")
    assert_same_as_plain(outcome, plain)
    assert all(line["micro_batches"] >= line["clips"] / 2 for line in outcome.metrics)
    assert "no gradient" not in outcome.log


@pytest.mark.parametrize("stage", STAGES)
def test_text_dropped_on_one_rank_only(runs, stage):
    outcome, plain = run_and_plain(runs, f"pair-{stage}")
    assert_same_as_plain(outcome, plain)
    recipe = Checkpoint.find(outcome.folder.path).recipe
    assert {True, False} in [ranks_without_text(recipe, line["update"]) for line in outcome.metrics]


@pytest.mark.parametrize("stage", STAGES)
def test_an_aid_that_has_faded_is_no_longer_computed(runs, stage):
    outcome, plain = run_and_plain(runs, f"faded-{stage}")
    assert_same_as_plain(outcome, plain)
    assert ["loss/alignment" in line for line in outcome.metrics] == [True] * 3 + [False] * 4


def ranks_without_text(recipe, update):
    planned = GlobalSampler(open_sources(recipe.data), recipe.data, recipe.train.seed).update(update)
    dropped = Draws(planned.keys, key_of(recipe.train.seed, update), torch.device("cpu")).uniform("drop text") < 0.5
    return {bool(dropped[places].all()) for places in balance(planned.milliseconds, 2) if len(places)}


@pytest.mark.parametrize("stage", STAGES)
def test_two_optimizers_two_phases_and_shared_state_equal_plain_pytorch(runs, stage):
    outcome, plain = run_and_plain(runs, f"toy-{stage}")
    assert_same_as_plain(outcome, plain)
    assert [line["phase"] for line in outcome.metrics] == ["alone"] * 3 + ["adversarial"] * 3


def test_a_phase_frees_the_memory_of_the_one_before(runs):
    assert [line["models_in_memory"] for line in runs[1]["counted"].metrics] == [1] * 6


@pytest.mark.parametrize("stage", STAGES)
def test_a_parameter_without_a_gradient_is_named(runs, stage):
    assert "no gradient in phase alone and stay as they are: spare.weight, spare.bias" in runs[1][f"toy-{stage}"].log


@pytest.mark.parametrize("precision", ["bf16", "fp16"])
@pytest.mark.parametrize("stage", STAGES)
def test_half_precision_follows_fp32_and_resumes_exactly(runs, precision, stage):
    outcome, plain = run_and_plain(runs, f"{precision}-{stage}")
    first = outcome.metrics[0]
    assert first["loss"] == pytest.approx(plain.losses[0], rel=0.02)
    assert ("loss_scale" in first) == (precision == "fp16")
    applied = next(line for line in outcome.metrics if not line.get("skipped"))
    wanted = torch.nn.utils.get_total_norm(plain.gradients[applied["update"] - 1]["generator"].values())
    assert applied["grad_norm"] == pytest.approx(float(wanted), rel=0.1)
    resumed = runs[1][f"{precision}-{stage}-resumed"]
    for key in ("loss", "grad_norm", "loss_scale"):
        assert [line.get(key) for line in resumed.metrics] == [line.get(key) for line in outcome.metrics]
    last = Checkpoint.find(outcome.folder.path)
    weights = {name: last.read("weights", name) for name in plain.weights}
    assert relative_error(weights, plain.weights) < 0.03
    # The saved weights are the fp32 ones, not what is left of them in half precision.
    assert any(not torch.equal(values, values.half().float()) for values in weights.values())


@pytest.mark.parametrize(("stage", "precision", "spoiler"), SPOILERS)
def test_a_value_that_is_not_finite_skips_the_update_everywhere(runs, stage, precision, spoiler):
    outcome = runs[1][f"{spoiler}-{precision}-{stage}"]
    _, spoiled, later = outcome.metrics
    assert spoiled["skipped"]
    assert spoiled["grad_norm"] is None
    assert "update 2 was skipped" in outcome.log
    assert bool(spoiled["non_finite_clips"]) == (spoiler != "gradient")
    assert all(source[-5] in "02468" and source in outcome.log for source in spoiled["non_finite_clips"])
    assert math.isfinite(later["loss"])
    assert precision == "fp16" or not later.get("skipped")
    before, after = (Checkpoint(outcome.folder.checkpoint(update)) for update in (1, 2))
    for kind in ("weights", "ema", "exp_avg"):
        assert torch.equal(before.read(kind, "decoder.0.weight"), after.read(kind, "decoder.0.weight"))


def test_several_skips_in_a_row_stop_the_run_with_sound_weights(runs):
    outcome = runs[1]["hopeless"]
    assert "3 updates in a row, up to update 4" in outcome.error
    last = Checkpoint.find(outcome.folder.path)
    assert last.update == 2
    assert all(last.read("weights", name).isfinite().all() for name in last.state["parameters"])


def test_the_search_for_a_loss_scale_does_not_stop_the_run(runs):
    metrics = runs[1]["search"].metrics
    assert all(line.get("skipped") for line in metrics[:3])
    assert not metrics[19].get("skipped")


def test_a_fixed_loss_scale_that_always_overflows_stops_the_run(runs):
    assert "2 updates in a row, up to update 4" in runs[1]["fixed scale"].error
