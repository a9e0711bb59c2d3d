"""How long training stands still for a checkpoint, now and at an earlier commit.

    python -m benchmarks.speed.save_pause [--against COMMIT] [--nproc N] [KEY=VALUE ...]

Both train flow-small on tones, and take turns. A run's lines say how long each update took; the time between two
lines beyond that, after a save against after none, is the pause. Writing in the background also takes processor time
from the updates that follow, which is shown beside it.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

from benchmarks.common.commits import ROOT, source_of
from tests.support.tones import write_tone_corpus
from tts_ds.runs.jsonl import Follower

EVERY, SAVES, ROUNDS = 12, 3, 2
KEYS = [f"checkpoint.every={EVERY}", f"train.updates={EVERY * SAVES + 1}", "monitor.enabled=false", "eval.every=0"]
KEYS += ["train.held_out_every=0", "train.compile=false", "data.batch_seconds=3", "data.group_seconds=3"]
KEYS += ["train.deepspeed=zero2", "train.precision=fp32", "vocoder.name=griffin-lim"]


def tts_ds(source: Path, *words: object) -> subprocess.Popen[bytes]:
    command, variables = [sys.executable, "-m", "tts_ds", *map(str, words)], os.environ | {"PYTHONPATH": str(source)}
    return subprocess.Popen(command, env=variables, cwd=source, stdout=sys.stderr)


def pauses(source: Path, shards: Path, words: list[str]) -> list[tuple[float, float]]:
    """For each save: the pause, and how much longer the next updates took than usual."""
    with tempfile.TemporaryDirectory() as run:
        job = tts_ds(source, "train", "flow-small", f"data.path={shards}", f"run.dir={run}", *KEYS, *words)
        lines, seen = Follower(Path(run, "metrics.jsonl")), []
        while job.poll() is None:
            seen += [(time.monotonic(), line["seconds"]) for line in lines]
            time.sleep(0.002)
    if job.returncode:
        sys.exit("The run failed.")
    between = {update: seen[update][0] - seen[update - 1][0] - seen[update][1] for update in range(1, len(seen))}
    idle, usual = median(between.values()), median(seconds for _, seconds in seen)
    # A version may write an update's line before its save, or after.
    return [
        (between[at] + between[at - 1] - 2 * idle, sum(seconds - usual for _, seconds in seen[at : at + EVERY // 2]))
        for at in range(EVERY, len(seen), EVERY)
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("overrides", nargs="*", metavar="KEY=VALUE")
    parser.add_argument("--against", default="69e2d6e", metavar="COMMIT")
    parser.add_argument("--nproc", default="1")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory(prefix="save-pause-") as scratch:
        work = Path(scratch)
        sources = {arguments.against: source_of(arguments.against, work), "now": ROOT}
        tts_ds(sources[arguments.against], "prepare", write_tone_corpus(work / "corpus"), work / "shards").wait()
        found: dict[str, list[tuple[float, float]]] = {name: [] for name in sources}
        for _ in range(ROUNDS):
            for name, source in sources.items():
                # The earlier commit has no other optimizer, nor the key.
                keys = ["optimizer.name=adamw"] * (source == ROOT) + arguments.overrides
                found[name] += pauses(source, work / "shards", [*keys, "--nproc", arguments.nproc])
    medians = {name: [median(column) for column in zip(*rows, strict=True)] for name, rows in found.items()}
    for name, (pause, slowing) in medians.items():
        print(f"{name}: a pause of {pause:.3f} s, and {slowing:.3f} s more in the updates after it")
        print(
            "  the first save of a run: {:.3f} s and {:.3f} s".format(
                *map(median, zip(*found[name][::SAVES], strict=True))
            )
        )
    print(f"ratio of the pauses: {medians['now'][0] / medians[arguments.against][0]:.2f}")


if __name__ == "__main__":
    main()
