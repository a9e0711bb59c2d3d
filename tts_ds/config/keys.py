"""Converts between dotted keys, such as `train.updates`, and the nested sections that they stand for."""

from collections.abc import Mapping
from typing import Any

from tts_ds.errors import UserError
from tts_ds.utils.documents import DEEPEST


def flatten(values: Mapping[str, Any], key: str = "") -> dict[str, Any]:
    """Return nested mappings as one mapping with dotted keys, each of which starts with the prefix `key`."""
    flat: dict[str, Any] = {}
    for name, value in values.items():
        flat |= flatten(value, dotted(key, name)) if isinstance(value, Mapping) else {dotted(key, name): value}
    return flat


def nested(values: Mapping[str, Any]) -> dict[str, Any]:
    """Return the same values with their dotted keys turned into nested sections."""
    sections: dict[str, Any] = {}
    for key, value in flatten(values).items():
        if key.count(".") > DEEPEST:
            raise UserError(f"The key {key[:60]}... has more than {DEEPEST} parts. Check it.")
        for name in reversed(key.split(".")):
            value = {name: value}
        sections = merge(sections, value)
    return sections


def merge(base: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    """Return a copy of `base` with the values of `changes` laid over it, section by section."""
    merged = dict(base)
    for name, value in changes.items():
        both_sections = isinstance(value, Mapping) and isinstance(merged.get(name), Mapping)
        merged[name] = merge(merged[name], value) if both_sections else value
    return merged


def as_text(value: Any) -> str:
    """Return a key's value as a user would type it after KEY= on the command line."""
    if isinstance(value, list | tuple):
        return ",".join(map(as_text, value))
    if isinstance(value, bool):
        return str(value).lower()
    return "" if value is None else str(value)


def is_same(one: Any, other: Any) -> bool:
    """Return whether two values of a key are equal. Either may still be the text that was typed."""
    first, second = (number_or_text(as_text(value).strip("[]").replace(" ", "")) for value in (one, other))
    return first == second


def number_or_text(text: str) -> int | float | str:
    """Return the text as an integer or a float if it reads as one, and otherwise unchanged."""
    for kind in (int, float):
        try:
            return kind(text)
        except ValueError:
            continue
    return text


def dotted(key: str, name: object) -> str:
    """Join a section's dotted key and a name inside that section."""
    return f"{key}.{name}" if key else str(name)
