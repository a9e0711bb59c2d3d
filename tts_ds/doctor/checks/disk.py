"""Checks that the run's folder and the cache have the disk space that a run needs."""

import math
import os
import shutil
from pathlib import Path

from tts_ds.config.schema import Recipe
from tts_ds.data.format import storage
from tts_ds.data.format.cache import cache_folder
from tts_ds.doctor.estimate.model_size import ModelSize
from tts_ds.doctor.results import Estimate, Findings, counted, size_text
from tts_ds.runs.folder import RunFolder
from tts_ds.train.start.context import TrainingContext

# A line of metrics.jsonl, rounded up.
_BYTES_AN_UPDATE = 1000


def checkpoint_bytes(size: ModelSize) -> int:
    """Return the size of a checkpoint: the fp32 weights and their EMA, and two moments for each weight that trains."""
    return 8 * (size.parameters + size.trained)


def most_checkpoints(recipe: Recipe, phases: int, hours: float | None) -> int:
    """Return the most checkpoints that are on the disk at once. An old one goes only when the next is whole."""
    settings, updates = recipe.checkpoint, recipe.train.updates
    by_the_clock = 0.0
    if settings.every_minutes:
        by_the_clock = settings.keep if hours is None else hours * 60 / settings.every_minutes
    # Any evaluation may be the best so far, which is saved and kept.
    evaluations = updates // recipe.eval.every if recipe.eval.every else 0
    saves = min(updates, math.ceil(updates / settings.every) + phases - 1 + int(by_the_clock) + evaluations)
    milestones = (updates - 1) // math.lcm(settings.every, settings.milestone_every or updates)
    return min(saves, settings.keep + 1 + milestones + bool(evaluations))


def check_folder(findings: Findings, recipe: Recipe) -> None:
    """Check that the run's folder can be written, and that the cache of remote shards fits its disk."""
    if recipe.run.dir:
        path = RunFolder(recipe.run.dir).path
        if not ((nearest := _nearest(path)).is_dir() and os.access(nearest, os.W_OK | os.X_OK)):
            findings.problem("disk", f"{nearest} is not a folder that you can write to. Choose another run.dir.")
    paths = [recipe.data.path, *(source.path for source in recipe.data.sources.values())]
    if recipe.data.cache_gigabytes and any(map(storage.is_remote, paths)):
        folder = cache_folder(recipe.data.cache_dir)
        if (free := _free_bytes(folder) + _bytes_in(folder)) < recipe.data.cache_gigabytes * 1e9:
            fix = "Lower data.cache_gigabytes, or move data.cache_dir."
            findings.warn("disk", f"The cache would fill {folder}, which has room for {size_text(free / 1e9)}. {fix}")


def check_room(findings: Findings, context: TrainingContext, folder: str, size: ModelSize, count: int) -> None:
    """Check that the run's folder has room for `count` checkpoints and the metrics.

    `folder` is run.dir as the user gave it, which may be empty.
    """
    checkpoint, updates = checkpoint_bytes(size), context.recipe.train.updates
    needed = count * checkpoint + updates * _BYTES_AN_UPDATE
    findings.checkpoint_gigabytes = Estimate(checkpoint / 1e9, "estimated")
    findings.disk_gigabytes = Estimate(needed / 1e9, "estimated")
    wanted = f"{size_text(needed / 1e9)} for {counted(count, 'checkpoint')} and the metrics"
    if not folder:
        findings.checks["disk"] = f"the run needs {wanted}; give run.dir to compare that with its free space"
        return
    run = RunFolder(folder)
    room = _free_bytes(run.path) + (sum(map(_bytes_in, run.saved())) if context.resumed else 0)
    findings.checks["disk"] = f"the run needs {wanted}, and has room for {size_text(room / 1e9)}"
    if needed > room:
        findings.problem(
            "disk",
            f"The run needs {wanted}, and {run.path} has room for {size_text(room / 1e9)}. "
            "Make room, move run.dir, lower checkpoint.keep or raise checkpoint.milestone_every.",
        )


def _nearest(path: Path) -> Path:
    """Return the path if it exists, or else the nearest folder above it that does."""
    candidates = (path.absolute(), *path.absolute().parents)
    return next(candidate for candidate in candidates if os.path.exists(candidate))  # noqa: PTH110


def _free_bytes(path: Path) -> int:
    return shutil.disk_usage(_nearest(path)).free


def _bytes_in(folder: Path) -> int:
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())
