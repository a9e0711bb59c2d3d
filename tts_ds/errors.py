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
    """The monitor cannot work with what another training loop has given it."""


def suggest(word: str, choices: Iterable[str]) -> str:
    """A sentence that points from a mistyped `word` to the nearest choice, or else lists them all."""
    known = sorted(choices)
    nearest = difflib.get_close_matches(word, known, n=1)
    return f"Did you mean {nearest[0]}?" if nearest else f"Choose from: {', '.join(known)}."


def check_version(what: object, version: int, known: int) -> None:
    if version > known:
        raise UserError(f"{what} has format {version}, from a newer tts_ds. Upgrade tts_ds.")
