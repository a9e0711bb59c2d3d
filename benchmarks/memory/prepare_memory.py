"""Measures the peak memory of `prepare`, over all its processes, on a synthetic corpus and on ten times as much.

python -m benchmarks.memory.prepare_memory [--clips 2000] [--shard-clips 500] [--workers 2]
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import numpy as np
import psutil
import soundfile

RATE = 8000
SAMPLE_EVERY_SECONDS = 0.05


def write_corpus(folder: Path, clips: int) -> list[str]:
    """Write clips of half a second of noise, with a speaker for every 20, and return the rows of their list."""
    rng, rows = np.random.default_rng(0), []
    for number in range(clips):
        soundfile.write(folder / f"{number}.wav", rng.integers(-8000, 8000, RATE // 2, np.int16), RATE)
        rows.append(f"{number}.wav|This is clip {number}.|speaker{number // 20}")
    return rows


def peak_bytes(command: list[str]) -> tuple[int, int]:
    """Run `prepare`, and return the peak resident memory of all its processes together, and its number of clips."""
    with tempfile.TemporaryFile() as output:
        process, peak = psutil.Popen(command, stdout=output, stderr=subprocess.DEVNULL), 0
        while process.poll() is None:
            with suppress(psutil.NoSuchProcess):
                peak = max(
                    peak, sum(member.memory_info().rss for member in [process, *process.children(recursive=True)])
                )
            time.sleep(SAMPLE_EVERY_SECONDS)
        if process.returncode:
            sys.exit(f"{' '.join(command)} ended with status {process.returncode}.")
        output.seek(0)
        return peak, json.load(output)["clips"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--clips", type=int, default=2000, help="in the smaller corpus")
    parser.add_argument("--shard-clips", type=int, default=500)
    parser.add_argument("--workers", type=int, default=2)
    arguments = parser.parse_args()
    options = ["--json", f"--workers={arguments.workers}", f"--shard-clips={arguments.shard_clips}"]
    peaks = []
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        rows = write_corpus(folder, 10 * arguments.clips)
        for clips in (arguments.clips, len(rows)):
            listing = folder / f"{clips}.csv"
            listing.write_text("\n".join(["audio_file|text|speaker", *rows[:clips]]) + "\n")
            command = [sys.executable, "-m", "tts_ds", "prepare", str(listing), str(folder / f"shards-{clips}")]
            peak, prepared = peak_bytes([*command, *options])
            peaks.append(peak)
            print(f"{prepared:>9,} clips: {peak / 1e6:.1f} MB")
    print(f"Ten times the corpus takes {peaks[1] / peaks[0]:.2f} times the memory.")


if __name__ == "__main__":
    main()
