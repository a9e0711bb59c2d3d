"""Finds out whether a job begins a run, fine-tunes a model, resumes a run or branches from one."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from tts_ds import config
from tts_ds.config.schema import Recipe
from tts_ds.distributed.world import World
from tts_ds.errors import UserError
from tts_ds.inference.loading import StoredModel, open_model
from tts_ds.runs import jsonl, slices
from tts_ds.runs.branch import Parent
from tts_ds.runs.checkpoint import Checkpoint, DamagedCheckpointError, fault_in, newest_whole
from tts_ds.runs.folder import RunFolder
from tts_ds.utils import documents


@dataclass(frozen=True)
class Start:
    """Whether a job begins a run, fine-tunes, resumes or branches off a run, with its checkpoint or base model.

    A branch or a fine-tuning run that has saved once is a `resume` like any other.
    """

    kind: Literal["new", "finetune", "resume", "branch"]
    run: RunFolder
    # The checkpoint that a resume or a branch goes on from.
    checkpoint: Checkpoint | None = None
    # Where the run branched off. It is also set when a branch is resumed.
    parent: Parent | None = None
    # The model whose weights a fine-tuning run starts with.
    base_model: StoredModel | None = None

    @property
    def update(self) -> int:
        """The number of updates that were done before this job began."""
        return self.checkpoint.update if self.checkpoint else 0

    @property
    def home(self) -> RunFolder:
        """The run that holds the checkpoint to start from. For a run that is just branching off, that is its parent."""
        return self.parent.run if self.kind == "branch" and self.parent else self.run

    def refusal(self, differences: list[str], fix: str) -> UserError:
        """Return the error for changes that the stored run cannot go on with."""
        problem = f"{self.home.path} holds a run that cannot go on with these changes. {fix}"
        return UserError("\n  ".join([problem, *differences]))


def find_start(recipe: Recipe, world: World) -> Start:
    """Work out whether the job is new, fine-tunes, resumes or branches, and open its source. Every rank calls this."""
    run, branch_from = RunFolder(recipe.run.dir), recipe.run.branch_from
    parent = world.run_on_rank0(lambda: Parent.to_start_from(branch_from, run)) if branch_from else None
    if saved := world.run_on_rank0(lambda: _saved_checkpoints(run, recipe)):
        checkpoint = _open_newest_whole(saved, world)
        recorded = checkpoint.state["parent"]
        return Start("resume", run, checkpoint, Parent(**recorded) if recorded else None)
    if parent:
        return Start("branch", run, _open_newest_whole([Path(parent.checkpoint)], world), parent)
    if recipe.finetune.source:
        return Start("finetune", run, base_model=_open_base_model(recipe.finetune.source, world))
    return Start("new", run)


def _open_newest_whole(saved: list[Path], world: World) -> Checkpoint:
    """Open the last of these checkpoints that is not damaged. Each rank verifies a share of the files."""

    def fault(path: Path) -> str | None:
        faults = world.gather(world.run_on_all(lambda: fault_in(path, world.rank, world.size)))
        return next(filter(None, faults), None)

    try:
        path = newest_whole(saved, fault, world.warn)
    except DamagedCheckpointError as error:
        raise world.logged(error) from None
    checkpoint = world.run_on_all(lambda: Checkpoint(path))
    if checkpoint.index is None:
        _index_together(checkpoint, world)
    return checkpoint


def _index_together(checkpoint: Checkpoint, world: World) -> None:
    """Build the index of which file holds which weights, for an older checkpoint.

    Each rank reads some of the headers.
    """
    files = checkpoint.state["ranks"]
    share = range(world.rank * files // world.size, (world.rank + 1) * files // world.size)
    by_rank = world.gather(world.run_on_all(lambda: [checkpoint.slices_in(rank) for rank in share]))
    checkpoint.index = slices.index_of(header for headers in by_rank for header in headers)
    checkpoint.release()


def _open_base_model(name: str, world: World) -> StoredModel:
    """Open the model to fine-tune. Rank 0 picks the checkpoint, as a live run may save while the ranks look."""
    first = world.run_on_all(lambda: open_model(name) if world.is_main else None)
    chosen = world.run_on_rank0(lambda: first.path if first and RunFolder(name).saved() else name)
    return world.run_on_all(lambda: first or open_model(chosen))


def _saved_checkpoints(run: RunFolder, recipe: Recipe) -> list[Path]:
    """Return the run's checkpoints. If it has none, check that a run may begin in its folder."""
    if saved := run.saved():
        return saved
    if recipe.run.resume == "required":
        raise UserError(f"run.resume is required, but {run.path} holds no checkpoint. Check run.dir.")
    _refuse_foreign_files(run)
    _refuse_lost_checkpoints(run)
    if not recipe.run.branch_from and (parent := Parent.recorded_in(run)):
        raise UserError(f"{run.path} is a branch that has not saved yet. Add run.branch_from={parent.checkpoint}.")
    return []


def _refuse_foreign_files(run: RunFolder) -> None:
    """Refuse a folder in which a run would overwrite files that tts_ds did not write."""
    try:
        if {"version", "recipe"} <= documents.read_json(run.description).keys():
            return
    except (OSError, ValueError, AttributeError):
        pass
    for path in (run.description, run.metrics, run.monitor, run.damaged, run.held_out, run.samples, run.checkpoints):
        if path.exists():
            raise UserError(
                f"{path} is damaged or not from a tts_ds run, and would be overwritten. Choose another run.dir."
            )


def _refuse_lost_checkpoints(run: RunFolder) -> None:
    """Refuse to start over in a run that once had a checkpoint. A run that died before its first may start again."""
    if run.has_saved.exists() or any(run.checkpoints.glob("[!.]*")) or _saved_under_format_1(run):
        raise UserError(
            f"{run.path} holds a run that has saved, but {run.checkpoints} has no checkpoint named like "
            f"{run.checkpoint(1000).name}. Put one back to resume, or choose a new run.dir to start afresh."
        )


def _saved_under_format_1(run: RunFolder) -> bool:
    """Return whether a run in the old format 1 ever saved. That format left no mark, so its metrics must tell."""
    if not run.description.exists() or (described := documents.read_json(run.description))["version"] != 1:
        return False
    keys = config.flatten(described["recipe"])
    saves_at = [keys[key] for key in ("checkpoint.every", "train.updates", "train.stop_at") if keys.get(key)]
    first_save = min(saves_at, default=1)
    was_saving = any(run.checkpoints.glob(".update-*.tmp"))
    return not was_saving and any(line["update"] >= first_save for line in jsonl.read_lines(run.metrics))
