"""Times a run beside other work: with threads as tts_ds sets them, with OpenMP's spinning, and with one thread.

    python -m benchmarks.speed.busy_machine [--busy N] [--rounds N]

Each way trains flow-tiny on tones, beside N processes that only spin (default: one for each core). The ways take
turns. With --busy 0 on a quiet machine, it shows what sleeping threads cost where the cores are free.
"""

import argparse
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from statistics import median

from tests.support.tones import write_tone_corpus
from tts_ds.runs.jsonl import read_lines

WAYS = {"one thread": {"OMP_NUM_THREADS": "1"}, "default": {}, "OpenMP's spinning": {"GOMP_SPINCOUNT": "300000"}}
KEYS = ["train.updates=6", "data.batch_seconds=8", "train.precision=fp32", "train.compile=false"]
KEYS += ["monitor.enabled=false", "train.held_out_every=0", "cluster.device=cpu"]


def tts_ds(*words: object, variables: dict[str, str]) -> None:
    inherited = {name: value for name, value in os.environ.items() if not name.startswith(("OMP_", "GOMP_"))}
    command = [sys.executable, "-m", "tts_ds", *map(str, words)]
    subprocess.run(command, env=inherited | variables, stdout=sys.stderr, check=True)


def update_seconds(shards: Path, variables: dict[str, str]) -> list[float]:
    """Return the wall time of each update of one run, without the first."""
    with tempfile.TemporaryDirectory() as run:
        tts_ds("train", "flow-tiny", f"data.path={shards}", f"run.dir={run}", *KEYS, variables=variables)
        return [line["seconds"] for line in read_lines(Path(run, "metrics.jsonl"))][1:]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--busy", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--rounds", type=int, default=2)
    arguments = parser.parse_args()
    seconds: dict[str, list[float]] = {way: [] for way in WAYS}
    with tempfile.TemporaryDirectory() as folder:
        shards = Path(folder, "shards")
        tts_ds("prepare", write_tone_corpus(Path(folder, "corpus")), shards, "--workers", 1, variables={})
        others = [subprocess.Popen([sys.executable, "-c", "while True: pass"]) for _ in range(arguments.busy)]
        try:
            for _ in range(arguments.rounds):
                for way, variables in WAYS.items():
                    seconds[way] += update_seconds(shards, variables)
        finally:
            for process in others:
                process.kill()
    for way, times in seconds.items():
        print(f"{way}: {median(times):.3f} s an update, {median(times) / median(seconds['one thread']):.2f} times")


if __name__ == "__main__":
    main()
