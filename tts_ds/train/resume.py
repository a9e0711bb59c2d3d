"""Whether a run folder can be started or continued with this recipe and these shards."""

import json
from collections.abc import Sequence
from pathlib import Path

from tts_ds import config
from tts_ds.checkpoint import Checkpoint
from tts_ds.errors import UserError
from tts_ds.recipe import Recipe
from tts_ds.run_folder import FORMAT_VERSION, RunFolder
from tts_ds.storage import write_atomically
from tts_ds.text.tokenizer import Tokenizer

# These decide what the weights mean. Keys that decide which clips come when are in data_history.py.
_FIXED = ("model.", "audio.", "text.", "train.seed")


def find(run: RunFolder, recipe: Recipe) -> Path | None:
    """The checkpoint to go on from, or None for a new run."""
    if not run.saved():
        if recipe.run.resume == "required":
            raise UserError(f"run.resume is required, but {run.path} holds no checkpoint. Check run.dir.")
        _refuse_foreign_files(run)
        return None
    checkpoint = Checkpoint(run.saved()[-1])
    if differences := _differences(checkpoint, recipe):
        raise refusal(run, differences, "Undo them, or choose a new run.dir.")
    return checkpoint.path


def refusal(run: RunFolder, differences: Sequence[str], fix: str) -> UserError:
    return UserError("\n  ".join([f"{run.path} holds a run that cannot go on with these changes. {fix}", *differences]))


def changed_keys(before: Recipe, after: Recipe) -> dict[str, str]:
    old, new = (config.flatten(json.loads(json.dumps(recipe.to_dict()))) for recipe in (before, after))
    changed = [key for key in old | new if old.get(key) != new.get(key)]
    return {key: f"{key} was {old.get(key)} and is now {new.get(key)}" for key in changed}


def claim(run: RunFolder, recipe: Recipe) -> None:
    """Make the folder, and record how it was last started."""
    try:
        run.path.mkdir(parents=True, exist_ok=True)
        write_atomically(run.description, json.dumps({"version": FORMAT_VERSION, "recipe": recipe.to_dict()}, indent=1))
    except OSError as error:
        raise UserError(f"run.dir is {run.path}, which cannot be written ({error}). Choose another.") from error


def _differences(checkpoint: Checkpoint, recipe: Recipe) -> list[str]:
    changes = changed_keys(checkpoint.recipe, recipe)
    found = [change for key, change in changes.items() if key.startswith(_FIXED) and key != "text.tokenizer"]
    if recipe.text.tokenizer and Tokenizer.load(recipe.text.tokenizer).model != checkpoint.tokenizer:
        found.append(f"{recipe.text.tokenizer} is not the tokenizer that it was trained with")
    return found


def _refuse_foreign_files(run: RunFolder) -> None:
    try:
        ours = {"version", "recipe"} <= json.loads(run.description.read_bytes()).keys()
    except (OSError, ValueError, AttributeError):
        ours = False
    for path in (run.description, run.metrics, run.monitor, run.damaged, run.held_out, run.samples, run.checkpoints):
        if path.exists() and not ours:
            raise UserError(
                f"{path} was not written by a tts_ds run, and would be overwritten. Choose another run.dir."
            )
