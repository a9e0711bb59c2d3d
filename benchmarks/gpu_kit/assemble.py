"""Writes the kit's folder: `make gpu-kit`."""

import argparse
import os
import platform
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

HERE = Path(__file__).resolve().parent
ROOT = HERE.parents[1]
MOST_MEBIBYTES = 60
COPIED = ("tts_ds", "ds_configs", "tests", "benchmarks", "pyproject.toml")
# These are published as source only, and are plain Python.
BUILT_HERE = ("deepspeed", "encodec==0.1.1")
# This file marks a folder that may be replaced.
MARKER = "kit-commit.txt"


def fetch_wheels(folder: Path, python: str, machine: str) -> None:
    lines = (HERE / "requirements.txt").read_text(encoding="utf-8").splitlines()
    names = [line for line in lines if line and not line.startswith("#") and line not in BUILT_HERE]
    pinned = ["--quiet", "--no-deps", "--constraint", ROOT / "docker/requirements.txt"]
    target = ["--only-binary=:all:", "--python-version", python]
    target += [f"--platform=manylinux{glibc}_{machine}" for glibc in ("_2_28", "_2_17", "2014")]
    for words in (["download", "--dest", folder, *target, *names], ["wheel", "--wheel-dir", folder, *BUILT_HERE]):
        if subprocess.run([sys.executable, "-m", "pip", *words, *pinned]).returncode:
            refuse(f"pip could not fetch the wheels for Python {python} on {machine}. Its message is above.")


def write_kit(kit: Path, corpus: Path, python: str, machine: str) -> None:
    kit.mkdir()
    commit = subprocess.run("git describe --always --dirty", shell=True, cwd=ROOT, capture_output=True, text=True)
    (kit / MARKER).write_text(commit.stdout.strip() or "unknown", encoding="utf-8")
    for name in COPIED:
        if (ROOT / name).is_dir():
            shutil.copytree(ROOT / name, kit / name, ignore=shutil.ignore_patterns("__pycache__"))
        else:
            shutil.copy(ROOT / name, kit)
    shutil.copy(HERE / "run", kit)
    shutil.copy(ROOT / "docs/internals/gpu-kit.md", kit / "README.md")
    shutil.copytree(corpus, kit / "corpus")
    fetch_wheels(kit / "wheels", python, machine)


def mebibytes(folder: Path) -> float:
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file()) / 2**20


def refuse(message: str) -> None:
    print(f"error: {message}", file=sys.stderr)
    sys.exit(2)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--python", default="3.12", help="the node's version of Python")
    parser.add_argument("--machine", default=platform.machine(), help="the node's processor, as `uname -m` names it")
    arguments = parser.parse_args()
    folder, corpus = arguments.folder, Path(os.environ.get("TTS_DS_CORPORA", ""), "sentences")
    if not all((corpus / part / "metadata.csv").is_file() for part in ("train", "test")):
        refuse("Set TTS_DS_CORPORA to a folder with sentences/train/metadata.csv and sentences/test/metadata.csv.")
    if (size := mebibytes(corpus)) > MOST_MEBIBYTES:
        refuse(f"{corpus} has {size:.0f} MiB, and the whole kit may have {MOST_MEBIBYTES}. Use less of it, or Opus.")
    if folder.exists() and not (folder / MARKER).exists():
        refuse(f"{folder} exists and is not a kit. Name another folder.")
    folder.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
        write_kit(kit := Path(scratch, "kit"), corpus, arguments.python, arguments.machine)
        if (size := mebibytes(kit)) > MOST_MEBIBYTES:
            refuse(f"The kit would have {size:.0f} MiB, and may have {MOST_MEBIBYTES}. Use less of {corpus}.")
        # Part by part, so that results which were written into the folder stay.
        folder.mkdir(exist_ok=True)
        for part in kit.iterdir():
            if (folder / part.name).is_dir():
                shutil.rmtree(folder / part.name)
            part.replace(folder / part.name)
    print(f"Wrote {folder}, {size:.1f} MiB. On the node: {folder.name}/run RESULTS")


if __name__ == "__main__":
    main()
