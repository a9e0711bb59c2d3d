"""Messages for people, through the logger `tts_ds`. Commands print them on stderr, and results alone on stdout."""

import logging
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from tqdm import tqdm

from tts_ds.errors import ExplainedError

log = logging.getLogger("tts_ds")


class _StderrHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        # A log on a full disk, or a terminal that has gone, must not end a run.
        with suppress(OSError):
            prefix = "warning: " if record.levelno == logging.WARNING else ""
            tqdm.write(prefix + record.getMessage(), file=sys.stderr)
            sys.stderr.flush()


def log_to_stderr() -> None:
    """Send the log to stderr, in our own processes. A program that imports tts_ds sets up its own logging."""
    log.handlers, log.propagate = [_StderrHandler()], False
    log.setLevel(logging.INFO)


@contextmanager
def quietly() -> Iterator[None]:
    """Hold back the log's information for a while. Warnings and errors still show."""
    level = log.level
    log.setLevel(logging.WARNING)
    try:
        yield
    finally:
        log.setLevel(level)


def clock(seconds: float) -> str:
    """Format a span of time for people to read: 45s, 3m05s, 2h10m or 3d04h."""
    minutes, second = divmod(round(seconds), 60)
    hours, minute = divmod(minutes, 60)
    days, hour = divmod(hours, 24)
    if days:
        return f"{days}d{hour:02d}h"
    if hours:
        return f"{hours}h{minute:02d}m"
    return f"{minutes}m{second:02d}s" if minutes else f"{second}s"


def exit_status(command: Callable[[], int | None]) -> int:
    """Run a command, and turn the failures that need no traceback into a message and a status."""
    log_to_stderr()
    try:
        return command() or 0
    except ExplainedError as error:
        if not error.logged:
            log.error(f"{error.label}: {error}")
        return error.exit_status
    except KeyboardInterrupt:
        log.info("interrupted")
        return 130


def print_result(text: str) -> None:
    """Print a command's result on stdout, escaping any symbol that the terminal's encoding lacks."""
    encoding = sys.stdout.encoding or "utf-8"
    # One write, so that `| head` cannot close the pipe half-way.
    sys.stdout.write(text.encode(encoding, "backslashreplace").decode(encoding) + "\n")


def printable(text: str, instead: str | None = " ") -> str:
    """Replace the unprintable characters of a text by `instead`, or escape them if it is None.

    That keeps a corpus's text from sending control codes to a terminal.
    """
    return "".join(char if char.isprintable() else instead or ascii(char)[1:-1] for char in text)
