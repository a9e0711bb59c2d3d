"""The rule by which a run's learning rate, warm-up and length follow its model's width and its batch.

docs/internals/recipes.md says which parts of it were measured.
"""

import math
from collections.abc import Mapping
from typing import Any

from tts_ds.config.schema import Recipe

# The rule is anchored at a small run that can be swept on a CPU: its best rate under Muon, and its size.
_RATE, _WIDTH, _BATCH_SECONDS, _HOURS_SEEN = 2.6e-3, 128, 32, 26.7
# Theory asks for 1/2 in the matrices that Muon steps, and 1 in those that AdamW does. A sweep gives about their mean.
_WIDTH_EXPONENT = 3 / 4
# Longer runs want lower rates, by about this power of their length (Bjorck et al., 2024).
_LENGTH_EXPONENT = 1 / 3
# F5-TTS's 336M weights see 1.1 million hours in all.
_HOURS_A_WEIGHT = 3.25e-3
_MOST_EPOCHS = 100
_WARMUP_SHARE, _LONGEST_WARMUP = 0.02, 5000
# An aligner needs its prior for about this many updates at any batch, and nothing is worth measuring more often.
_SHORTEST_SPAN = 100
_LEAST_SHORTENING = 1.5


def muon_rate(width: int, batch_seconds: float, updates: int) -> float:
    """Return the peak learning rate for a flow model that Muon trains from scratch."""
    hours_seen = batch_seconds * updates / 3600
    by_length = (_HOURS_SEEN / hours_seen) ** _LENGTH_EXPONENT
    by_width = (_WIDTH / width) ** _WIDTH_EXPONENT
    return _RATE * by_width * math.sqrt(batch_seconds / _BATCH_SECONDS) * by_length


def length_in_updates(weights: int, batch_seconds: float, corpus_hours: float) -> int:
    """Return the length of a run: audio in proportion to the weights, but no more than 100 epochs."""
    return round(min(_HOURS_A_WEIGHT * weights, _MOST_EPOCHS * corpus_hours) * 3600 / batch_seconds)


def warmup_updates(updates: int) -> int:
    """Return the length of the warm-up for a run of this many updates."""
    return min(_LONGEST_WARMUP, round(_WARMUP_SHARE * updates))


def keys_for_larger_batch(recipe: Recipe, factor: int) -> dict[str, Any]:
    """Return the keys under which a run sees the same audio in batches that are `factor` times as large."""
    optimizer, updates = recipe.optimizer, math.ceil(recipe.train.updates / factor)
    # The higher rate needs its warm-up, which therefore shrinks only as far as the rule's.
    least_warmup = min(optimizer.warmup_updates, warmup_updates(updates))
    keys = {
        "data.batch_seconds": _rounded(recipe.data.batch_seconds * factor, 8),
        "optimizer.learning_rate": _rounded(optimizer.learning_rate * math.sqrt(factor), 2),
        "optimizer.warmup_updates": max(least_warmup, optimizer.warmup_updates // factor),
        "train.updates": updates,
    }
    if recipe.train.ema_decay:
        # The average then spans as much audio as before.
        keys["train.ema_decay"] = 1 - _rounded(1 - recipe.train.ema_decay**factor, 2)
    return keys | _spans_of_updates(recipe, factor)


def keys_for_corpus(recipe: Recipe, weights: int, corpus_hours: float) -> dict[str, Any]:
    """Return the rule's length for a flow model that trains from scratch, and the keys that go with that length."""
    batch_seconds = recipe.data.batch_seconds
    updates = max(1, length_in_updates(weights, batch_seconds, corpus_hours))
    keys: dict[str, Any] = {"train.updates": updates, "optimizer.warmup_updates": warmup_updates(updates)}
    if recipe.optimizer.name == "muon":
        rate = muon_rate(int(recipe.model["width"]), batch_seconds, updates)
        keys["optimizer.learning_rate"] = _rounded(rate, 2)
    # The alignment is found no later in a longer run, so the spans only ever shrink.
    if (factor := recipe.train.updates / updates) >= _LEAST_SHORTENING:
        keys |= _spans_of_updates(recipe, factor)
    return keys


def as_overrides(keys: Mapping[str, Any]) -> list[str]:
    """Return numeric keys as they are typed on a command line."""
    return [f"{key}={value:.10g}" for key, value in keys.items()]


def _spans_of_updates(recipe: Recipe, factor: float) -> dict[str, int]:
    """Return the keys that count updates, for a run of `factor` times fewer in which each keeps its share."""
    spans = {
        **{f"model.{key}": int(value) for key, value in recipe.model.items() if key.endswith("_updates")},
        "optimizer.decay_updates": recipe.optimizer.decay_updates,
        "train.held_out_every": recipe.train.held_out_every,
        "eval.every": recipe.eval.every,
        "checkpoint.milestone_every": recipe.checkpoint.milestone_every,
    }
    # Only a model that pads its text has an aid.
    if recipe.model.get("alignment") != "filler":
        spans.pop("model.aid_updates", None)
    return {key: max(min(span, _SHORTEST_SPAN), round(span / factor)) for key, span in spans.items() if span}


def _rounded(value: float, digits: int) -> float:
    return float(f"{value:.{digits}g}")
