"""Whether a run folder can be started or continued with this recipe and these shards."""

import json
import time
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

from tts_ds import config
from tts_ds.config.schema import Recipe
from tts_ds.distributed.world import World
from tts_ds.errors import UserError
from tts_ds.models import parse_model
from tts_ds.runs import jsonl, slices
from tts_ds.runs.branch import Parent
from tts_ds.runs.checkpoint import Checkpoint, DamagedCheckpointError, fault_in, newest_whole
from tts_ds.runs.folder import FORMAT_VERSION, RunFolder
from tts_ds.text.tokenizer import Tokenizer
from tts_ds.train.start.inherited_keys import with_every_model_key
from tts_ds.utils import documents
from tts_ds.utils.files import write_atomically

# These decide what the weights mean. Keys that decide which clips come when are in data_state.py.
_FIXED = ("model.", "audio.", "text.", "finetune.", "train.seed")


def find(run: RunFolder, recipe: Recipe, world: World) -> tuple[Checkpoint | None, Parent | None]:
    """The checkpoint to go on from, or None for a new run, and a branch's parent. The ranks share the verifying."""
    given = recipe.run.branch_from
    parent = world.run_on_rank0(lambda: Parent.to_start_from(given, run)) if given else None
    saved = world.run_on_rank0(lambda: _saved(run, recipe)) or ([Path(parent.checkpoint)] if parent else [])
    if not saved:
        return None, None

    def fault(path: Path) -> str | None:
        return next(filter(None, world.gather(world.run_on_all(lambda: fault_in(path, world.rank, world.size)))), None)

    try:
        path = newest_whole(saved, fault, world.warn)
    except DamagedCheckpointError as error:
        raise world.logged(error) from None
    checkpoint = world.run_on_all(lambda: Checkpoint(path))
    if checkpoint.index is None:
        _index_together(checkpoint, world)
    recorded = checkpoint.state.get("parent")
    return checkpoint, parent or (Parent(**recorded) if recorded else None)


def _index_together(checkpoint: Checkpoint, world: World) -> None:
    """Each rank reads the headers of its share of the files."""
    files = checkpoint.state["ranks"]
    own = range(world.rank * files // world.size, (world.rank + 1) * files // world.size)
    headers = world.gather(world.run_on_all(lambda: [checkpoint.slices_in(rank) for rank in own]))
    checkpoint.index = slices.index_of(header for share in headers for header in share)
    checkpoint.release()


def resuming_keys(checkpoint: Checkpoint, recipe: Recipe) -> Mapping[str, Any]:
    """The keys under `model.` that the family lets a resume change."""
    (family, before), (wanted, now) = parse_model(checkpoint.recipe.model), parse_model(recipe.model)
    return family.resuming_keys(before, now, checkpoint.update) if family is wanted else {}


def refuse_changes(run: RunFolder, checkpoint: Checkpoint, recipe: Recipe, world: World, is_new_branch: bool) -> None:
    if differences := world.run_on_rank0(lambda: _differences(checkpoint, recipe)):
        other = "start from it with finetune.source instead" if is_new_branch else "choose a new run.dir"
        raise world.logged(refusal(run, differences, f"Undo them, or {other}."))
    if is_new_branch and checkpoint.update >= min(recipe.train.updates, recipe.train.stop_at or recipe.train.updates):
        problem = f"{checkpoint.path} is at update {checkpoint.update}, so the branch would have nothing to do."
        raise world.logged(UserError(f"{problem} Raise train.updates or train.stop_at, which count from the start."))


def _saved(run: RunFolder, recipe: Recipe) -> list[Path]:
    if not (saved := run.saved()):
        if recipe.run.resume == "required":
            raise UserError(f"run.resume is required, but {run.path} holds no checkpoint. Check run.dir.")
        _refuse_foreign_files(run)
        _refuse_lost_checkpoints(run)
        if not recipe.run.branch_from and (parent := Parent.recorded_in(run)):
            raise UserError(f"{run.path} is a branch that has not saved yet. Add run.branch_from={parent.checkpoint}.")
    return saved


def refusal(run: RunFolder, differences: Sequence[str], fix: str) -> UserError:
    return UserError("\n  ".join([f"{run.path} holds a run that cannot go on with these changes. {fix}", *differences]))


def changed_keys(before: Recipe, after: Recipe) -> dict[str, str]:
    old, new = (config.flatten(json.loads(json.dumps(recipe.to_dict()))) for recipe in (before, after))
    changed = [key for key in old | new if old.get(key) != new.get(key)]
    return {key: f"{key} was {old.get(key)} and is now {new.get(key)}" for key in changed}


def claim(run: RunFolder, recipe: Recipe, done: int, parent: Parent | None) -> None:
    """Record how the run was last started, and set aside the damaged checkpoints that it has passed over."""
    described = {"version": FORMAT_VERSION, "recipe": recipe.to_dict(), "given": recipe.given.stored()}
    described |= {"parent": asdict(parent)} if parent else {}
    if run.saved():
        run.has_saved.touch()
    write_atomically(run.description, json.dumps(described, indent=1))
    for path in run.saved():
        if run.update_of(path) > done:
            path.rename(path.with_name(f"damaged-{path.name}-{time.time_ns()}"))


def _differences(checkpoint: Checkpoint, recipe: Recipe) -> list[str]:
    # A model key that is newer than the checkpoint had its default then.
    changes = changed_keys(with_every_model_key(checkpoint.recipe), recipe)
    free = {"text.tokenizer", *(f"model.{key}" for key in resuming_keys(checkpoint, recipe))}
    found = [change for key, change in changes.items() if key.startswith(_FIXED) and key not in free]
    # The run has its own copy, with any tokens that it added.
    if (path := recipe.text.tokenizer) and "text.tokenizer" in recipe.given.by_key():
        given = Tokenizer.load(path).symbols
        if Tokenizer(checkpoint.tokenizer).symbols[: len(given)] != given:
            found.append(f"{path} is not the tokenizer that it was trained with")
    return found


def _refuse_foreign_files(run: RunFolder) -> None:
    try:
        ours = {"version", "recipe"} <= documents.read_json(run.description).keys()
    except (OSError, ValueError, AttributeError):
        ours = False
    for path in (run.description, run.metrics, run.monitor, run.damaged, run.held_out, run.samples, run.checkpoints):
        if path.exists() and not ours:
            raise UserError(
                f"{path} is damaged or not from a tts_ds run, and would be overwritten. Choose another run.dir."
            )


def _refuse_lost_checkpoints(run: RunFolder) -> None:
    """A run that died before its first checkpoint starts again. One that has had a checkpoint never does."""
    if run.has_saved.exists() or any(run.checkpoints.glob("[!.]*")) or _saved_under_format_1(run):
        raise UserError(
            f"{run.path} holds a run that has saved, but {run.checkpoints} has no checkpoint named like "
            f"{run.checkpoint(1000).name}. Put one back to resume, or choose a new run.dir to start afresh."
        )


def _saved_under_format_1(run: RunFolder) -> bool:
    """Such a folder has no mark of it, so its metrics must tell."""
    if not run.description.exists() or (described := documents.read_json(run.description))["version"] != 1:
        return False
    keys = config.flatten(described["recipe"])
    due = min(
        filter(None, (keys.get(key) for key in ("checkpoint.every", "train.updates", "train.stop_at"))), default=1
    )
    is_saving = any(run.checkpoints.glob(".update-*.tmp"))
    return not is_saving and any(line["update"] >= due for line in jsonl.read_lines(run.metrics))
