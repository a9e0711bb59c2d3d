"""Turning a corpus into a folder of shards: scan its list, write each shard as a task of its own, then merge."""

import shutil
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from tts_ds.data.corpus import open_corpus
from tts_ds.data.format import storage
from tts_ds.data.format.index import SUMMARY_FILE, Index, Summary
from tts_ds.data.prepare import destination, record
from tts_ds.data.prepare.destination import WORK_FOLDER, BusyError, claimed
from tts_ds.data.prepare.duplicates import forget_hidden_repeats
from tts_ds.data.prepare.job import Job
from tts_ds.data.prepare.list_job import list_job
from tts_ds.data.prepare.merge import merge
from tts_ds.data.prepare.options import PrepareOptions
from tts_ds.data.prepare.part import Part
from tts_ds.data.prepare.pool import available_cores, run_tasks
from tts_ds.data.prepare.splits import training_tars
from tts_ds.data.prepare.tars.find_tars import find_tars
from tts_ds.data.prepare.tars.tar_job import tar_job
from tts_ds.data.prepare.validation_split import HeldOutError
from tts_ds.errors import UserError
from tts_ds.jobs.array import ArrayTask
from tts_ds.utils.console import log
from tts_ds.utils.files import user_path

__all__ = ["ArrayTask", "PrepareOptions", "prepare", "prepare_part"]

_DEFAULTS = PrepareOptions()


def prepare(corpus: Path | str, shards: Path | str, options: PrepareOptions = _DEFAULTS) -> Summary:
    """Write the shards of `corpus` and their index, or finish an interrupted attempt.

    The bytes come out the same either way.
    """
    summary = prepare_part(corpus, shards, options, ArrayTask())
    assert summary is not None
    return summary


def prepare_part(corpus: Path | str, shards: Path | str, options: PrepareOptions, task: ArrayTask) -> Summary | None:
    """Write the shards that fall to one task of a job array.

    The task that finishes last merges them and returns the summary. The others return None.
    """
    if storage.is_remote(str(shards)):
        raise UserError(f"Shards are written to a disk, not to {shards}. Give a folder, and upload it afterwards.")
    folder = user_path(shards)
    try:
        if task.count == 1:
            return _alone(str(corpus), folder, options)
        return _together(str(corpus), folder, options, task)
    except OSError as error:
        raise UserError(
            f"Making {shards} failed ({error}). Check its permissions and free space, and run `prepare` again."
        ) from error


def _alone(corpus: str, folder: Path, options: PrepareOptions) -> Summary:
    """Turn the whole corpus into shards in this one command, with the output folder locked against any other."""
    destination.check_free(folder)
    job = _job(corpus, folder, options, ArrayTask())
    with claimed(folder):
        record.begin_alone(folder / WORK_FOLDER, job, options)
        _finish_parts(job, list(job.sizes), folder, options)
        _merge(job, folder, options)
    return _tidied(folder)


def _together(corpus: str, folder: Path, options: PrepareOptions, task: ArrayTask) -> Summary | None:
    """Write one array task's shards beside the other tasks, and merge them all if none is left to write.

    Only one task does the merging.
    """
    job, work = _job(corpus, folder, options, task), folder / WORK_FOLDER
    parts = list(job.sizes)[task.index :: task.count]
    if not parts:
        log.info(f"Part {task} has nothing to do: there are only {len(job.sizes)} shards.")
        return None
    try:
        with claimed(folder, shared=True):
            record.begin_together(work, job, options)
            destination.resign_as_merger(work, str(task))
            _finish_parts(job, parts, folder, options)
    except BusyError:
        if not all(part.is_finished() for part in parts):
            raise
    if not all(part.is_finished() for part in job.sizes):
        return None
    # A task that still holds its claim will come here in its turn.
    merged = False
    with suppress(BusyError, destination.FinishedError), claimed(folder):
        if all(part.is_finished() for part in job.sizes) and destination.become_merger(work, str(task)):
            _merge(job, folder, options)
            merged = True
    return _tidied(folder) if merged else None


def _job(corpus: str, folder: Path, options: PrepareOptions, task: ArrayTask) -> Job:
    """Return the job for a corpus: to index it where it lies if it is tars, and otherwise to write its shards."""
    if tars := find_tars(corpus, options.format):
        job = tar_job(tars if options.all_splits else training_tars(tars), folder / WORK_FOLDER, options)
    elif options.codec:
        raise UserError("--codec is for tars that hold codes. Leave it out, and run `tts-ds encode` on the shards.")
    else:
        listed = open_corpus(user_path(corpus), options.format, options.encoding, options.untranscribed)
        root = user_path(options.audio_root) if options.audio_root else None
        listed = replace(listed, audio_root=root, language=options.language or "")
        job = list_job(listed, folder / WORK_FOLDER, options, task)
    # The reading is shown again at the end, but a long job should not run on a misread list.
    if len(job.sizes) > 1 and job.reading:
        log.info(job.reading)
    return job


def _finish_parts(job: Job, parts: Sequence[Part], folder: Path, options: PrepareOptions) -> None:
    """Write those shards that are unfinished, or whose audio has changed since they were written."""
    if destination.is_finished(folder):
        return
    finished = [] if (folder / WORK_FOLDER / SUMMARY_FILE).exists() else list(filter(Part.is_finished, parts))
    if finished and (outdated := job.outdated(finished)):
        log.info(f"The audio of {len(outdated):,} finished shards has changed, so they are made again.")
        forget_hidden_repeats(list(job.sizes))
        for part in outdated:
            part.forget()
    for part in finished:
        if not (part.in_place or part.tar.exists()):
            part.forget()
    left = [part for part in parts if not part.is_finished()]
    if len(left) < len(parts):
        log.info(f"Continuing: {len(parts) - len(left):,} of {len(parts):,} shards are done already.")
    if left:
        workers = min(options.workers or available_cores(), len(left))
        run_tasks(job.tasks(left), sum(job.sizes[part] for part in left), job.unit, workers)


def _merge(job: Job, folder: Path, options: PrepareOptions) -> None:
    """Join the separately written shards into the finished folder with one index, and discard the work files."""
    try:
        if not destination.is_finished(folder):
            merge(job, folder, options)
    except HeldOutError:
        record.free_held_out_options(folder / WORK_FOLDER)
        raise
    with suppress(OSError):
        destination.discard_work(folder / WORK_FOLDER)
    if job.reading:
        log.info(job.reading)


def _tidied(folder: Path) -> Summary:
    """Remove `prepare`'s work folder, and return the summary of the finished shards.

    The lock must be released first, since NFS cannot remove a folder that has an open file.
    """
    shutil.rmtree(folder / WORK_FOLDER, ignore_errors=True)
    return Index(folder).summary
