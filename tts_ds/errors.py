"""Failures that end in a message and an exit status instead of a traceback."""

import difflib
from collections.abc import Iterable


class ExplainedError(Exception):
    """A failure whose message names the cause and the fix."""

    exit_status = 1
    label = "error"
    # Whether the message has been printed already.
    logged = False


class UserError(ExplainedError):
    """A mistake in the user's input: a file, a key or a flag."""

    exit_status = 2


class MonitorError(UserError, ValueError):
    """A mistake in what another training loop has given the monitor, such as its model or its batches."""


def suggest(word: str, choices: Iterable[str]) -> str:
    """Return a sentence that points from a mistyped word to the nearest choice, or else lists all the choices."""
    known = sorted(choices)
    nearest = difflib.get_close_matches(word, known, n=1)
    return f"Did you mean {nearest[0]}?" if nearest else f"Choose from: {', '.join(known)}."


def check_version(what: object, version: int, known: int) -> None:
    """Refuse a stored file or folder whose format is newer than this version of tts_ds can read."""
    if version > known:
        raise UserError(f"{what} has format {version}, from a newer tts_ds. Upgrade tts_ds.")
