"""Shards of formats 1 and 2 keep their validation clips and their order. The values are those that format 2 gave."""

from pathlib import Path

from tts_ds.config.schema import DataConfig, SourceConfig
from tts_ds.data.sampling.sampler import GlobalSampler
from tts_ds.data.sampling.sources import open_sources

FIXTURES = Path(__file__).parents[1] / "train"
VALIDATION_ROWS = {"1": [5], "2": [9, 11]}
# The source and row of each clip, by update.
UPDATES = {
    1: [(0, 6), (0, 4), (0, 3), (1, 6), (1, 5)],
    2: [(0, 7), (1, 12), (1, 10)],
    3: [(1, 8), (1, 7), (1, 4), (1, 2), (1, 1), (1, 0)],
    50: [(1, 8), (1, 7), (1, 6), (1, 5)],
}


def test_their_validation_clips_and_order_stay():
    folders = {name: SourceConfig(str(FIXTURES / f"format-{name}" / "shards")) for name in VALIDATION_ROWS}
    data = DataConfig(sources=folders, batch_seconds=3, group_seconds=1.5)
    sources = open_sources(data)
    assert {source.name: source.selection.validation_rows().tolist() for source in sources} == VALIDATION_ROWS
    sampler = GlobalSampler(sources, data, seed=0)
    for update, expected in UPDATES.items():
        clips = sampler.update(update)
        assert list(zip(clips.sources.tolist(), clips.rows.tolist(), strict=True)) == expected
