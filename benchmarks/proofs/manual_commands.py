"""Runs every command of the README, of Getting started and of the guide to serving, from a wheel in a new environment.

python -m benchmarks.proofs.manual_commands [--work DIR] [--only-serving RUN SHARDS]

The commands are as written, except that the guide's two trainings are cut to a few updates.
"""

import argparse
import os
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

from benchmarks.common.commits import ROOT

PAGES = ("docs/getting-started.md", "README.md")
SERVING = "docs/guides/serve.md"


def install(work: Path) -> Path:
    source = shutil.copytree(ROOT, work / "source", ignore=shutil.ignore_patterns(".*", "build", "*.egg-info"))
    subprocess.run([sys.executable, "-m", "venv", work / "venv"], check=True)
    pip = [work / "venv/bin/pip", "--quiet"]
    subprocess.run([*pip, "wheel", "--no-deps", "-w", work, source], check=True)
    subprocess.run([*pip, "install", *work.glob("*.whl")], check=True)
    shutil.rmtree(source)
    return work / "venv/bin"


def run_page(page: str, home: Path, variables: dict[str, str]) -> None:
    """Run a page's shell commands in order. For the guide to serving, run its Python too, while its server is up."""
    languages = "sh|python" if page == SERVING else "sh"
    blocks = re.findall(
        rf"^```({languages})\n(.*?)^```", (ROOT / page).read_text(encoding="utf-8"), re.DOTALL | re.MULTILINE
    )
    with ExitStack() as servers:
        for language, block in blocks:
            for command in block.splitlines() if language == "sh" else [shlex.join(["python", "-c", block])]:
                print(f"$ {command}", flush=True)
                started = time.monotonic()
                if command.startswith("tts-ds serve"):
                    server = subprocess.Popen(shlex.split(command), cwd=home, env=variables, stderr=subprocess.PIPE)
                    servers.callback(server.terminate)
                    print(server.stderr.readline().decode(), flush=True)
                    continue
                if page == SERVING and command.startswith("tts-ds train"):
                    command += " train.updates=10"
                subprocess.run(command, shell=True, check=True, cwd=home, env=variables)
                print(f"({time.monotonic() - started:.0f} s)", flush=True)


def prepare_serving(work: Path, variables: dict[str, str]) -> None:
    """Give the reader what the guide to serving starts from: its extras, the client, and a voice to store."""
    home, (wheel,) = work / "home", work.glob("*.whl")
    subprocess.run([work / "venv/bin/pip", "--quiet", "install", f"{wheel}[serve,onnx]", "openai"], check=True)
    shutil.rmtree(home / "my-voice", ignore_errors=True)
    (home / "voices").mkdir()
    (home / "voices/anna.txt").write_text(words := "Hello there.")
    speak = ["tts-ds", "synth", "runs/first", "--text", words, "--out", "voices/anna.wav"]
    subprocess.run(speak, check=True, cwd=home, env=variables)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--work", type=Path, help="a new folder, which is kept")
    parser.add_argument("--only-serving", nargs=2, type=Path, metavar=("RUN", "SHARDS"), help="start from this flow")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        work = (arguments.work or Path(scratch)).resolve()
        variables = os.environ | {"PATH": f"{install(work)}:{os.defpath}", "PYTHONPATH": ""}
        (home := work / "home").mkdir()
        if arguments.only_serving:
            (home / "runs").mkdir()
            for link, target in zip(("runs/first", "shards"), arguments.only_serving, strict=True):
                (home / link).symlink_to(target.resolve())
        else:
            # It stands for the reader's own recordings.
            (home / "my-corpus").symlink_to("tts-ds-demo/corpus")
            for page in PAGES:
                run_page(page, home, variables)
        prepare_serving(work, variables)
        run_page(SERVING, home, variables)
    print("Every command ran.")


if __name__ == "__main__":
    main()
