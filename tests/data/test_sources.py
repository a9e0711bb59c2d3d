import numpy as np
import pytest

from tests.indexes import write_index
from tts_ds import rng
from tts_ds.data.plan import Plan, PlannedClips
from tts_ds.data.sources import open_sources
from tts_ds.errors import UserError
from tts_ds.recipes import load_recipe


@pytest.fixture
def plan_with(tmp_path):
    """Sources of 1,600, 400 and 100 clips, called clip-0.wav and so on in each."""
    for name, clips in {"a": 1600, "b": 400, "c": 100}.items():
        write_index(tmp_path / name, [clips], seconds=(4, 6))
        hashes = np.array([rng.key_of(f"clip-{row}.wav") for row in range(clips)], dtype=np.uint64)
        np.save(tmp_path / name / "index/source_hash.npy", hashes)

    def make(*keys, order="abc"):
        data = load_recipe(
            "flow-tiny", [*(f"data.sources.{name}.path={tmp_path / name}" for name in order), *keys]
        ).data
        return Plan(open_sources(data), data, seed=0)

    return make


def clips_of(plan, updates=4000):
    return PlannedClips.joined([plan.update(update) for update in range(1, updates + 1)])


@pytest.mark.parametrize(
    ("keys", "shares"),
    [
        ([], [16, 4, 1]),
        (["data.temperature=2"], [4, 2, 1]),
        (["data.sources.a.weight=1", "data.sources.b.weight=0.1", "data.sources.c.weight=3"], [1, 0.1, 3]),
    ],
)
def test_sources_are_mixed_as_asked_and_each_is_read_in_whole_passes(plan_with, keys, shares):
    planned = clips_of(plan_with(*keys))
    seconds = np.bincount(planned.sources, planned.milliseconds)
    assert seconds / seconds.sum() == pytest.approx(np.divide(shares, sum(shares)), rel=0.03)
    for number, size in enumerate([1600, 400, 100]):
        assert np.ptp(np.bincount(planned.rows[planned.sources == number], minlength=size)) <= 1


def test_the_order_of_listing_does_not_matter(plan_with):
    assert np.array_equal(clips_of(plan_with(), 9).keys, clips_of(plan_with(order="cab"), 9).keys)


def test_excluded_clips_are_never_planned(plan_with, tmp_path):
    (tmp_path / "bad.txt").write_text("# from an audit\r\nclip-1.wav\r\n\r\nb\tclip-2.wav\r\n", "utf-16")
    planned = clips_of(plan_with(f"data.exclude={tmp_path}/bad.txt"))
    missing = [set(range(5)) - set(planned.rows[planned.sources == number]) for number in range(3)]
    assert missing == [{1}, {1, 2}, {1}]


@pytest.mark.parametrize(
    ("key", "message"),
    [
        ("data.sources.a.weight=1", "data.sources.b.weight is not set"),
        ("data.path=x", "both set"),
        ("data.sources.d.weight=1", "data.sources.d.path is not set"),
        ("data.sources.a.wieght=1", "Did you mean data.sources.a.weight"),
        ("data.exclude=nowhere.txt", "nowhere.txt cannot be read"),
    ],
)
def test_a_bad_mix_is_explained(plan_with, key, message):
    with pytest.raises(UserError, match=message):
        plan_with(key)
