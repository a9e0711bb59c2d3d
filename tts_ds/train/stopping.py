"""Requests to save and exit: a signal, or the loss of the launcher."""

import os
import signal
import time
from typing import Self

from tts_ds.errors import ExplainedError
from tts_ds.launch import PAUSED, STOP_SIGNALS


class PausedError(ExplainedError):
    exit_status = PAUSED
    label = "paused"


class StopRequest:
    def __init__(self) -> None:
        self._started = time.monotonic()
        self._signal: str | None = None
        # Set by the launchers that stay for as long as their ranks do.
        self._launcher = os.getppid() if "LOCAL_SIZE" in os.environ else None

    @classmethod
    def on_signals(cls) -> Self:
        request = cls()
        for number in STOP_SIGNALS:
            signal.signal(number, request._note)
        # A job started in the background is meant to ignore Ctrl-C.
        if signal.getsignal(signal.SIGINT) != signal.SIG_IGN:
            signal.signal(signal.SIGINT, request._note)
        return request

    def reason(self) -> str | None:
        if self._launcher and os.getppid() != self._launcher:
            return "lost its launcher"
        return self._signal and f"got {self._signal}"

    def minutes(self) -> float:
        return (time.monotonic() - self._started) / 60

    def _note(self, number: int, _: object) -> None:
        self._signal = signal.Signals(number).name
        if number == signal.SIGINT:
            # A second Ctrl-C does not wait.
            signal.signal(number, signal.SIG_DFL)
