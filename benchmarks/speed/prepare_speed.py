"""The time of `prepare` beside that of an earlier commit, on short clips, where the list's cost shows most.

python -m benchmarks.speed.prepare_speed [--clips 50000] [--before COMMIT]
"""

import argparse
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.common.commits import ROOT, source_of
from benchmarks.memory.prepare_memory import write_corpus


def seconds_for(source: Path, listing: Path) -> float:
    shards, started = listing.with_name("shards"), time.perf_counter()
    command = [sys.executable, "-P", "-m", "tts_ds", "prepare", listing, shards, "--workers=2"]
    subprocess.run(command, env=os.environ | {"PYTHONPATH": str(source)}, check=True, capture_output=True)
    seconds = time.perf_counter() - started
    shutil.rmtree(shards)
    return seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--clips", type=int, default=50_000)
    parser.add_argument("--before", default="69e2d6e", metavar="COMMIT")
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        listing = Path(name, "metadata.csv")
        listing.write_text("\n".join(["audio_file|text|speaker", *write_corpus(listing.parent, arguments.clips)]))
        sources = {"before": source_of(arguments.before, listing.parent), "now": ROOT}
        times: dict[str, list[float]] = {name: [] for name in sources}
        for number in range(arguments.rounds):
            for name in sorted(sources, reverse=bool(number % 2)):
                times[name].append(seconds_for(sources[name], listing))
    for name, own in times.items():
        print(f"{name}: {', '.join(f'{seconds:.1f}' for seconds in own)} s")
    print(f"Now takes {statistics.median(times['now']) / statistics.median(times['before']):.2f} times as long.")


if __name__ == "__main__":
    main()
