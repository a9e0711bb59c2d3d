"""Settings that our own processes make before they load any library. This file imports only os and sys.

`python -m` puts the working folder first on `sys.path`. That may be someone else's run or bundle, with a `numpy.py`
in it. So it is taken off, and imports.py puts it back, last, only for a class of the user's that is found there.
"""

import os
import sys

# Some microseconds. A thread that waits longer than this sleeps, and gives up its core.
_SPINS = 300
# Whether Python had put the working folder on this process's path.
was_given_working_folder = False


def is_started_as_module() -> bool:
    """Return whether Python is importing the package in order to run `-m tts_ds` or `-m tts_ds.NAME`."""
    if sys.argv[:1] != ["-m"] or len(sys.argv) > len(sys.orig_argv):
        return False
    module = sys.orig_argv[-len(sys.argv)].removeprefix("-m")
    return module.partition(".")[0] == "tts_ds"


def leave_working_folder() -> None:
    """Take the working folder off the path, unless it is the checkout that tts_ds itself is run from."""
    global was_given_working_folder
    if sys.flags.safe_path or not _leads_path():
        return
    was_given_working_folder = True
    if not __file__.startswith(f"{sys.path[0]}{os.sep}tts_ds{os.sep}utils{os.sep}"):
        del sys.path[0]


def python_command() -> list[str]:
    """Return the command for another Python, which looks in the working folder only if this one was started so."""
    if was_given_working_folder or _leads_path():
        return [sys.executable]
    return [sys.executable, "-P"]


def limit_spinning() -> None:
    """Make torch's idle threads sleep after a short spin, unless the user has chosen. Call it before torch loads.

    By default they spin 300,000 times. On a busy machine that keeps the core from the very thread they wait for.
    """
    if "OMP_WAIT_POLICY" not in os.environ:
        os.environ.setdefault("GOMP_SPINCOUNT", str(_SPINS))


def _leads_path() -> bool:
    """Return whether the working folder comes first on `sys.path`."""
    try:
        return sys.path[0] in ("", os.getcwd())  # noqa: PTH109
    except OSError:  # the folder has been deleted
        return False
