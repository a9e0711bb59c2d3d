"""Counts the bytes that `prepare` writes for a corpus in which one clip in a thousand is a duplicate.

    python -m benchmarks.proofs.prepare_writes

Linux counts every byte that the process writes, to temporary files too. With PYTHONPATH, it measures another commit.
"""

import tempfile
from pathlib import Path

import numpy as np
import psutil
import soundfile

from tts_ds.data.format.index import Summary
from tts_ds.data.prepare import PrepareOptions, prepare

RATE = 16_000


def measure(
    folder: Path, clips: int, seconds: float, one_duplicate_in: int, shard_clips: int
) -> tuple[int, int, Summary]:
    """Prepare clips of noise, and return the bytes that were written, the bytes of the tars, and the summary."""
    generator, rows = np.random.default_rng(0), ["audio_file|text"]
    for number in range(clips):
        if (number + 1) % one_duplicate_in:
            noise = generator.integers(-8000, 8000, round(seconds * RATE), np.int16)
        soundfile.write(folder / f"{number}.flac", noise, RATE)
        rows.append(f"{number}.flac|This is clip {number}.")
    (folder / "metadata.csv").write_text("\n".join(rows))
    before = psutil.Process().io_counters().write_chars
    summary = prepare(folder / "metadata.csv", folder / "shards", PrepareOptions(workers=1, shard_clips=shard_clips))
    written = psutil.Process().io_counters().write_chars - before
    return written, sum(shard.size for shard in summary.shards), summary


def main() -> None:
    with tempfile.TemporaryDirectory() as name:
        written, stored, summary = measure(Path(name), clips=4000, seconds=3, one_duplicate_in=1000, shard_clips=2000)
    print(
        f"{summary.clips:,} clips and {summary.skipped['duplicate_audio']} duplicates in {len(summary.shards)} shards"
    )
    print(f"{written / 1e6:,.1f} MB written for {stored / 1e6:,.1f} MB of tars: {written / stored:.3f} times")


if __name__ == "__main__":
    main()
