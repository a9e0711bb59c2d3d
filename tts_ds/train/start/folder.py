"""Makes the run's folder ready for training. This is a job's first write, and comes after every check."""

import json
import time
from dataclasses import asdict

from tts_ds import config
from tts_ds.config.schema import Recipe
from tts_ds.data.loading.decode import ClipReader
from tts_ds.data.loading.validation_set import add_new_sources, write_validation_set
from tts_ds.data.sampling.filters import KeptOut
from tts_ds.distributed.world import World
from tts_ds.errors import UserError
from tts_ds.runs import jsonl
from tts_ds.runs.folder import FORMAT_VERSION, RunFolder
from tts_ds.runs.lock import RunLock
from tts_ds.train.start.kind import Start
from tts_ds.train.start.recipe import Resolved
from tts_ds.utils import files


def open_folder(start: Start, resolved: Resolved, reader: ClipReader, lock: RunLock, world: World) -> None:
    """Lock the run's folder, write run.json and the validation set, and cut the logs back. Every rank calls this."""
    world.run_on_rank0(lambda: _open(start, resolved, reader, lock))
    world.run_on_all(lambda: _check_shared(start.run))


def write_description(start: Start, recipe: Recipe, in_effect: Recipe) -> None:
    """Write run.json, which shows the recipe that is in effect.

    Under `asked` it keeps the value that was asked for of each key that holds for this job alone. The next job goes on
    from those, so a model that is missing today, or a precision that suits this machine, does not stay for good.
    """
    lasting, used = config.flatten(recipe.to_dict()), config.flatten(in_effect.to_dict())
    described = {
        "version": FORMAT_VERSION,
        "recipe": in_effect.to_dict(),
        "asked": {key: value for key, value in lasting.items() if used[key] != value},
        "given": recipe.given.stored(),
    }
    if start.parent:
        described["parent"] = asdict(start.parent)
    files.write_atomically(start.run.description, json.dumps(described, indent=1))


def _open(start: Start, resolved: Resolved, reader: ClipReader, lock: RunLock) -> None:
    run = start.run
    lock.take()
    _check_still_free(start)
    try:
        if run.saved():
            run.has_saved.touch()
        write_description(start, resolved.recipe, resolved.in_effect)
        _set_aside_damaged(run, start.update)
        if start.kind == "branch" and start.parent:
            start.parent.copy_files_to(run)
        if not (start.checkpoint and run.held_out.exists()):
            indexes = [source.index for source in reader.spans.sources]
            write_validation_set(run.held_out, reader, KeptOut.of(indexes))
        add_new_sources(run.held_out, reader)
        for path in (run.metrics, run.monitor, run.evaluations, run.damaged):
            jsonl.cut_after(path, start.update)
    except OSError as error:
        fix = "Make room, or choose another."
        raise UserError(f"run.dir is {run.path}, which cannot be written ({error}). {fix}") from error
    trend = resolved.evaluation.trend if resolved.evaluation else None
    run.link_best(trend.best_update if trend else None)


def _check_still_free(start: Start) -> None:
    """Refuse a folder that another job has taken meanwhile, or whose files are not a run's."""
    run = start.run
    if start.kind != "resume" and run.saved():
        raise UserError(f"Another job began a run in {run.path} while this one started. Start again to resume it.")
    if not run.description.exists():
        for path in (run.evaluations, run.best):
            if path.is_symlink() or path.is_file():
                raise UserError(f"{path} is not from a tts_ds run, and would be overwritten. Choose another run.dir.")


def _set_aside_damaged(run: RunFolder, update: int) -> None:
    """Rename the checkpoints after `update`, which the resume has passed over because they are damaged."""
    for path in run.saved():
        if run.update_of(path) > update:
            path.rename(path.with_name(f"damaged-{path.name}-{time.time_ns()}"))


def _check_shared(run: RunFolder) -> None:
    """Refuse a run folder that this node does not see as the first node does."""
    if not files.appears(run.description, files.SHARING_SECONDS):
        raise UserError(f"run.dir is {run.path}, which this node does not share with the first. Choose one that is.")
