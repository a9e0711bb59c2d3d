"""Measures the memory and the processor time of `score` when only the search for duplicates is left to do.

    python -m benchmarks.memory.duplicate_search [--clips 4000000]

The shards are an index without audio, with made-up scores and fingerprints of clips of 9 s. One clip in a hundred is a
copy. The files take 1 kB a clip in TMPDIR. Memory is the process's own, without the pages of the files that it maps.
"""

import argparse
import json
import multiprocessing
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import numpy as np
import psutil

from tests.support.fingerprints import make_copies, random_prints
from tts_ds.data.format import scores
from tts_ds.data.format.arrays import writing_array
from tts_ds.data.format.index import COLUMNS, SUMMARY_FILE, Index, Shard, Summary, column_file
from tts_ds.score.likeness import Fingerprints
from tts_ds.score.marking import mark_duplicates
from tts_ds.score.stored_prints import StoredPrints

STEPS, CLIPS_AT_ONCE, ONE_COPY_IN = 140, 100_000, 100


def write_shards(folder: Path, clips: int) -> int:
    """Write the index, the scores and the fingerprints, and return how many clips are copies."""
    for name, dtype in COLUMNS.items():
        with writing_array(str(folder / column_file(name)), dtype) as column:
            column.append(np.zeros(clips, dtype))
    (folder / "empty.tar").touch()
    summary = Summary(16_000, clips, 9 * clips, 0, 1, [""], [Shard("empty.tar", clips, 0)], {}, "made up")
    (folder / SUMMARY_FILE).write_text(summary.to_json())
    index, generator, copies = Index(folder), np.random.default_rng(0), 0
    with scores.writing(index, "quality", 1, "made up") as column:
        column.append(generator.uniform(1, 5, clips))
    with StoredPrints(index, index).writing() as append:
        for first in range(0, clips, CLIPS_AT_ONCE):
            prints = random_prints(count := min(CLIPS_AT_ONCE, clips - first), STEPS, generator)
            pairs = generator.choice(count, (2, count // ONE_COPY_IN), replace=False)
            make_copies(prints, pairs[0], pairs[1], generator)
            append(*prints)
            copies += pairs.shape[1]
    return copies


def search(folder: Path) -> None:
    index = Index(folder)
    found = mark_duplicates([index], [], Fingerprints([StoredPrints(index, index).open()]))
    (folder / "result.json").write_text(json.dumps({"found": len(found), "seconds": time.process_time()}))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--clips", type=int, default=4_000_000, help="how many fingerprints to search")
    clips = parser.parse_args().clips
    with tempfile.TemporaryDirectory() as name:
        copies, peak = write_shards(Path(name), clips), 0
        process = multiprocessing.get_context("spawn").Process(target=search, args=[Path(name)])
        process.start()
        while process.is_alive():
            with suppress(psutil.NoSuchProcess):
                memory = psutil.Process(process.pid).memory_info()
                peak = max(peak, memory.rss - memory.shared)
            time.sleep(0.01)
        result = json.loads(Path(name, "result.json").read_text())
    print(f"{clips:,} fingerprints: {result['found']:,} of {copies:,} copies found,", end=" ")
    print(f"in {result['seconds']:.0f} processor seconds and {peak / 1e6:.0f} MB beside the files")


if __name__ == "__main__":
    main()
