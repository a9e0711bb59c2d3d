"""Builds the user's own callbacks from the `callbacks` section of a recipe."""

import dataclasses
from collections.abc import Mapping
from typing import Any

from tts_ds import config
from tts_ds.errors import UserError
from tts_ds.train.callbacks.base import Callback
from tts_ds.utils.imports import import_class


def user_callbacks(sections: Mapping[str, Mapping[str, Any]]) -> dict[str, Callback]:
    """Import and build the callbacks that a recipe names, and return them by their dotted keys.

    Each section has a `class`. If that is a dataclass, the section's other keys are its fields.
    """
    callbacks: dict[str, Any] = {}
    for name, section in sections.items():
        key, options = f"callbacks.{name}", dict(section)
        if "class" not in options:
            raise UserError(f"{key}.class is not set. Set it to package.module:Class.")
        if not (path := options.pop("class")):
            continue
        found = import_class(str(path), f"{key}.class", Callback)
        if options and not dataclasses.is_dataclass(found):
            raise UserError(f"{key}.{min(options)} is set, but {path} takes no keys. Make it a dataclass with fields.")
        try:
            callbacks[key] = config.parse(found, options, key) if dataclasses.is_dataclass(found) else found()
        except TypeError as error:
            raise UserError(f"{path} cannot be made ({error}). Give its fields as {key}.FIELD=VALUE.") from error
    return callbacks
