"""Offload, and buckets far smaller than the model, on two ranks against plain PyTorch."""

import json

import pytest

from tests.harness.plain_loop import assert_same_as_plain, plain_run, relative_error
from tests.harness.ranks import TINY_FLOW, TOY, gpu_backend, gpu_ranks, train_all
from tts_ds.config.load import load_recipe
from tts_ds.runs.checkpoint import Checkpoint

pytestmark = pytest.mark.slow
OFFLOADS = ("zero2-offload", "zero3-offload")
# Each takes two updates of one run.
JOURNEY = ("zero2-offload", "zero3-offload", "zero0", "zero3-offload", "zero2-offload")
SMALL_BUCKETS = [(1, "fp32"), (2, "fp32"), (3, "fp32"), (0, "bf16"), (1, "bf16"), (2, "bf16")]


@pytest.fixture(scope="module")
def runs(tone_shards, tmp_path_factory):
    folder = tmp_path_factory.mktemp("offload")
    common = [f"data.path={tone_shards}", "checkpoint.every=1", "train.micro_batch_seconds=1.2"]
    flow, toy, runs = [TINY_FLOW, *common], [TOY, *common], {}
    for leg, name in enumerate(JOURNEY, start=1):
        runs[f"journey-{leg}"] = [*flow, f"train.deepspeed={name}", f"train.stop_at={2 * leg}", f"run.dir={folder}/far"]
    for name in OFFLOADS:
        runs[f"toy-{name}"] = [*toy, f"train.deepspeed={name}"]
        runs[f"bf16-{name}"] = [*runs[f"toy-{name}"], "train.precision=bf16"]
        runs[f"spoiled-{name}"] = [*runs[f"toy-{name}"], "model.spoiled_updates=2", "train.stop_at=3"]
    for stage, precision in SMALL_BUCKETS:
        sizes = dict.fromkeys(("reduce_bucket_size", "allgather_bucket_size", "stage3_max_live_parameters"), 32)
        settings = {"zero_optimization": {"stage": stage, "stage3_param_persistence_threshold": 0, **sizes}}
        path = folder / f"small-{stage}-{precision}.json"
        path.write_text(json.dumps(settings | ({"data_types": {"grad_accum_dtype": "fp32"}} if stage else {})))
        runs[path.stem] = [*toy, f"train.deepspeed={path}", f"train.precision={precision}"]
    return runs, train_all(2, runs, folder)


def run_and_plain(runs, name):
    recipe, *keys = runs[0][name]
    return runs[1][name], plain_run(load_recipe(recipe, keys))


def assert_close_to_plain(outcome, plain):
    assert [line["loss"] for line in outcome.metrics] == pytest.approx(plain.losses, rel=0.02)
    last = Checkpoint.find(outcome.folder.path)
    for kind, wanted in (("weights", plain.weights), ("ema", plain.ema)):
        assert relative_error({name: last.read(kind, name) for name in wanted}, wanted) < 0.02


def test_a_run_that_moves_in_and_out_of_offload_equals_plain_pytorch(runs):
    outcome, plain = run_and_plain(runs, f"journey-{len(JOURNEY)}")
    assert_same_as_plain(outcome, plain)
    assert [line["zero_stage"] for line in outcome.metrics[::2]] == [2, 3, 0, 3, 2]


@pytest.mark.parametrize("name", OFFLOADS)
def test_offload_with_two_optimizers_and_two_phases_equals_plain_pytorch(runs, name):
    assert_same_as_plain(*run_and_plain(runs, f"toy-{name}"))


@pytest.mark.parametrize("name", OFFLOADS)
def test_offload_in_half_precision_follows_plain_pytorch(runs, name):
    assert_close_to_plain(*run_and_plain(runs, f"bf16-{name}"))


@pytest.mark.parametrize("name", OFFLOADS)
def test_offload_skips_an_update_that_is_not_finite_and_goes_on(runs, name):
    assert [bool(line.get("skipped")) for line in runs[1][f"spoiled-{name}"].metrics] == [False, True, False]


@pytest.mark.parametrize(("stage", "precision"), SMALL_BUCKETS)
def test_many_buckets_and_groups_change_nothing(runs, stage, precision):
    check = assert_same_as_plain if precision == "fp32" else assert_close_to_plain
    check(*run_and_plain(runs, f"small-{stage}-{precision}"))


def test_our_reduce_scatter_gives_the_gradient_of_deepspeeds_own_stage_2(runs):
    """After one update, Adam's first moment is a tenth of the gradient. They may differ by the rounding of bf16."""
    ours, theirs = (Checkpoint(runs[1][f"small-{stage}-bf16"].folder.checkpoint(1)) for stage in (1, 2))
    names = [name for name in ours.state["parameters"] if name.startswith("encoder")]
    moments = [{name: saved.read("exp_avg", name) for name in names} for saved in (ours, theirs)]
    assert relative_error(*moments) < 2**-8


@pytest.mark.gpu
def test_offload_from_a_gpu_follows_the_cpu_through_a_resume(tone_shards, tmp_path):
    keys = [f"data.path={tone_shards}", "model.width=64", "train.micro_batch_seconds=2"]
    legs = [[TINY_FLOW, *keys, f"train.deepspeed={name}", f"run.dir={tmp_path}/run"] for name in OFFLOADS]
    runs = {"first": [*legs[0], "train.stop_at=5"], "second": legs[1]}
    outcome = train_all(gpu_ranks(), runs, tmp_path, gpu=True)["second"]
    assert f"over {gpu_backend()}" in outcome.log
    assert_close_to_plain(outcome, plain_run(load_recipe(TINY_FLOW, keys)))
