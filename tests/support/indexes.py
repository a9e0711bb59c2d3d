"""Indexes with no audio behind them, for testing the sampler at any size."""

import dataclasses

import numpy as np

from tts_ds.config.schema import DataConfig
from tts_ds.data.format.index import COLUMNS, SUMMARY_FILE, Index, Shard, Summary, column_file
from tts_ds.data.sampling.sampler import GlobalSampler
from tts_ds.data.sampling.sources import open_sources


def write_index(folder, shard_sizes, seed=0, seconds=(2, 30), held_out=0, languages=None):
    """Each shard is sorted by length, as `prepare` leaves it, and has a speaker of its own. `languages` are shares."""
    rng = np.random.default_rng(seed)
    clips = sum(shard_sizes)
    (folder / "index").mkdir(parents=True)
    columns = {
        name: np.lib.format.open_memmap(folder / column_file(name), "w+", kind, (clips,))
        for name, kind in COLUMNS.items()
    }
    first = 0
    for number, size in enumerate(shard_sizes):
        rows = slice(first, first + size)
        columns["offset"][rows], columns["size"][rows] = np.arange(size) * 1024, 1024
        columns["milliseconds"][rows] = np.sort(rng.uniform(*seconds, size) * 1000)
        columns["speaker"][rows], columns["characters"][rows] = number, 100
        first += size
    columns["held_out"][rng.choice(clips, held_out, replace=False)] = True
    if languages:
        columns["language"][:] = rng.choice(len(languages), clips, p=list(languages.values()))
    shards = [Shard(f"shard-{number:06d}.tar", size, 0) for number, size in enumerate(shard_sizes)]
    total = float(columns["milliseconds"].sum(dtype=np.int64)) / 1000
    summary = Summary(
        24_000, clips, total, held_out, len(shards), list(languages or [""]), shards, {"a": 1}, f"synthetic {seed}"
    )
    (folder / SUMMARY_FILE).write_text(summary.to_json())
    return Index(folder)


def plan_of(index, data=DataConfig(), seed=0):  # noqa: B008
    data = dataclasses.replace(data, path=index.location)
    return GlobalSampler(open_sources(data), data, seed)
