"""Measures how long training stands still for a checkpoint.

    python -m benchmarks.speed.save_pause [--nproc N] [KEY=VALUE ...]

It trains flow-small on tones. The run's metrics say how long each update took. The pause is the further time between
two lines of metrics, after a save against after none. Writing in the background also takes processor time from the
updates that follow, which is shown beside the pause.
"""

import argparse
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

from tests.support.tones import write_tone_corpus
from tts_ds.runs.jsonl import Follower

EVERY, SAVES, ROUNDS = 12, 3, 2
KEYS = [f"checkpoint.every={EVERY}", f"train.updates={EVERY * SAVES + 1}", "monitor.enabled=false", "eval.every=0"]
KEYS += ["train.held_out_every=0", "train.compile=false", "data.batch_seconds=3", "data.group_seconds=3"]
KEYS += ["train.deepspeed=zero2", "train.precision=fp32", "vocoder.name=griffin-lim", "optimizer.name=adamw"]
KEYS += ["model.backbone=dit"]


def tts_ds(*words: object) -> subprocess.Popen[bytes]:
    return subprocess.Popen([sys.executable, "-m", "tts_ds", *map(str, words)], stdout=sys.stderr)


def pauses(shards: Path, words: list[str]) -> list[tuple[float, float]]:
    """Train once, and return for each save its pause and how much longer the next updates took than usual."""
    with tempfile.TemporaryDirectory() as run:
        job = tts_ds("train", "flow-small", f"data.path={shards}", f"run.dir={run}", *KEYS, *words)
        lines, seen = Follower(Path(run, "metrics.jsonl")), []
        while job.poll() is None:
            seen += [(time.monotonic(), line["seconds"]) for line in lines]
            time.sleep(0.002)
    if job.returncode:
        sys.exit("The run failed.")
    between = {update: seen[update][0] - seen[update - 1][0] - seen[update][1] for update in range(1, len(seen))}
    idle, usual = median(between.values()), median(seconds for _, seconds in seen)
    # The save may fall before its update's line or after it, so both gaps count.
    return [
        (between[at] + between[at - 1] - 2 * idle, sum(seconds - usual for _, seconds in seen[at : at + EVERY // 2]))
        for at in range(EVERY, len(seen), EVERY)
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("overrides", nargs="*", metavar="KEY=VALUE")
    parser.add_argument("--nproc", default="1")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory(prefix="save-pause-") as scratch:
        work = Path(scratch)
        tts_ds("prepare", write_tone_corpus(work / "corpus"), work / "shards").wait()
        saves = []
        for _ in range(ROUNDS):
            saves += pauses(work / "shards", [*arguments.overrides, "--nproc", arguments.nproc])
    for label, chosen in (("a save", saves), ("the first save of a run", saves[::SAVES])):
        pause, slowing = map(median, zip(*chosen, strict=True))
        print(f"{label}: a pause of {pause:.3f} s, and {slowing:.3f} s more in the updates after it")


if __name__ == "__main__":
    main()
