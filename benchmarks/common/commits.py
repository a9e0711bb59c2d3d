"""The package as it was at an earlier commit, to be measured beside today's."""

import subprocess
from pathlib import Path

ROOT = Path(__file__).parents[2]


def source_of(commit: str, folder: Path) -> Path:
    """What to put on PYTHONPATH."""
    archive = subprocess.check_output(["git", "archive", "--prefix=before/", commit], cwd=ROOT)
    subprocess.run(["tar", "-x", "-C", folder], input=archive, check=True)
    return folder / "before"
