"""Times `prepare` on short clips, where the cost of the list shows most.

    python -m benchmarks.speed.prepare_speed [--clips 50000] [--before COMMIT]

With --before, that commit takes turns with this checkout.
"""

import argparse
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.common.commits import ROOT, environment_for, source_of
from benchmarks.memory.prepare_memory import write_corpus


def seconds_for(source: Path, listing: Path) -> float:
    """Return the seconds that the package at `source` takes to prepare a list of clips."""
    shards, started = listing.with_name("shards"), time.perf_counter()
    command = [sys.executable, "-m", "tts_ds", "prepare", listing, shards, "--workers=2"]
    subprocess.run(command, env=environment_for(source), check=True, capture_output=True)
    seconds = time.perf_counter() - started
    shutil.rmtree(shards)
    return seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--clips", type=int, default=50_000)
    parser.add_argument("--before", metavar="COMMIT")
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        listing = Path(folder, "metadata.csv")
        listing.write_text("\n".join(["audio_file|text|speaker", *write_corpus(listing.parent, arguments.clips)]))
        sources = {"now": ROOT}
        if arguments.before:
            sources["before"] = source_of(arguments.before, listing.parent)
        times: dict[str, list[float]] = {name: [] for name in sources}
        for number in range(arguments.rounds):
            for name in sorted(sources, reverse=bool(number % 2)):
                times[name].append(seconds_for(sources[name], listing))
    medians = {name: statistics.median(rounds) for name, rounds in times.items()}
    for name, rounds in times.items():
        shown = ", ".join(f"{seconds:.1f}" for seconds in rounds)
        print(f"{name}: {shown} s, which is {arguments.clips / medians[name]:,.0f} clips a second")
    if arguments.before:
        print(f"Now takes {medians['now'] / medians['before']:.2f} times as long.")


if __name__ == "__main__":
    main()
