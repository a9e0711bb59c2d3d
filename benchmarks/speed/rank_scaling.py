"""Times two ranks of one flow-small job against two independent jobs that run at once, with one thread each.

    python -m benchmarks.speed.rank_scaling [KEY=VALUE ...] [--updates N] [--work DIR]

The job of two ranks has the shipped batch, and each independent job has half of it. They train on Debian's
festvox-ru, resampled as it is read. Speeds come from metrics.jsonl, without the first update, which compiles.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks.common.corpora import rows_of, shards_of
from tts_ds.config.load import load_recipe
from tts_ds.runs.folder import RunFolder
from tts_ds.runs.jsonl import read_lines

# A whole share in one pass would take 9 GB on each rank.
KEYS = ["train.micro_batch_seconds=100", "monitor.enabled=false", "model.backbone=dit"]


def train_at_once(work: Path, ranks: int, jobs: list[list[str]]) -> list[list[dict]]:
    runs, started = [tempfile.mkdtemp(dir=work) for _ in jobs], []
    for run, keys in zip(runs, jobs, strict=True):
        command = [sys.executable, "-m", "tts_ds", "train", "flow-small", f"run.dir={run}", *keys, f"--nproc={ranks}"]
        started.append(subprocess.Popen(command, env=os.environ | {"OMP_NUM_THREADS": "1"}, stdout=sys.stderr))
    statuses = [process.wait() for process in started]
    if any(statuses):
        sys.exit("A run failed.")
    return [list(read_lines(RunFolder(run).metrics))[1:] for run in runs]


def total(lines: list[dict], field: str) -> float:
    return sum(line[field] for line in lines)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("overrides", nargs="*", metavar="KEY=VALUE")
    parser.add_argument("--updates", type=int, default=4)
    parser.add_argument("--work", type=Path)
    arguments = parser.parse_intermixed_args()
    work = arguments.work or Path(tempfile.mkdtemp(prefix="rank-scaling-"))
    shards = shards_of(rows_of("russian", work), work / "russian")
    keys = [f"data.path={shards}", f"train.stop_at={arguments.updates}", *KEYS, *arguments.overrides]
    half = f"data.batch_seconds={load_recipe('flow-small', keys).data.batch_seconds / 2}"
    layouts = {
        "together": train_at_once(work, 2, [keys]),
        "independent": train_at_once(work, 1, [[*keys, half, f"train.seed={seed}"] for seed in (1, 2)]),
    }
    figures = {
        name: {
            "audio_hours_per_hour": sum(total(lines, "audio_seconds") / total(lines, "seconds") for lines in jobs),
            "seconds": [[round(line["seconds"], 1) for line in lines] for lines in jobs],
            "accumulation": [[line["micro_batches"] for line in lines] for lines in jobs],
            "data_wait_share": max(total(lines, "data_wait_seconds") / total(lines, "seconds") for lines in jobs),
        }
        for name, jobs in layouts.items()
    }
    run_on_all, independent = (figures[name]["audio_hours_per_hour"] for name in layouts)
    print(json.dumps({"ratio": round(run_on_all / independent, 3), **figures}))


if __name__ == "__main__":
    main()
