"""Unpacks the package of an earlier commit, so that a benchmark can measure it beside this checkout."""

import os
import resource
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[2]


def source_of(commit: str, folder: Path) -> Path:
    """Unpack a commit into a new folder inside `folder`, and return the new folder."""
    if not (folder / f"source-{commit}").exists():
        archive = subprocess.check_output(["git", "archive", f"--prefix=source-{commit}/", commit], cwd=ROOT)
        subprocess.run(["tar", "-x", "-C", folder], input=archive, check=True)
    return folder / f"source-{commit}"


def environment_for(source: Path) -> dict[str, str]:
    """Return the environment of a Python that takes tts_ds from `source`, and what that lacks from this checkout."""
    # Without a safe path, a checkout in the working folder would come first.
    return os.environ | {"PYTHONPATH": os.pathsep.join([str(source), str(ROOT)]), "PYTHONSAFEPATH": "1"}


def timed_command(source: Path, *words: object) -> tuple[str, float]:
    """Run `tts-ds` from `source` on one thread, and return what it printed and its processor seconds."""

    def seconds_so_far() -> float:
        usage = resource.getrusage(resource.RUSAGE_CHILDREN)
        return usage.ru_utime + usage.ru_stime

    started, environment = seconds_so_far(), environment_for(source) | {"OMP_NUM_THREADS": "1"}
    printed = subprocess.check_output([sys.executable, "-m", "tts_ds", *map(str, words)], env=environment, text=True)
    return printed, seconds_so_far() - started
