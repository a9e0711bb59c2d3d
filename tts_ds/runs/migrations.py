"""What an earlier checkpoint's state, run.json or bundle's manifest meant, in today's fields."""

from typing import Any

_ADDED_IN_2 = {
    "front_end": 1,
    "unseen_tokens": [],
    # Languages and excluded paths were compared as they were spelled, so the run drew on fewer clips, or more.
    "matches_as_spelled": True,
}
_WITHOUT_NORMALIZER = {"spoken_forms": 1, "text_libraries": None, "text_language": "", "languages": None}
# Keys whose default is not what a run did before it had them.
_EARLIER_KEYS: dict[str, dict[str, Any]] = {
    "text": {"normalizer": "none"},
    "optimizer": {"name": "adamw"},
    "train": {"spike_threshold": 0},
    "eval": {"mos_model": None, "prompts": False, "precision": "fp32"},
}


def migrated(stored: dict[str, Any]) -> dict[str, Any]:
    stored = _WITHOUT_NORMALIZER | (_ADDED_IN_2 if stored["version"] < 2 else {}) | stored
    if not isinstance(recipe := stored.get("recipe"), dict):
        return stored
    sections = {name: keys | recipe[name] for name, keys in _EARLIER_KEYS.items() if isinstance(recipe.get(name), dict)}
    return stored | {"recipe": recipe | sections}
