"""Whether a run folder can be started or continued with this recipe and these shards."""

import json
from collections.abc import Sequence
from pathlib import Path

from tts_ds import config
from tts_ds.checkpoint import Checkpoint
from tts_ds.data.sources import Source
from tts_ds.errors import UserError
from tts_ds.recipe import Recipe
from tts_ds.run_folder import FORMAT_VERSION, RunFolder
from tts_ds.storage import write_atomically
from tts_ds.text.tokenizer import Tokenizer

# These decide what the weights mean and which clips come when. All other keys may change between starts.
_FIXED = ("model.", "audio.", "text.", "data.", "train.seed")
_FREE = (".path", "data.exclude", "data.workers", "text.tokenizer")


def find(run: RunFolder, recipe: Recipe, sources: Sequence[Source]) -> Path | None:
    """The checkpoint to go on from, or None for a new run."""
    if not run.saved():
        if recipe.run.resume == "required":
            raise UserError(f"run.resume is required, but {run.path} holds no checkpoint. Check run.dir.")
        _refuse_foreign_files(run)
        return None
    checkpoint = Checkpoint(run.saved()[-1])
    if differences := _differences(checkpoint, recipe, sources):
        raise UserError(
            f"{run.path} holds a run that cannot go on with these changes. Undo them, or choose a new run.dir.\n"
            + "\n".join(f"  {difference}" for difference in differences)
        )
    return checkpoint.path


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


def _differences(checkpoint: Checkpoint, recipe: Recipe, sources: Sequence[Source]) -> list[str]:
    changes = changed_keys(checkpoint.recipe, recipe)
    found = [change for key, change in changes.items() if key.startswith(_FIXED) and not key.endswith(_FREE)]
    for source in sources:
        now = source.describe()
        before = checkpoint.state["data"].get(source.name, now)
        if before["fingerprint"] != now["fingerprint"]:
            sizes = [f"{data['clips']} clips, {data['seconds'] / 3600:.2f} hours" for data in (before, now)]
            found.append(f"{source.index.location} ({sizes[1]}) is not the corpus that it was trained on ({sizes[0]})")
        if before["exclusions"] != now["exclusions"]:
            found.append(f"data.exclude leaves other clips out of {source.index.location}")
    if recipe.text.tokenizer and Tokenizer.load(recipe.text.tokenizer).model != checkpoint.tokenizer:
        found.append(f"{recipe.text.tokenizer} is not the tokenizer that it was trained with")
    return found


def _refuse_foreign_files(run: RunFolder) -> None:
    try:
        ours = {"version", "recipe"} <= json.loads(run.description.read_bytes()).keys()
    except (OSError, ValueError, AttributeError):
        ours = False
    for path in (run.description, run.metrics, run.monitor, run.samples, run.checkpoints):
        if path.exists() and not ours:
            raise UserError(
                f"{path} was not written by a tts_ds run, and would be overwritten. Choose another run.dir."
            )
