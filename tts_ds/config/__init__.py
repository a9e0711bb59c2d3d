"""Defines a recipe's keys, reads recipes, and checks their values. Nothing here loads torch."""

from tts_ds.config.keys import as_text, flatten, is_same, merge, nested
from tts_ds.config.validation import UnknownKeyError, bounded, dotted_keys, parse, run_state

__all__ = [
    "UnknownKeyError",
    "as_text",
    "bounded",
    "dotted_keys",
    "flatten",
    "is_same",
    "merge",
    "nested",
    "parse",
    "run_state",
]
