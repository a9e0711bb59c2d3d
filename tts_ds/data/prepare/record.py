"""The record of what an unfinished folder is to become, so that only the same job continues it.

job.json   {"version", "parts": how many there will be, "settings": the corpus and the options, by name}
"""

import dataclasses
import json
import os
import uuid
from contextlib import suppress
from pathlib import Path
from typing import Any

from tts_ds.data.prepare.destination import FAILED_FILE, JOB_FILE, WORK_FOLDER, discard_work, is_finished
from tts_ds.data.prepare.job import Job
from tts_ds.data.prepare.options import PrepareOptions, flag_of
from tts_ds.data.prepare.part import FINISHED_PARTS, WORK_VERSION
from tts_ds.errors import UserError
from tts_ds.utils import documents
from tts_ds.utils.files import sync, write_atomically

# A continuation may change these options. They change no byte, or else they show in the list's hash or audio's stamps.
_FREE_OPTIONS = ("workers", "format", "encoding", "allow_skipped", "audio_root")


def begin_alone(work: Path, job: Job, options: PrepareOptions) -> None:
    """Start or continue the preparation of a corpus, for a command that has the folder to itself."""
    record = _record(job, options)
    is_begun = (work / JOB_FILE).exists() and (is_finished(work.parent) or any(work.glob(FINISHED_PARTS)))
    # After a failure, a changed list or option is the fix.
    if not is_begun or ((work / FAILED_FILE).exists() and _differences(work, record)):
        discard_work(work)
    else:
        _check_same(work, record)
    for temporary in list(work.rglob("*.tmp")):
        temporary.unlink()
    write_atomically(work / JOB_FILE, json.dumps(record))


def begin_together(work: Path, job: Job, options: PrepareOptions) -> None:
    """Start or continue preparing a corpus beside other array tasks. The first to come writes job.json."""
    record, path = _record(job, options), work / JOB_FILE
    if not path.exists():
        temporary = work / f"{uuid.uuid4().hex}.tmp"
        temporary.write_text(json.dumps(record))
        sync(temporary)
        with suppress(OSError):  # unlike a rename, a link never replaces
            os.link(temporary, path)
        if not path.exists():  # a file system without links
            temporary.replace(path)
        temporary.unlink(missing_ok=True)
    _check_same(work, record)


def free_held_out_options(work: Path) -> None:
    """Drop the `--held-out` options from job.json, so that an unfinished `prepare` can go on with other values."""
    record = _read(work)
    record["settings"] = {name: value for name, value in record["settings"].items() if "--held-out" not in name}
    write_atomically(work / JOB_FILE, json.dumps(record))


def progress(folder: Path) -> str | None:
    """Return a sentence on how far `prepare` has got in `folder`, or None if no unfinished work is there."""
    work = folder / WORK_FOLDER
    if is_finished(folder) or not (work / JOB_FILE).exists():
        return None
    done, parts = sum(1 for _ in work.glob(FINISHED_PARTS)), _read(work)["parts"]
    sentence = f"{folder} is unfinished: {done:,} of {parts:,} shards are done"
    return f"{sentence}, and not yet merged." if done == parts else f"{sentence}."


def _record(job: Job, options: PrepareOptions) -> dict[str, Any]:
    chosen = dataclasses.asdict(options)
    flags = {flag_of(name): value for name, value in chosen.items() if name not in _FREE_OPTIONS}
    return {"version": WORK_VERSION, "parts": len(job.sizes), "settings": job.identity | flags}


def _read(work: Path) -> dict[str, Any]:
    try:
        record = documents.read_json(work / JOB_FILE)
        if record["version"] != WORK_VERSION:
            raise UserError(
                f"{work.parent} was begun by another version of tts_ds (work format {record['version']}). "
                "Finish it with that version, or delete the folder to start afresh."
            )
        return {"version": WORK_VERSION, "parts": int(record["parts"]), "settings": dict(record["settings"])}
    except (KeyError, TypeError, ValueError) as error:
        raise UserError(f"{work / JOB_FILE} is damaged ({error!r}). Delete {work.parent} to start afresh.") from error


def _differences(work: Path, record: dict[str, Any]) -> list[str]:
    """Return a phrase for each setting in which `record` differs from the job that was begun in `work`."""
    before = _read(work)["settings"]
    return [
        f"{name} was {_shown(before[name])} and is now {_shown(value)}"
        for name, value in record["settings"].items()
        if before.get(name, value) != value
    ]


def _check_same(work: Path, record: dict[str, Any]) -> None:
    if differences := _differences(work, record):
        raise UserError(
            f"{progress(work.parent) or f'{work.parent} is finished.'} It was begun otherwise: "
            f"{'; '.join(differences)}. To continue, give the list and the options that it was begun with. "
            "To start afresh, give another folder or delete this one."
        )


def _shown(value: object) -> object:
    return "unset" if value is None else value
