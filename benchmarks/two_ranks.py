"""The same run on one rank with two threads, and on two ranks with one each.

    TTS_DS_CORPORA=DIR python benchmarks/two_ranks.py RECIPE [KEY=VALUE ...]

Each trains on the digit strings under ZeRO-2, with the monitor off. A run's time is the sum over its updates of the
median in their phase, which leaves out the start. The status is 1 if two ranks are not faster. See corpora.py.
"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
from collections import defaultdict
from pathlib import Path

from corpora import rows_of, shards_of

from tts_ds.journal import read_lines
from tts_ds.run_folder import RunFolder

KEYS = ["train.updates=80", "train.deepspeed=zero2", "monitor.enabled=false", "train.held_out_every=0"]


def seconds_by_phase(words: list[str], run: RunFolder, ranks: int) -> dict[str, list[float]]:
    command = [sys.executable, "-m", "tts_ds", "train", *words, f"run.dir={run.path}", "--nproc", str(ranks)]
    subprocess.run(command, env=os.environ | {"OMP_NUM_THREADS": str(2 // ranks)}, stdout=sys.stderr, check=True)
    seconds = defaultdict(list)
    for line in read_lines(run.metrics):
        seconds[line["phase"]].append(line["seconds"])
    return seconds


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("recipe")
    parser.add_argument("overrides", nargs="*", metavar="KEY=VALUE")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory(prefix="two-ranks-") as name:
        shards = shards_of(rows_of("digits", Path(name))[:1000], Path(name))
        words = [arguments.recipe, f"data.path={shards}", *KEYS, *arguments.overrides]
        one, two = (seconds_by_phase(words, RunFolder(Path(name, str(ranks))), ranks) for ranks in (1, 2))
    for phase in one:
        alone, shared = statistics.median(one[phase]), statistics.median(two[phase])
        print(
            f"{phase}: {alone:.3f} s an update on one rank, {shared:.3f} s on two, {alone / shared:.2f} times as fast"
        )
    alone, shared = (sum(statistics.median(times) * len(times) for times in run.values()) for run in (one, two))
    print(f"{arguments.recipe}: two ranks are {alone / shared:.2f} times as fast as one")
    return int(shared >= alone)


if __name__ == "__main__":
    sys.exit(main())
