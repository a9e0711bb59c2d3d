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
