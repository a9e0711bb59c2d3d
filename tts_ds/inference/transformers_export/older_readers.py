"""Adds the settings that transformers 4, and servers built on it, need in an export that transformers 5 has written.

Those readers silently ignore the keys that they do not know, and take defaults for the ones that they miss.
"""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

# The decoders of transformers 4 that have a rotary embedding for each kind of layer, and their key for the base of
# the sliding layers. The keys without a prefix describe the other layers.
_SLIDING_BASE_KEYS = {
    "gemma3_text": "rope_local_base_freq",
    "gemma3n_text": "rope_local_base_freq",
    "olmo3": "rope_theta",
}
_TOP_LEVEL_KEYS = ("rope_theta", "partial_rotary_factor")


def add_older_keys(folder: Path) -> None:
    """Write the settings in an export's config.json and tokenizer_config.json under transformers 4's names too."""
    config = _read(folder / "config.json")
    _write(folder / "config.json", config | {"torch_dtype": config["dtype"]} | _rope_keys(config))
    tokenizer = _read(folder / "tokenizer_config.json")
    _write(folder / "tokenizer_config.json", tokenizer | {"tokenizer_class": "PreTrainedTokenizerFast"})


def _rope_keys(config: Mapping[str, Any]) -> dict[str, Any]:
    """Return `rope_parameters` as the separate keys that it has replaced."""
    rope = config.get("rope_parameters") or {}
    if config["model_type"] in ("gpt_neox", "gpt_neox_japanese"):
        neox_names = {"rotary_emb_base": rope["rope_theta"], "rotary_pct": rope["partial_rotary_factor"]}
        return _separate_keys(rope) | neox_names
    if "rope_theta" in rope:
        return _separate_keys(rope)
    if sliding_key := _SLIDING_BASE_KEYS.get(config["model_type"]):
        return {sliding_key: rope["sliding_attention"]["rope_theta"]} | _separate_keys(rope["full_attention"])
    return {}


def _separate_keys(rope: Mapping[str, Any]) -> dict[str, Any]:
    keys = {key: rope[key] for key in _TOP_LEVEL_KEYS if key in rope}
    if rope.get("rope_type", "default") != "default":
        # transformers 5 prefers this to `rope_parameters`, and completes it from the keys above.
        keys["rope_scaling"] = {key: value for key, value in rope.items() if key not in _TOP_LEVEL_KEYS}
    return keys


def _read(path: Path) -> dict[str, Any]:
    return json.loads(path.read_text(encoding="utf-8"))


def _write(path: Path, settings: Mapping[str, Any]) -> None:
    path.write_text(json.dumps(settings, indent=2, sort_keys=True) + "\n", encoding="utf-8")
