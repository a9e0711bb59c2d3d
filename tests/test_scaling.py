"""The rule for a run's learning rate, warm-up and length, and the recipes that follow it."""

import pytest

from tts_ds.config import scaling
from tts_ds.config.load import load_recipe


@pytest.mark.parametrize("name", ["flow-small", "flow-base", "flow-large"])
def test_a_recipe_has_the_rules_rate_and_warm_up(name):
    recipe = load_recipe(name)
    rate = scaling.muon_rate(int(recipe.model["width"]), recipe.data.batch_seconds, recipe.train.updates)
    assert recipe.optimizer.learning_rate == pytest.approx(rate, rel=0.05)
    assert recipe.optimizer.warmup_updates == scaling.warmup_updates(recipe.train.updates)


@pytest.mark.parametrize(
    ("name", "weights", "hours"), [("flow-small", 53e6, 220), ("flow-base", 344e6, 20_000), ("flow-large", 1e9, 50_000)]
)
def test_a_recipe_has_the_rules_length_for_the_corpus_that_it_is_for(name, weights, hours):
    recipe = load_recipe(name)
    updates = scaling.length_in_updates(weights, recipe.data.batch_seconds, hours)
    assert recipe.train.updates == pytest.approx(updates, rel=0.05)


def test_a_larger_batch_keeps_the_audio_and_stays_on_the_rule():
    before = load_recipe("flow-base", ["optimizer.decay_updates=1000"])
    after = before.with_keys(scaling.keys_for_larger_batch(before, 4))
    assert (after.data.batch_seconds, after.train.updates, after.optimizer.decay_updates) == (13107.2, 300_000, 250)
    assert after.optimizer.learning_rate == pytest.approx(scaling.muon_rate(1024, 13107.2, 300_000), rel=0.05)
    assert after.train.ema_decay == pytest.approx(before.train.ema_decay**4)


def test_a_larger_batch_keeps_the_share_of_the_run_that_the_aid_and_the_prior_take():
    keys = scaling.keys_for_larger_batch(load_recipe("flow-f5"), 8)
    assert (keys["train.updates"], keys["model.aid_updates"], keys["eval.every"]) == (150_000, 12_500, 1250)
    keys = scaling.keys_for_larger_batch(load_recipe("flow-base"), 200)
    assert keys["model.prior_updates"] == 100 and "model.aid_updates" not in keys


def test_a_small_corpus_gets_a_length_with_its_rate_its_warm_up_and_its_prior():
    recipe = load_recipe("flow-base")
    after = load_recipe("flow-base", scaling.as_overrides(scaling.keys_for_corpus(recipe, 344_000_000, 300)))
    assert (after.train.updates, after.optimizer.warmup_updates, after.model["prior_updates"]) == (32_959, 659, "275")
    assert after.optimizer.learning_rate == pytest.approx(5.3e-4, rel=0.02)
    assert scaling.keys_for_corpus(recipe, 344_000_000, 1e-5)["train.updates"] == 1
