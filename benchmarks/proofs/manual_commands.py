"""Runs every command of the README and of Getting started, as written, from a wheel in a new environment.

python -m benchmarks.proofs.manual_commands [--work DIR]
"""

import argparse
import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.common.commits import ROOT

PAGES = ("docs/getting-started.md", "README.md")


def install(work: Path) -> Path:
    source = shutil.copytree(ROOT, work / "source", ignore=shutil.ignore_patterns(".*", "build", "*.egg-info"))
    subprocess.run([sys.executable, "-m", "venv", work / "venv"], check=True)
    pip = [work / "venv/bin/pip", "--quiet"]
    subprocess.run([*pip, "wheel", "--no-deps", "-w", work, source], check=True)
    subprocess.run([*pip, "install", *work.glob("*.whl")], check=True)
    shutil.rmtree(source)
    return work / "venv/bin"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--work", type=Path, help="a new folder, which is kept")
    chosen = parser.parse_args().work
    with tempfile.TemporaryDirectory() as scratch:
        work = (chosen or Path(scratch)).resolve()
        variables = os.environ | {"PATH": f"{install(work)}:{os.defpath}", "PYTHONPATH": ""}
        (home := work / "home").mkdir()
        # It stands for the reader's own recordings.
        (home / "my-corpus").symlink_to("tts-ds-demo/corpus")
        for page in PAGES:
            blocks = re.findall(
                r"^```sh\n(.*?)^```", (ROOT / page).read_text(encoding="utf-8"), re.DOTALL | re.MULTILINE
            )
            for command in "".join(blocks).splitlines():
                print(f"$ {command}", flush=True)
                started = time.monotonic()
                subprocess.run(command, shell=True, check=True, cwd=home, env=variables)
                print(f"({time.monotonic() - started:.0f} s)", flush=True)
    print("Every command ran.")


if __name__ == "__main__":
    main()
