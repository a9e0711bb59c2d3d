"""Messages for people. They go to stderr, so that stdout holds results alone."""

import sys
from collections.abc import Callable
from contextlib import suppress

from tqdm import tqdm

from tts_ds.errors import ExplainedError


def say(message: str) -> None:
    # A log on a full disk, or a terminal that has gone, must not end a run.
    with suppress(OSError):
        tqdm.write(message, file=sys.stderr)
        sys.stderr.flush()


def warn(message: str) -> None:
    say(f"warning: {message}")


def clock(seconds: float) -> str:
    """A span of time as people read it: 45s, 3m05s, 2h10m or 3d04h."""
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
    try:
        return command() or 0
    except ExplainedError as error:
        if not error.announced:
            say(f"{error.label}: {error}")
        return error.exit_status
    except KeyboardInterrupt:
        say("interrupted")
        return 130
