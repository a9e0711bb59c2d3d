"""Brings a stored state.json, run.json or bundle's manifest up to today's fields, with the meaning that it had."""

from typing import Any, cast

from tts_ds.config.load import REMOVED_KEYS
from tts_ds.runs.state import State

_ADDED_IN_2 = {
    "front_end": 1,
    "unseen_tokens": [],
    # Format 1 compared languages and excluded paths as they were spelled, which selects other clips than today.
    "matches_as_spelled": True,
}
_WITHOUT_NORMALIZER = {"spoken_forms": 1, "text_libraries": None, "text_language": "", "languages": None}
# What runs did before these keys existed, where that is not today's default.
_EARLIER_KEYS: dict[str, dict[str, Any]] = {
    "text": {"normalizer": "none"},
    "optimizer": {"name": "adamw"},
    "train": {"spike_threshold": 0},
    "eval": {"mos_model": None, "prompts": False, "precision": "fp32"},
}


def migrated(stored: dict[str, Any]) -> dict[str, Any]:
    """Return the stored document with the text settings and recipe keys that its release did not write."""
    stored = _WITHOUT_NORMALIZER | (_ADDED_IN_2 if stored["version"] < 2 else {}) | stored
    if not isinstance(recipe := stored.get("recipe"), dict):
        return stored
    recipe = dict(recipe)
    for section, earlier in _EARLIER_KEYS.items():
        if isinstance(recipe.get(section), dict):
            recipe[section] = earlier | recipe[section]
    for key in REMOVED_KEYS:
        section, _, name = key.partition(".")
        if isinstance(recipe.get(section), dict):
            recipe[section] = {other: value for other, value in recipe[section].items() if other != name}
    return stored | {"recipe": recipe}


def migrated_state(stored: dict[str, Any]) -> State:
    """Return a checkpoint's state with every field of today's format."""
    absent: dict[str, Any] = {"given": None, "parent": None, "rate": None, "slices": None}
    absent |= {"has_ema": True, "speaks": True, "frozen": {}, "phase_starts": {}, "protected": []}
    return cast(State, absent | migrated(stored))
