"""Compares a rank's memory as `tts-ds doctor` predicts it with the `peak_memory_gigabytes` of the real run.

python -m benchmarks.memory.doctor_memory [--cases tiny small] [--work FOLDER]
"""

import argparse
import json
import subprocess
import sys
import tempfile
from pathlib import Path
from statistics import median

from benchmarks.common.corpora import rows_of, shards_of
from tts_ds.data.prepare import PrepareOptions
from tts_ds.runs.jsonl import read_lines

TOLERANCE = 0.25
# A line's figure is read before that update's validation loss, probe and save, so each run goes on past some.
TINY = ["flow-tiny", "train.updates=160", "train.held_out_every=100", "checkpoint.every=100"]
SMALL = ["flow-small", "train.updates=4", "train.held_out_every=2", "checkpoint.every=2", "monitor.enabled=false"]
SMALL += ["callbacks.tight.class=benchmarks.memory.no_spare_memory:NoSpareMemory", "optimizer.name=adamw"]
SMALL += ["data.batch_seconds=32", "data.group_seconds=32", "model.backbone=dit"]
# The corpus, how many of its clips, how many of those to hold out, and the words for both commands.
CASES = {"tiny": ("digits", None, None, TINY), "small": ("russian", 100, 2, SMALL)}


def tts_ds(*words: str) -> str:
    return subprocess.run([sys.executable, "-m", "tts_ds", *words], stdout=subprocess.PIPE, check=True).stdout.decode()


def compare(name: str, work: Path) -> dict:
    corpus, clips, held_out, words = CASES[name]
    options = PrepareOptions(workers=1, **({"held_out": held_out} if held_out else {}))
    shards = shards_of(rows_of(corpus, work)[:clips], work / corpus, options)
    with tempfile.TemporaryDirectory() as run:
        words = [*words, f"data.path={shards}", f"run.dir={run}"]
        tried, untried = (json.loads(tts_ds("doctor", *words, "--json", *flag)) for flag in ([], ["--no-trial"]))
        tts_ds("train", *words)
        lines = list(read_lines(Path(run, "metrics.jsonl")))
        checkpoint = sum(path.stat().st_size for path in max(Path(run).glob("checkpoints/update-*")).iterdir())
    return {
        "recipe": words[0],
        "run": max(line["peak_memory_gigabytes"] for line in lines),
        "trial": tried["as_given"]["memory_gigabytes"]["value"],
        "no_trial": untried["as_given"]["memory_gigabytes"]["value"],
        "checkpoint": [tried["checkpoint_gigabytes"]["value"], checkpoint / 1e9],
        "update_seconds": [tried["as_given"]["update_seconds"]["value"], median(line["seconds"] for line in lines)],
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--cases", nargs="+", choices=CASES, default=list(CASES))
    parser.add_argument("--work", type=Path, help="keeps the shards for another time")
    arguments, rows = parser.parse_args(), []
    with tempfile.TemporaryDirectory() as folder:
        for name in arguments.cases:
            rows.append(compare(name, arguments.work or Path(folder)))
            print(json.dumps(rows[-1]), flush=True)
    print("| Recipe | The run | `doctor` | With `--no-trial` |\n|---|---|---|---|")
    for row in rows:
        said = [f"{row[key]:.2f} ({row[key] / row['run'] - 1:+.0%})" for key in ("trial", "no_trial")]
        print(f"| `{row['recipe']}` | {row['run']:.2f} | {' | '.join(said)} |")
    if missed := [row["recipe"] for row in rows if abs(row["trial"] / row["run"] - 1) > TOLERANCE]:
        sys.exit(f"More than {TOLERANCE:.0%} from the run: {', '.join(missed)}.")


if __name__ == "__main__":
    main()
