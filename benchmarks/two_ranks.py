"""The same run on two ranks with a thread each, and on one rank with one thread and with both.

    TTS_DS_CORPORA=DIR python benchmarks/two_ranks.py RECIPE [KEY=VALUE ...]

Each trains on the digit strings under ZeRO-2, with the monitor off, and they take turns. A run's time is the sum over
its updates of the median in their phase, which leaves out the start. The status is 1 unless two ranks are the fastest
in every round. See corpora.py.
"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
from collections import defaultdict
from pathlib import Path

from benchmarks.common.corpora import rows_of, shards_of
from tts_ds.runs.folder import RunFolder
from tts_ds.runs.jsonl import read_lines

KEYS = ["train.updates=80", "train.deepspeed=zero2", "monitor.enabled=false", "train.held_out_every=0"]
# Ranks, and the threads of each.
LAYOUTS = ((2, 1), (1, 2), (1, 1))


def seconds_an_update(words: list[str], run: RunFolder, ranks: int, threads: int) -> float:
    command = [sys.executable, "-m", "tts_ds", "train", *words, f"run.dir={run.path}", "--nproc", str(ranks)]
    subprocess.run(command, env=os.environ | {"OMP_NUM_THREADS": str(threads)}, stdout=sys.stderr, check=True)
    by_phase = defaultdict(list)
    for line in read_lines(run.metrics):
        by_phase[line["phase"]].append(line["seconds"])
    return statistics.mean(statistics.median(times) for times in by_phase.values() for _ in times)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("recipe")
    parser.add_argument("overrides", nargs="*", metavar="KEY=VALUE")
    parser.add_argument("--rounds", type=int, default=2)
    arguments = parser.parse_args()
    misses = 0
    with tempfile.TemporaryDirectory(prefix="two-ranks-") as name:
        shards = shards_of(rows_of("digits", Path(name))[:1000], Path(name))
        words = [arguments.recipe, f"data.path={shards}", *KEYS, *arguments.overrides]
        for turn in range(arguments.rounds):
            two, threaded, one = (
                seconds_an_update(words, RunFolder(Path(name, f"{turn}-{ranks}-{threads}")), ranks, threads)
                for ranks, threads in LAYOUTS
            )
            misses += two >= min(threaded, one)
            print(
                f"{arguments.recipe}: {two:.3f} s an update on two ranks. That is {one / two:.2f} times as fast as "
                f"one rank on one thread, and {threaded / two:.2f} times as fast as one rank on two.",
                flush=True,
            )
    return int(misses > 0)


if __name__ == "__main__":
    sys.exit(main())
