import random

import numpy as np
import pytest

from tests.support.indexes import plan_of, write_index
from tts_ds.config.schema import DataConfig
from tts_ds.data.sampling import shuffle
from tts_ds.data.sampling.sampler import SampledClips
from tts_ds.errors import UserError


def rows_of(plan, updates):
    return np.concatenate([plan.update(update).rows for update in updates])


@pytest.mark.parametrize("seed", range(25))
def test_each_pass_has_every_training_clip_once(tmp_path, monkeypatch, seed):
    rng = random.Random(seed)
    monkeypatch.setattr(shuffle, "WINDOW_CLIPS", rng.choice([1, 50, 300, 65_536]))
    sizes = [rng.choice([3, 7, 64, 130, 900]) for _ in range(rng.randint(1, 6))]
    index = write_index(tmp_path, sizes, seed, (0.5, rng.choice([1, 12, 28])), held_out=rng.randint(0, 1))
    data = DataConfig(
        batch_seconds=rng.choice([30, 100, 2000]), group_seconds=rng.choice([1, 200]), neighbours=rng.choice([1, 4, 9])
    )
    plan = plan_of(index, data, seed)
    keys, rows = [], []
    for update in range(1, int(2 * plan.updates_per_epoch(0)) + 2):
        planned = plan.update(update)
        assert len(planned)
        keys += planned.keys.tolist()
        rows += planned.rows.tolist()
    wanted = np.flatnonzero(~index["held_out"])
    assert len(set(keys)) == len(keys)
    for epoch in (0, 1):
        assert set(plan_keys(plan, wanted, epoch)) <= set(keys)
    assert set(rows) == set(wanted.tolist())


def plan_keys(plan, rows, epoch):
    return SampledClips.of(plan.sources, 0, rows, epoch).keys.tolist()


@pytest.fixture(scope="module")
def index(tmp_path_factory):
    return write_index(tmp_path_factory.mktemp("index"), [2000] * 100)


def test_an_update_is_found_without_those_before_it(index):
    walked = plan_of(index, DataConfig(), seed=1)
    rows_of(walked, range(1, 40))
    for update in (40, 3, 500_000):
        assert np.array_equal(plan_of(index, DataConfig(), seed=1).update(update).keys, walked.update(update).keys)


def test_the_order_is_the_same_in_every_version(tmp_path):
    index = write_index(tmp_path, [300, 200])
    np.save(tmp_path / "index/milliseconds.npy", (2000 + np.arange(500) * 37 % 9000).astype(np.uint32))
    assert plan_of(index, DataConfig(batch_seconds=40), seed=7).update(100).rows.tolist() == [405, 404, 403, 402, 161]


def test_seeds_and_passes_differ(tmp_path):
    index = write_index(tmp_path, [300, 200], seconds=(2, 4))
    plan, other = (plan_of(index, DataConfig(batch_seconds=60), seed) for seed in (0, 1))
    length = int(plan.updates_per_epoch(0))
    first, second = ([frozenset(plan.update(start + n).rows) for n in range(length)] for start in (1, 1 + length))
    assert len(set(first) & set(second)) < length / 4
    assert not np.array_equal(rows_of(plan, range(1, 4)), rows_of(other, range(1, 4)))


def test_updates_hold_the_seconds_asked_for_and_mix_speakers(index):
    plan = plan_of(index, DataConfig(batch_seconds=3000), seed=0)
    for update in range(1, 30):
        planned = plan.update(update)
        assert planned.milliseconds.sum() / 1000 == pytest.approx(3000, rel=0.04)
        assert len(set(index["speaker"][planned.rows])) > 25


def test_long_clips_are_left_out_and_counted(tmp_path):
    index = write_index(tmp_path, [200], seconds=(2, 49))
    plan = plan_of(index, DataConfig(batch_seconds=100), seed=0)
    assert plan.sources[0].selection.totals.left_out == {
        "longer than data.max_seconds (30)": int((index["milliseconds"] > 30_000).sum())
    }
    assert index["milliseconds"][rows_of(plan, range(1, 50))].max() <= 30_000


def test_nothing_left_is_explained(tmp_path):
    with pytest.raises(UserError, match=r"10 longer than data.batch_seconds \(1\)"):
        plan_of(write_index(tmp_path, [10]), DataConfig(batch_seconds=1), seed=0)
