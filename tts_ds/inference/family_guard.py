"""Checks that the classes which a stored model names are installed, in addition to the rule of runs/code_guard.py."""

import ast
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from tts_ds.errors import UserError
from tts_ds.models import FAMILIES
from tts_ds.runs.code_guard import classes_of_model, is_imported
from tts_ds.text import spoken
from tts_ds.utils import imports
from tts_ds.utils.files import user_path


def check_installed(state: Mapping[str, Any], folder: Path, must_define: bool) -> None:
    """Refuse a model whose family, normaliser or extractor is neither shipped nor installed.

    With `must_define`, each module's source, which is read and not run, must import tts_ds and define the class.
    """
    recipe, classes = state["recipe"], classes_of_model(state)
    family = str(recipe.get("model", {}).get("family"))
    if family not in FAMILIES:
        classes[family] = "family"
    normalizer = str(recipe.get("text", {}).get("normalizer", spoken.STANDARD))
    if normalizer not in spoken.SHIPPED:
        classes[normalizer] = "normaliser"
    for name, role in classes.items():
        # A run may keep its codec in a folder whose name has a colon.
        is_folder = role in ("codec", "extractor") and user_path(name).exists()
        if not (is_folder or is_imported(name)) and (problem := _problem_with(name, must_define)):
            raise UserError(f"{folder} needs the {role} {name!r}, {problem}.")


def _problem_with(name: str, must_define: bool) -> str | None:
    """Return why the class `package.module:Class` may not be imported, as the end of a sentence, or None."""
    module, _, class_name = name.partition(":")
    if not all(word.isidentifier() for word in (*module.split("."), class_name)):
        return "which this tts_ds does not have. Upgrade tts_ds"
    source = imports.installed_source(name)
    if source is None:
        return "which is not installed. Install it, or add its folder to PYTHONPATH"
    if must_define and not _defines(source, class_name):
        return f"but {source} does not both import tts_ds and define that class, so it is not run. Check the name"
    return None


def _defines(source: Path, class_name: str) -> bool:
    """Return True if a source file imports tts_ds and defines the class. The file is parsed, and never run."""
    try:
        nodes = list(ast.walk(ast.parse(source.read_bytes())))
    except (OSError, SyntaxError, ValueError):
        return False
    imported = [node.module or "" for node in nodes if isinstance(node, ast.ImportFrom)]
    imported += [alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names]
    return any(name.partition(".")[0] == "tts_ds" for name in imported) and any(
        isinstance(node, ast.ClassDef) and node.name == class_name for node in nodes
    )
