"""Keeps code that came with a run, a checkpoint or a bundle from being imported. This file loads without torch.

A stored recipe names classes as `package.module:Class`, and a stranger may have chosen those names. Whatever reads
one calls `check_stored_code` before anything is imported: `Checkpoint`, `Bundle`, and the keys of a resume or a branch.
"""

import re
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from tts_ds import config
from tts_ds.errors import UserError
from tts_ds.runs.branch import run_folder_of
from tts_ds.utils import imports, startup

_ROLES = {"model.family": "family", "text.normalizer": "normaliser", "data.codec": "codec"}
_CALLBACK_KEY = re.compile(r"callbacks\..+\.class")
_named_by_user: set[str] = set()


def classes_in(keys: Mapping[str, Any]) -> dict[str, str]:
    """Return each `package.module:Class` among these dotted recipe keys, with the word for what it is."""
    classes = {}
    for key, value in keys.items():
        role = "callback" if _CALLBACK_KEY.fullmatch(key) else _ROLES.get(key)
        if role and ":" in str(value):
            classes[str(value)] = role
    return classes


def classes_of_model(state: Mapping[str, Any]) -> dict[str, str]:
    """Return the classes that the model of a checkpoint's state or a bundle's manifest needs. No callback is one."""
    recipe = {section: keys for section, keys in state["recipe"].items() if section != "callbacks"}
    classes = classes_in(config.flatten(recipe))
    for kind in state.get("setup", {}).get("features", {}).values():
        if ":" in kind["extractor"]:
            classes[kind["extractor"]] = "extractor"
    return classes


def trust_given_code(given: Mapping[str, Any]) -> None:
    """Let the classes that the user's own recipe or command names be imported, wherever they lie."""
    for name in classes_in(given):
        _named_by_user.add(name)
        imports.look_in_working_folder_for(name)


def check_stored_code(classes: Mapping[str, str], path: Path) -> None:
    """Refuse each class whose import would run a file inside `path`, or inside the run that `path` belongs to."""
    folders = [path, run_folder_of(path) or path]
    for name, role in classes.items():
        if name in _named_by_user or is_imported(name):
            continue
        for file in imports.sources_of(name):
            for folder in folders:
                if _is_inside(file, folder):
                    raise UserError(
                        f"{folder} needs the {role} {name!r}, whose code came with it, and is not run. "
                        "If you trust that code, install it elsewhere."
                    )
        if startup.was_given_working_folder:
            imports.look_in_working_folder_for(name)


def is_imported(name: str) -> bool:
    """Return whether this program has the class `package.module:Class` already."""
    module, _, class_name = name.partition(":")
    return isinstance(getattr(sys.modules.get(module), "__dict__", {}).get(class_name), type)


def _is_inside(file: Path, folder: Path) -> bool:
    """Return whether a file lies in a folder, with both paths taken as spelled or with their links followed."""
    return any(
        path.is_relative_to(base)
        for path in (file.absolute(), file.resolve())
        for base in (folder.absolute(), folder.resolve())
    )
