"""Unpacks the package of an earlier commit, so that a benchmark can measure it beside this checkout."""

import os
import subprocess
from pathlib import Path

ROOT = Path(__file__).parents[2]


def source_of(commit: str, folder: Path) -> Path:
    """Unpack a commit into a new folder inside `folder`, and return the new folder."""
    archive = subprocess.check_output(["git", "archive", "--prefix=before/", commit], cwd=ROOT)
    subprocess.run(["tar", "-x", "-C", folder], input=archive, check=True)
    return folder / "before"


def environment_for(source: Path) -> dict[str, str]:
    """Return the environment of a Python that takes tts_ds from `source`, and what that lacks from this checkout."""
    # Without a safe path, a checkout in the working folder would come first.
    return os.environ | {"PYTHONPATH": os.pathsep.join([str(source), str(ROOT)]), "PYTHONSAFEPATH": "1"}
