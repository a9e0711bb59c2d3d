"""Times the loader beside a busy training thread, both on threads and in worker processes.

    TTS_DS_CORPORA=FOLDER python -m benchmarks.speed.loader_busy

It reads the share of one of 64 ranks of flow-base, about 51 s an update, as fast as it can, and pads it (into pinned
memory, if there is a GPU). The clips are one to five real sentences at 24 kHz, as MP3 and as FLAC, in the page cache.
The busy thread has one core to itself, and the loader has the others. That thread runs either small torch operations,
which let go of the interpreter's lock as an eager pass does, or plain Python, which never does.

    rate       seconds of audio delivered in a second
    a core     the same, for each second of CPU that the loader used, in the rank and in its workers
    stalled    the share of its time in which the busy thread did not run
    cost       that time, for each second of audio
    8 cores    the most that the six spare cores could give: 6 times `a core`, and no more than 1 / `cost`

The last column is a bound, and not a measurement. All are medians of the rounds. The last line is JSON.
"""

import argparse
import csv
import itertools
import json
import os
import statistics
import sys
import tempfile
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import numpy as np
import psutil
import soundfile
import torch

from benchmarks.common.corpora import shards_of
from benchmarks.common.loaders import loader_of
from tts_ds.audio.decode import decode
from tts_ds.config.schema import DataConfig
from tts_ds.data.loading.loader import Loader
from tts_ds.data.loading.pinning import PinningLoader
from tts_ds.data.loading.workers import default_workers
from tts_ds.data.prepare import PrepareOptions

RATE, RANKS, BATCH_SECONDS = 24_000, 64, 3276.8
SPARE_CORES = 6
SMALL = torch.ones(8)


def torch_operations() -> None:
    for _ in range(100):
        SMALL.mul(2).add(1)


def plain_python() -> None:
    for _ in range(10_000):
        pass


def real_clips(count: int) -> list[tuple[np.ndarray, str]]:
    folder = Path(os.environ.get("TTS_DS_CORPORA", ""), "sentences/train")
    if not folder.exists():
        sys.exit(f"{folder} is missing. Set TTS_DS_CORPORA.")
    with (folder / "metadata.csv").open(encoding="utf-8") as file:
        rows = itertools.islice(csv.reader(file, delimiter="|", quoting=csv.QUOTE_NONE), 1, None)
        groups = [list(itertools.islice(rows, 1 + number % 5)) for number in range(count)]
    return [
        (np.concatenate([decode(folder / row[0], RATE) for row in group]), " ".join(row[1] for row in group))
        for group in groups
    ]


def loader_over(clips: list[tuple[np.ndarray, str]], kind: str, folder: Path) -> Loader:
    folder.mkdir()
    rows = [(str(folder / f"{number}.{kind}"), text) for number, (_, text) in enumerate(clips)]
    for (path, _), (samples, _) in zip(rows, clips, strict=True):
        soundfile.write(path, samples, RATE)
    shards = shards_of(rows, folder, PrepareOptions(held_out=0, workers=1))
    loader = loader_of(DataConfig(str(shards), batch_seconds=BATCH_SECONDS), RANKS // 2, RANKS)
    return PinningLoader(**vars(loader), device=torch.device("cuda:0" if torch.cuda.is_available() else "cpu"))


def measure(loader: Loader, work: Callable[[], None], seconds: float, cores: list[int]) -> dict[str, float]:
    delivered, is_running, is_over = [], threading.Event(), threading.Event()

    def drain() -> None:
        # Its threads and processes inherit this.
        os.sched_setaffinity(0, cores[1:])
        with closing(loader.batches(range(1, 10**9))) as shares:
            for share in shares:
                delivered.append(sum(len(clip.waveform) for clips in share.micro_batches for clip in clips) / RATE)
                if len(delivered) > 2 * loader.workers:
                    is_running.set()
                if is_over.is_set():
                    return

    def clocks() -> np.ndarray:
        in_workers = sum(sum(child.cpu_times()[:2]) for child in children)
        this_thread = time.thread_time()
        return np.array(
            [time.perf_counter(), this_thread, time.process_time() - this_thread + in_workers, sum(delivered)]
        )

    with ThreadPoolExecutor(1) as pool:
        draining = pool.submit(drain)
        while not is_running.wait(0.1):
            if draining.done():
                draining.result()
        children = psutil.Process().children()
        os.sched_setaffinity(0, cores[:1])
        before = clocks()
        while time.perf_counter() < before[0] + seconds:
            work()
        wall, busy, loading, audio = clocks() - before
        is_over.set()
        draining.result()
    os.sched_setaffinity(0, cores)
    # Of a loader that delivered nothing, it is only known that it is slower than this.
    starved, audio = not audio, audio or statistics.mean(delivered)
    stalled = wall - busy
    figures = {"rate": audio / wall, "a_core": audio / loading, "stalled": stalled / wall, "cost": stalled / audio}
    return figures | {"starved": float(starved)}


def ways_to_read(workers: int | None) -> dict[str, dict[str, int]]:
    if workers:
        return {f"{workers} workers": {"workers": workers}}
    count = default_workers()
    return {"2 threads": {"workers": 2, "on_threads": True}, f"{count} processes": {"workers": count}}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--clips", type=int, default=100)
    parser.add_argument("--seconds", type=float, default=2.0, help="of each measurement")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--workers", type=int, help="measure this data.workers alone")
    arguments = parser.parse_args()
    cores = sorted(os.sched_getaffinity(0))
    if len(cores) < 2:
        sys.exit("This needs two cores.")
    torch.set_num_threads(1)
    ways = ways_to_read(arguments.workers)
    clips, results = real_clips(arguments.clips), {}
    print(f"cores for the loader: {len(cores) - 1}")
    print(f"{'':<36}{'rate':>8}{'a core':>8}{'stalled':>9}{'cost':>10}{'8 cores':>9}")
    with tempfile.TemporaryDirectory(prefix="loader-busy-") as scratch:
        loaders = {kind: loader_over(clips, kind, Path(scratch, kind)) for kind in ("mp3", "flac")}
        for kind, work in itertools.product(loaders, (torch_operations, plain_python)):
            rounds = {way: [] for way in ways}
            for way in [*ways] * arguments.rounds:
                rounds[way].append(measure(replace(loaders[kind], **ways[way]), work, arguments.seconds, cores))
            for way, found in rounds.items():
                row = {name: statistics.median(figures[name] for figures in found) for name in found[0]}
                row["bound_on_8_cores"] = 1 / max(1 / (SPARE_CORES * row["a_core"]), row["cost"])
                results[name := f"{kind}, {work.__name__.replace('_', ' ')}, {way}"] = row
                print(
                    f"{name:<36}{row['rate']:>8,.0f}{row['a_core']:>8,.0f}{row['stalled']:>9.1%}"
                    f"{row['cost'] * 1e6:>7,.0f} µs{row['bound_on_8_cores']:>9,.0f}"
                    + ("  nothing came in time: the rate is lower still" if row["starved"] else ""),
                    flush=True,
                )
    print(json.dumps(results))


if __name__ == "__main__":
    main()
