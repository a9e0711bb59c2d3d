"""The folder that shards go to. Nothing in it is replaced but what an unfinished `prepare` left there."""

import fcntl
import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from tts_ds.data.index import SUMMARY_FILE
from tts_ds.errors import UserError

# Made first and removed last, so it marks a folder as ours and as unfinished.
WORK_FOLDER = ".unfinished"
_LOCK_FILE = "lock"
_OUR_NAMES = re.compile(r"shard-\d{6,}\.tar|index|skipped\.tsv|\.unfinished|\.index\.json\.\d+\.tmp")


def check_free(folder: Path) -> None:
    if not folder.exists():
        return
    if not folder.is_dir():
        raise UserError(f"{folder} is a file. Give a new or empty folder for the shards.")
    if (folder / SUMMARY_FILE).exists():
        raise UserError(f"{folder} already holds shards, which are never overwritten. Give a new or empty folder.")
    unfinished = (folder / WORK_FOLDER).is_dir()
    for path in folder.iterdir():
        if not (unfinished and _OUR_NAMES.fullmatch(path.name)):
            raise UserError(f"{folder} already holds {path.name}. Give a new or empty folder for the shards.")


@contextmanager
def claimed(folder: Path) -> Iterator[Path]:
    """Keep other `prepare` commands out of `folder`, and yield an empty work folder inside it."""
    check_free(folder)
    work = folder / WORK_FOLDER
    work.mkdir(parents=True, exist_ok=True)
    with (work / _LOCK_FILE).open("w") as lock:
        with suppress(OSError):  # some cluster file systems have no locks
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise UserError(f"Another `prepare` is writing to {folder}. Wait, or give another folder.") from None
        check_free(folder)
        _empty(folder, but=WORK_FOLDER)
        _empty(work, but=_LOCK_FILE)
        try:
            yield work
        finally:
            _empty(work, but=_LOCK_FILE)
    shutil.rmtree(work, ignore_errors=True)


def _empty(folder: Path, but: str) -> None:
    for path in folder.iterdir():
        if path.name == but:
            continue
        if path.is_dir() and not path.is_symlink():
            shutil.rmtree(path)
        else:
            path.unlink()
