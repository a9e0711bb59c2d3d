"""Keeps two jobs from training in the same run folder.

The lock is the operating system's, so it goes when its job dies. Some cluster file systems lock only within a
node, so the holder also touches the file, and a job on another node watches whether that has stopped.
"""

import fcntl
import os
import socket
import threading
import time
from contextlib import suppress
from typing import BinaryIO

from tts_ds.errors import UserError
from tts_ds.runs.folder import RunFolder
from tts_ds.utils.console import log

TOUCH_SECONDS = 5.0
_MISSED_TOUCHES = 6
# A job that was just told to stop needs a moment to save.
HANDOVER_SECONDS = 5.0


class RunLock:
    """The lock on a run's folder, which the first rank holds for as long as its job runs."""

    def __init__(self, run: RunFolder) -> None:
        self._run = run
        self._file: BinaryIO | None = None
        self._released = threading.Event()

    def take_if_started(self) -> None:
        """Take the lock if the folder already holds a run. A new run is locked later, when its folder is made."""
        if self._run.lock.exists() or self._run.saved():
            self.take()

    def take(self) -> None:
        """Create the run's folder if need be and lock it, or refuse if another job is training there."""
        if self._file:
            return
        try:
            self._run.path.mkdir(parents=True, exist_ok=True)
            self._file = self._run.lock.open("a+b", buffering=0)
            self._wait_for_turn(self._file)
            self._file.truncate(0)
            self._file.write(f"{socket.gethostname()} {os.getpid()}".encode())
        except OSError as error:
            self._close()
            raise UserError(
                f"run.dir is {self._run.path}, which cannot be written ({error}). Choose another."
            ) from error
        except UserError:
            self._close()
            raise
        threading.Thread(target=self._keep_touching, daemon=True).start()

    def close(self) -> None:
        """Release the lock, and clear the holder's name from its file."""
        self._released.set()
        if self._file:
            with suppress(OSError):
                self._file.truncate(0)
        self._close()

    def _close(self) -> None:
        if self._file:
            self._file.close()
            self._file = None

    def _wait_for_turn(self, file: BinaryIO) -> None:
        """Lock the file, and make sure that a job on another node which it names is no longer running."""
        deadline = time.monotonic() + HANDOVER_SECONDS
        while (locked := _try_lock(file)) is False:
            if time.monotonic() > deadline:
                raise self._refusal()
            time.sleep(0.1)
        host, touched = self._holder()
        if not host or (locked and host.partition(" ")[0] == socket.gethostname()):
            return
        log.info(f"Waiting {TOUCH_SECONDS * _MISSED_TOUCHES:g} s to see whether the job on {host} has ended.")
        for _ in range(_MISSED_TOUCHES):
            time.sleep(TOUCH_SECONDS)
            holder, now = self._holder()
            if holder and now != touched:
                raise self._refusal()

    def _holder(self) -> tuple[str, int]:
        """Return the host and process that the lock file names, and the time at which it was last touched."""
        # Opening the file anew is what makes a network file system look again.
        with self._run.lock.open("rb") as file:
            return file.read(300).decode(errors="replace"), os.fstat(file.fileno()).st_mtime_ns

    def _refusal(self) -> UserError:
        host, _, process = self._holder()[0].partition(" ")
        return UserError(
            f"Another job is training in {self._run.path} (process {process} on {host}). "
            "Stop it first, or choose another run.dir."
        )

    def _keep_touching(self) -> None:
        while not self._released.wait(TOUCH_SECONDS):
            with suppress(OSError):
                os.utime(self._run.lock)


def _try_lock(file: BinaryIO) -> bool | None:
    """Try to lock a file without waiting. Return whether that worked, or None if the file system has no locks."""
    try:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    except OSError:
        return None
    return True
