"""Merges a recipe with the keys that its run has saved, so that a resume need not repeat them. It needs no torch."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from tts_ds import config
from tts_ds.config.load import given_keys, load_recipe, recipe_of
from tts_ds.config.schema import Given, Recipe
from tts_ds.errors import UserError
from tts_ds.runs.branch import Parent
from tts_ds.runs.code_guard import check_stored_code, classes_in, trust_given_code
from tts_ds.runs.folder import STATE_FILE, RunFolder
from tts_ds.runs.migrations import migrated
from tts_ds.utils import documents

Keys = dict[str, Any]

# These keys hold for one start only, and never carry over to the next.
_OF_ONE_START = ("run.", "train.stop_at", "train.max_minutes", "train.profile", "cluster.device")
# A parent may be someone else's. Its accounts, its callbacks and what it chose to upload do not pass to a branch.
_NOT_INHERITED = ("wandb.", "tensorboard.recordings", "callbacks.")
_SOURCES = "data.sources."


def load_run_recipe(name: str, overrides: Sequence[str]) -> Recipe:
    """Load a recipe, and fill in the saved keys if its run.dir holds a run or it branches from one.

    A saved value is replaced only by the command line, or by a recipe that says something else of that key than it did
    at the last start.
    """
    given = given_keys(name, overrides)
    trust_given_code(given.by_key())
    run = RunFolder(str(given.by_key().get("run.dir") or ""))
    if not given.by_key().get("run.dir"):
        return load_recipe(name, overrides)
    parent = None if run.saved() else _parent_of(given, run)
    last = _first_readable(Path(parent.checkpoint) / STATE_FILE) if parent else _last_start(run)
    if not last:
        return load_recipe(name, overrides)
    # run.json shows what the last start decided for itself. This start goes on from what had been asked for.
    asked = config.flatten(last["recipe"]) | last.get("asked", {})
    saved = {key: value for key, value in asked.items() if not key.startswith(_OF_ONE_START)}
    changes = {key: value for key, value in given.by_key().items() if key.startswith(_OF_ONE_START)}
    if parent:
        saved = {key: value for key, value in saved.items() if not key.startswith(_NOT_INHERITED)}
        changes |= _named_again(given)
    changes |= _changed_in_recipe(given, last.get("given"), saved, run) | dict(given.typed)
    if changes.get("model.family", saved["model.family"]) != saved["model.family"]:
        saved = _without(saved, "model.")
    may_change_data = "run.allow_data_change" in changes or not run.saved()
    kept = _with_data_that_stays(saved, changes, given, last.get("given") or {}, may_change_data)
    keys = _without_emptied_sources(kept | changes)
    check_stored_code(classes_in(keys), Path(parent.checkpoint) if parent else run.path)
    return recipe_of(keys, given)


def _last_start(run: RunFolder) -> Keys | None:
    """Return the record of the last launch of a run that has saved: its run.json, or else a checkpoint's state."""
    states = [folder / STATE_FILE for folder in reversed(run.saved())]
    return _first_readable(run.description, *states) if states else None


def _parent_of(given: Given, run: RunFolder) -> Parent | None:
    """Return the checkpoint that the given keys branch from, if they set run.branch_from."""
    branch_from = recipe_of({"run.branch_from": given.by_key().get("run.branch_from")}, given).run.branch_from
    return Parent.to_start_from(branch_from, run) if branch_from else None


def _named_again(given: Given) -> Keys:
    """Return the W&B and callback keys that are given anew to a run that branches off another, except wandb.name."""
    return {
        key: value for key, value in given.by_key().items() if key.startswith(_NOT_INHERITED) and key != "wandb.name"
    }


def _first_readable(*paths: Path) -> Keys | None:
    """Return the first of these files that holds a readable recipe. Damage is reported later, with the checkpoints'."""
    for path in paths:
        with suppress(OSError, ValueError, KeyError, TypeError):
            described = documents.read_json(path)
            has_family = isinstance(described["recipe"]["model"]["family"], str)
            if has_family and isinstance(described.get("asked", {}), dict):
                return migrated(described)
    return None


def _changed_in_recipe(given: Given, before: Mapping[str, Any] | None, saved: Keys, run: RunFolder) -> Keys:
    """Return the keys that the recipe sets differently than when the run was last launched.

    None comes from the shipped recipe that the run began with, because its values change between releases.
    """
    if before is None:
        _refuse_doubtful(given, saved, run)
        return {}
    if before["shipped_name"] != given.shipped_name:
        return {**given.shipped, **given.written}
    return {key: value for key, value in given.written.items() if before["written"].get(key) != value}


def _refuse_doubtful(given: Given, saved: Keys, run: RunFolder) -> None:
    """Refuse a recipe file that differs from its run, of the old format 1, until the command line says which holds.

    That format does not record whether the file was edited, or an override was merely left off the command line.
    """
    if not given.written:
        return
    written = {key: value for key, value in given.written.items() if not key.startswith(_OF_ONE_START)}
    stored = {key: config.as_text(value) for key, value in saved.items()}
    parsed = config.flatten(recipe_of(written, given).to_dict())
    doubtful = [
        f"{key}={config.as_text(written[key])} in the file, and {key}={stored[key]} in the run"
        for key in written
        if key not in given.typed and key in stored and not config.is_same(parsed.get(key), saved[key])
    ]
    if doubtful:
        problem = f"The recipe differs from the last start of {run.path}. Add the KEY=VALUE that you mean, this once."
        raise UserError("\n  ".join([problem, *doubtful]))


def _with_data_that_stays(
    saved: Keys, changes: Keys, given: Given, before: Mapping[str, Any], may_change: bool
) -> Keys:
    """Return the saved keys without the sources, or the single data.path, that this launch replaces or drops."""
    if changes.get("data.path"):
        return _without(saved, _SOURCES)
    if _source_names(changes):
        saved = saved | {"data.path": ""}
    for name in _source_names(before.get("written", {})) - _source_names(given.by_key()):
        saved = _without(saved, f"{_SOURCES}{name}.")
    unnamed = _source_names(saved) - _source_names(given.by_key())
    if unnamed and _source_names(given.typed) & _source_names(saved) and may_change:
        key = f"{_SOURCES}{min(unnamed)}.path"
        raise UserError(
            f"The command names some of the run's sources, but not {min(unnamed)}. "
            f"Add {key}={saved[key]} to keep it, or {key}= to drop it."
        )
    return saved


def _without_emptied_sources(keys: Keys) -> Keys:
    """Return the keys without those of any source whose path is set to nothing."""
    for name in _source_names(keys):
        if keys[f"{_SOURCES}{name}.path"] == "":
            keys = _without(keys, f"{_SOURCES}{name}.")
    return keys


def _source_names(keys: Mapping[str, Any]) -> set[str]:
    """Return each NAME for which the keys have data.sources.NAME.path."""
    return {key.split(".")[2] for key in keys if key.startswith(_SOURCES) and key.split(".")[3:] == ["path"]}


def _without(keys: Keys, prefix: str) -> Keys:
    return {key: value for key, value in keys.items() if not key.startswith(prefix)}
