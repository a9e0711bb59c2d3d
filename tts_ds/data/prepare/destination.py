"""The folder that shards go to, and who may write there. Only `prepare`'s own unfinished work is ever replaced.

SHARDS/.unfinished/    made first and removed last
  job.json             what is being made; see record.py
  part-NNNNNN.*        see part.py
  lock                 shared by the tasks of an array; held alone by a plain command, and for the merge
  merger               the task of an array that has taken on the merge
  failed               too many clips were skipped; the work is kept for --allow-skipped
  distinct/            a mark for each part in whose tar duplicates have been hidden
  index/ skipped.tsv   ready to move up,
  index.json           once this is here. It moves last.
"""

import fcntl
import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from tts_ds.data.format.index import SUMMARY_FILE
from tts_ds.data.prepare.part import FINISHED_PARTS
from tts_ds.data.prepare.skipped import SKIPPED_FILE
from tts_ds.errors import UserError

WORK_FOLDER = ".unfinished"
JOB_FILE = "job.json"
FAILED_FILE = "failed"
_LOCK_FILE = "lock"
_MERGER_FILE = "merger"
_MOVED_UP = re.compile(r"shard-\d{6,}\.tar|index")


class BusyError(UserError):
    """Another `prepare` holds the lock on the folder."""

    def __init__(self, folder: Path) -> None:
        super().__init__(f"Another `prepare` is writing to {folder}. Wait, or give another folder.")


class FinishedError(UserError):
    """The folder holds finished shards already."""

    def __init__(self, folder: Path) -> None:
        super().__init__(
            f"{folder} already holds finished shards, which are never overwritten. "
            "Train on them, or give a new or empty folder."
        )


def is_finished(folder: Path) -> bool:
    return (folder / SUMMARY_FILE).exists()


def check_free(folder: Path) -> None:
    """Refuse a folder that holds anything but what a `prepare` left when it was stopped."""
    work = folder / WORK_FOLDER
    if not folder.exists():
        return
    if not folder.is_dir():
        raise UserError(f"{folder} is a file. Give a new or empty folder for the shards.")
    if is_finished(folder):
        if (work / JOB_FILE).exists():  # stopped while it tidied up
            return
        with suppress(OSError):
            (work / _LOCK_FILE).unlink(missing_ok=True)
            work.rmdir()
        raise FinishedError(folder)
    for path in folder.iterdir():
        is_ours = path.name in (WORK_FOLDER, SKIPPED_FILE) and work.is_dir()
        if not is_ours and not (_MOVED_UP.fullmatch(path.name) and (work / SUMMARY_FILE).exists()):
            if is_finished(folder):  # by another task, this very moment
                raise FinishedError(folder)
            raise UserError(f"{folder} already holds {path.name}. Give a new or empty folder for the shards.")


@contextmanager
def claimed(folder: Path, *, shared: bool = False) -> Iterator[None]:
    """Keep other commands out of `folder`, except those that share it too. A kill releases the claim."""
    check_free(folder)
    (folder / WORK_FOLDER).mkdir(parents=True, exist_ok=True)
    try:
        # NFS gives a shared lock only on a file that is open for reading.
        lock = (folder / WORK_FOLDER / _LOCK_FILE).open("a+")
    except FileNotFoundError:  # another command has just finished
        raise BusyError(folder) from None
    with lock:
        with suppress(OSError):  # some cluster file systems have no locks
            try:
                fcntl.flock(lock, (fcntl.LOCK_SH if shared else fcntl.LOCK_EX) | fcntl.LOCK_NB)
            except BlockingIOError:
                raise BusyError(folder) from None
        check_free(folder)
        yield


def become_merger(work: Path, name: str) -> bool:
    """Claim the final merge of the shards for the array task `name`, and return whether it is the first to ask.

    Unlike a lock, this holds between the nodes of any cluster.
    """
    try:
        with (work / _MERGER_FILE).open("x") as file:
            file.write(name)
    except (FileExistsError, FileNotFoundError):
        return False
    return True


def resign_as_merger(work: Path, name: str) -> None:
    """Give up an array task's claim on merging the shards. A restarted task may have been killed while it merged."""
    with suppress(FileNotFoundError):
        if (work / _MERGER_FILE).read_text() == name:
            (work / _MERGER_FILE).unlink()


def discard_work(work: Path) -> None:
    """Delete the files in `prepare`'s work folder, all but the lock.

    A kill can cut this anywhere, as the order ensures that no shard counts as finished without its files or job.json.
    """
    for pattern in (f"*/{FINISHED_PARTS}", FINISHED_PARTS):
        for path in list(work.glob(pattern)):
            path.unlink()
    for path in sorted(work.iterdir(), key=lambda path: path.name == JOB_FILE):
        if path.is_dir() and not path.is_symlink():
            shutil.rmtree(path)
        elif path.name != _LOCK_FILE:
            path.unlink(missing_ok=True)
