"""Measures the sampler at 10,000 and 100,000 hours: time and memory to the first batch, balance, and requests.

    python -m benchmarks.memory.plan_scale [--work DIR]

The index is synthetic, and its rows all point into one real shard of 2,000 FLAC clips, under 20,000 names. So the
first batch is really read and decoded. Each start is a new process, timed from before its imports. Private memory
is the peak of RssAnon: the mapped index is shared by the ranks of a node. Needs 2 GB of disk.
"""

import argparse
import dataclasses
import json
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path

RANKS = 512
SECONDS_A_RANK = 400
F5_SECONDS = 3276.8
SHARD_CLIPS = 2000


def private_megabytes() -> float:
    status = dict(line.split(":") for line in Path("/proc/self/status").read_text().splitlines())
    return int(status["RssAnon"].split()[0]) / 1000


def first_batch(shards: str, update: int) -> None:
    started, peak = time.monotonic(), [0.0]

    def watch() -> None:
        while True:
            peak[0] = max(peak[0], private_megabytes())
            time.sleep(0.002)

    threading.Thread(target=watch, daemon=True).start()
    from benchmarks.common.loaders import loader_of
    from tts_ds.config.schema import DataConfig

    imported = time.monotonic(), private_megabytes()
    loader = loader_of(DataConfig(shards, batch_seconds=RANKS * SECONDS_A_RANK), rank=RANKS // 2, ranks=RANKS)
    share = next(loader.batches(range(update, update + 100)))
    assert not share.damaged and any(share.micro_batches)
    now = time.monotonic()
    print(json.dumps([now - started, now - imported[0], peak[0], peak[0] - imported[1]]))


def real_shard(work: Path) -> Path:
    """Write one shard of tones of 2 to 30 s, 9 s on average, which take little disk space."""
    import numpy as np

    from benchmarks.common.corpora import shards_of
    from tts_ds.audio.decode import write_wav
    from tts_ds.data.prepare import PrepareOptions

    rows = [(f"{work}/tones/{number}.wav", "some words to say") for number in range(SHARD_CLIPS)]
    if not (work / "real/shards").exists():
        for (path, _), seconds in zip(rows, 2 + 28 * np.random.default_rng(0).beta(1, 3, SHARD_CLIPS), strict=True):
            write_wav(path, 0.01 * np.sin(np.arange(int(8000 * seconds)) * seconds / 100), 8000)
    return shards_of(rows, work / "real", PrepareOptions(held_out=0, workers=1))


def synthetic_index(real: Path, folder: Path, hours: int) -> Path:
    import numpy as np

    from tts_ds.data.format.index import COLUMNS, SUMMARY_FILE, TEXTS_FILE, UTTERANCE_HASH, Index, column_file

    index, copies = Index(real), hours // 5
    if not (folder / SUMMARY_FILE).exists():
        (folder / "index").mkdir(parents=True, exist_ok=True)
        for name in (*COLUMNS, UTTERANCE_HASH):
            np.save(folder / column_file(name), np.tile(index[name], copies))
        (folder / TEXTS_FILE).write_text("[]")
        shards = [dataclasses.replace(index.summary.shards[0], name=index.shard_location(0))] * copies
        totals = {"clips": len(index) * copies, "seconds": index.summary.seconds * copies}
        (folder / SUMMARY_FILE).write_text(dataclasses.replace(index.summary, shards=shards, **totals).to_json())
    return folder


def balance(shards: Path, ranks: int, seconds: float) -> str:
    import numpy as np

    from tts_ds.config.schema import DataConfig
    from tts_ds.data.loading.fetch import SpanReader
    from tts_ds.data.sampling.balance import balance, cost
    from tts_ds.data.sampling.sampler import GlobalSampler
    from tts_ds.data.sampling.sources import open_sources

    data = DataConfig(str(shards), batch_seconds=seconds)
    plan, excess, reads, clips = GlobalSampler(open_sources(data), data, seed=0), [], [], []
    for planned in map(plan.update, range(1, 101 if ranks < RANKS else 6)):
        shares = [planned[indexes] for indexes in balance(planned.milliseconds, ranks)]
        loads = [cost(share.milliseconds).sum() for share in shares]
        excess.append(max(loads) / np.mean(loads) - 1)
        reads.append(sum(len(list(SpanReader(plan.sources, data).requests(share))) for share in shares))
        clips.append(len(planned))
    return f"| {ranks} | {np.mean(clips):,.0f} | {np.mean(excess):.1%} | {max(excess):.1%} | {np.mean(reads):,.0f} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--work", type=Path)
    parser.add_argument("--first-batch", nargs=2, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.first_batch:
        first_batch(arguments.first_batch[0], int(arguments.first_batch[1]))
        return
    with tempfile.TemporaryDirectory(prefix="plan-scale-") as scratch:
        work = (arguments.work or Path(scratch)).resolve()
        real = real_shard(work)
        print(
            "| Hours | Clips | Update | Seconds | Without imports | Private MB | Without imports |\n" + "|---" * 7 + "|"
        )
        for hours in (10_000, 100_000):
            shards = synthetic_index(real, work / str(hours), hours)
            summary = json.loads((shards / "index.json").read_bytes())
            for update in (1, 500_000):
                command = [sys.executable, "-m", "benchmarks.memory.plan_scale", "--first-batch", shards, str(update)]
                figures = json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)
                size = f"| {summary['seconds'] / 3600:,.0f} | {summary['clips']:,} | {update:,} "
                print(size + "| {:.1f} | {:.1f} | {:.0f} | {:.0f} |".format(*figures), flush=True)
        print(
            "\n| Ranks | Clips an update | Busiest rank over the mean | At worst | Requests an update |\n"
            + "|---" * 5
            + "|"
        )
        for ranks, seconds in ((8, F5_SECONDS), (48, F5_SECONDS), (64, F5_SECONDS), (RANKS, RANKS * SECONDS_A_RANK)):
            print(balance(shards, ranks, seconds))


if __name__ == "__main__":
    main()
