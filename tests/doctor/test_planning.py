"""Plans for a corpus that does not exist yet, and advice that removes the idleness that it reports."""

import pytest

from tests.harness.ranks import TINY_FLOW
from tts_ds.config.load import load_recipe
from tts_ds.doctor.render import describe
from tts_ds.doctor.run import DoctorOptions, examine


def planned(recipe, *keys, gpus=8, hours=60_000, **options):
    """Plan for H100s, with a network of 400 Gbit/s for each."""
    options = {"network_gigabits": 3200 if gpus > 8 else None} | options
    keys = ["eval.every=0", "vocoder.name=griffin-lim", *keys]
    found = examine(recipe, keys, DoctorOptions(trial=False, gpus=gpus, gpu="H100", hours=hours, **options))
    assert not found.problems
    return found


def test_hours_give_epochs_and_gpu_hours_without_any_shards(tmp_path):
    keys = ["data.batch_seconds=360", "train.updates=5000", f"run.dir={tmp_path}/run", "data.path=s3://not/there"]
    found = planned(TINY_FLOW, *keys, gpus=4, hours=250)
    assert found.epochs == pytest.approx(2, rel=0.1)
    assert found.as_given.gpu_hours.value == pytest.approx(4 * found.as_given.hours.value)
    assert "the plan is for 250 hours" in describe(found) and "GPU-hours" in describe(found)
    assert "the recipes' rule gives train.updates=" in found.checks["batch"]
    assert not list(tmp_path.iterdir())


def test_a_length_that_the_warm_up_outlasts_is_warned_of_and_the_rules_keys_mend_it():
    found = planned(TINY_FLOW, "optimizer.warmup_updates=10000000", "train.updates=9000000", gpus=1, hours=1)
    assert "outlasts the run" in next(warning.message for warning in found.warnings if warning.check == "recipe")
    keys = found.checks["batch"].partition("rule gives ")[2]
    assert any(f"or set {keys}." in warning.message for warning in found.warnings)
    followed = planned(TINY_FLOW, *keys.split(), gpus=1, hours=1)
    assert not any(warning.check in ("recipe", "batch") for warning in followed.warnings)


@pytest.mark.parametrize("hours", [0, -5, float("nan"), float("inf")])
def test_hours_that_are_no_corpus_are_refused(hours):
    [problem] = examine(TINY_FLOW, [], DoctorOptions(trial=False, hours=hours)).problems
    assert "Give the corpus's hours" in problem.message


def test_a_model_of_codes_is_planned_before_anything_is_encoded():
    assert planned("lm-tiny", gpus=1, hours=10).as_given.gpu_hours.value > 0


@pytest.mark.slow
def test_the_advice_for_too_many_gpus_keeps_them_busy_on_the_same_audio():
    # Enough workers that this machine's speed of decoding plays no part.
    found = planned("flow-base", "data.workers=24", gpus=64)
    assert found.as_given.idle_share > 0.5
    assert any("With the advised keys" in warning.message for warning in found.warnings)

    followed = planned("flow-base", "data.workers=24", *found.advised.keys, gpus=64)
    assert followed.as_given.idle_share < 0.25
    assert not any(warning.check == "speed" for warning in followed.warnings)
    assert followed.epochs == pytest.approx(found.epochs, rel=0.05)
    before, after = load_recipe("flow-base"), load_recipe("flow-base", found.advised.keys)
    factor = after.data.batch_seconds / before.data.batch_seconds
    assert after.optimizer.learning_rate == pytest.approx(before.optimizer.learning_rate * factor**0.5, rel=0.05)


@pytest.mark.slow
def test_storage_that_no_keys_can_make_up_for_is_named():
    found = planned("flow-base", "data.workers=24", gpus=64, storage_gigabits=65)
    [message] = [warning.message for warning in found.warnings if warning.check == "speed"]
    assert "With the advised keys, that falls to" in message and "Put the shards on faster storage" in message
