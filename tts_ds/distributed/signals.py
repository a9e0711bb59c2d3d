"""Notices requests to save and exit: a signal, or the loss of the launcher."""

import os
import signal
import time
from contextlib import suppress
from pathlib import Path
from typing import Self

import psutil

from tts_ds.distributed.launcher import GIVE_UP, PAUSED, STOP_SIGNALS
from tts_ds.errors import ExplainedError


class PausedError(ExplainedError):
    """The end of a run that has saved on request, and can be continued."""

    exit_status = PAUSED
    label = "paused"


class StopRequest:
    """Remembers whether this rank has been asked to save and exit."""

    def __init__(self) -> None:
        self._started = time.monotonic()
        self._signal: str | None = None
        self._launchers = _launchers()

    @classmethod
    def on_signals(cls) -> Self:
        """Return a request that is set by SIGTERM, SIGUSR1, SIGUSR2 or Ctrl-C."""
        request = cls()
        for number in STOP_SIGNALS:
            signal.signal(number, request._note)
        # A job started in the background is meant to ignore Ctrl-C.
        if signal.getsignal(signal.SIGINT) != signal.SIG_IGN:
            signal.signal(signal.SIGINT, request._note)
        return request

    def reason(self) -> str | None:
        """Return why this rank should stop, such as `got SIGTERM`, or None if it should go on."""
        if not all(map(is_alive, self._launchers)):
            return "lost its launcher"
        return self._signal and f"got {self._signal}"

    def minutes(self) -> float:
        """Return the minutes since this process began to listen for requests."""
        return (time.monotonic() - self._started) / 60

    def _note(self, number: int, _: object) -> None:
        self._signal = signal.Signals(number).name
        GIVE_UP.set()
        if number == signal.SIGINT:
            # A second Ctrl-C does not wait.
            signal.signal(number, signal.SIG_DFL)


def _launchers() -> list[psutil.Process]:
    """Return the launcher's processes, which should live as long as the ranks. Such launchers set LOCAL_SIZE."""
    if "LOCAL_SIZE" not in os.environ:
        return []
    found = [psutil.Process(os.getppid())]
    # The `deepspeed` command works through a second process, and dies of SIGTERM without telling it.
    with suppress(psutil.Error):
        above = found[0].parent()
        if above and "deepspeed" in [Path(word).name for word in above.cmdline()[:2]]:
            found.append(above)
    return found


def is_alive(process: psutil.Process) -> bool:
    try:
        return bool(process.is_running() and process.status() != psutil.STATUS_ZOMBIE)
    except psutil.NoSuchProcess:
        return False
