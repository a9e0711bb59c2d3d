from dataclasses import replace

import numpy as np
import pytest

from tests.support.indexes import plan_of, write_index
from tts_ds.config.load import load_recipe
from tts_ds.config.schema import DataConfig
from tts_ds.data.sampling.filters import KeptOut
from tts_ds.data.sampling.sampler import GlobalSampler, SampledClips
from tts_ds.data.sampling.sources import open_sources
from tts_ds.errors import UserError
from tts_ds.utils import rng


@pytest.fixture
def plan_with(tmp_path):
    """Sources of 1,600, 400 and 100 clips, called clip-0.wav and so on in each."""
    for name, clips in {"a": 1600, "b": 400, "c": 100}.items():
        write_index(tmp_path / name, [clips], seed=clips, seconds=(4, 6))
        hashes = np.array([rng.key_of(f"clip-{row}.wav") for row in range(clips)], dtype=np.uint64)
        np.save(tmp_path / name / "index/source_hash.npy", hashes)

    def make(*keys, order="abc"):
        data = load_recipe(
            "flow-tiny", [*(f"data.sources.{name}.path={tmp_path / name}" for name in order), *keys]
        ).data
        return GlobalSampler(open_sources(data), data, seed=0)

    return make


def clips_of(plan, updates=4000):
    return SampledClips.joined([plan.update(update) for update in range(1, updates + 1)])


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
        ("data.sources.a.wieght=1", "Did you mean data.sources.NAME.weight"),
        ("data.exclude=nowhere.txt", "nowhere.txt cannot be read"),
    ],
)
def test_a_bad_mix_is_explained(plan_with, key, message):
    with pytest.raises(UserError, match=message):
        plan_with(key)


def test_languages_and_scores_filter_without_touching_the_shards(tmp_path):
    index = write_index(tmp_path, [400], seconds=(4, 6))
    (tmp_path / "index.json").write_text(replace(index.summary, languages=["en-US", "de", "enm", "English"]).to_json())
    np.save(tmp_path / "index/language.npy", (np.arange(400) % 4).astype(np.uint16))
    np.save(tmp_path / "index/quality.npy", np.repeat([2.9, 3.1, 3.5, np.nan], 100).astype(np.float32))
    plan = plan_of(index, DataConfig(batch_seconds=50, languages=("en",), min_quality=3.1))
    assert set(clips_of(plan, 40).rows) == {row for row in range(100, 400) if row % 4 in (0, 3)}
    assert plan.sources[0].selection.totals.left_out == {
        "not in data.languages": 200,
        "below data.min_quality (3.1)": 50,
    }


def test_what_one_source_holds_out_is_kept_out_of_the_others(plan_with, tmp_path):
    for name, clips in {"a": 1600, "b": 400, "c": 100}.items():
        np.save(tmp_path / name / "index/audio_hash.npy", np.arange(clips, dtype=np.uint64))
    np.save(tmp_path / "c/index/held_out.npy", np.arange(100) == 7)
    assert 7 not in clips_of(plan_with(), 600).rows


def test_a_speaker_who_was_held_out_stays_out_of_new_shards(tmp_path):
    write_index(tmp_path, [50, 50, 50], seconds=(4, 6))
    (tmp_path / "index/speakers.json").write_text('["ann", "bob", "cy"]')
    (source,) = open_sources(DataConfig(str(tmp_path)), KeptOut(np.zeros(0, np.uint64), ("bob",)))
    assert np.flatnonzero(source.selection.milliseconds(slice(None)) == 0).tolist() == list(range(50, 100))


def test_after_a_change_of_mix_each_corpus_goes_on_from_where_it_was(plan_with):
    before = plan_with()
    changed = plan_with("data.temperature=3")
    after = GlobalSampler(changed.sources, load_recipe("flow-tiny").data, 0, before.position(50))
    planned = SampledClips.joined([clips_of(before, 50), *map(after.update, range(51, 400))])
    for number, size in enumerate([1600, 400, 100]):
        assert np.ptp(np.bincount(planned.rows[planned.sources == number], minlength=size)) <= 1


def test_a_corpus_keeps_its_order_under_a_new_name(plan_with, tmp_path):
    before, data = plan_with(order="a"), replace(load_recipe("flow-tiny").data, path=str(tmp_path / "a"))
    after = GlobalSampler(open_sources(data), data, 0, before.position(9))
    assert np.array_equal(after.update(10).rows, before.update(10).rows)


def test_languages_are_mixed_by_temperature_within_and_across_sources(tmp_path):
    mixed = write_index(tmp_path / "a", [2000], seconds=(4, 6), languages={"en": 0.9, "de": 0.08, "English": 0.02})
    write_index(tmp_path / "b", [400], seed=1, seconds=(4, 6), languages={"de": 1})
    keys = [*(f"data.sources.{name}.path={tmp_path / name}" for name in "ab"), "data.language_temperature=2"]
    data = load_recipe("flow-tiny", keys).data
    planned = clips_of(plan := GlobalSampler(open_sources(data), data, seed=0), 2000)
    is_german = (planned.sources == 1) | (mixed["language"][planned.rows] == 1)
    german = np.flatnonzero(mixed["language"] == 1)
    odds = planned.milliseconds[is_german].sum() / planned.milliseconds[~is_german].sum()
    assert odds == pytest.approx(np.sqrt((400 + len(german)) / (2000 - len(german))), rel=0.03)
    # Within a language every clip comes equally often, whatever its source.
    counts = [np.bincount(planned.rows[planned.sources == number]) for number in (0, 1)]
    assert np.ptp([*counts[0][german], *counts[1]]) <= 2
    resumed = GlobalSampler(plan.sources, data, 0, plan.position(100))
    assert resumed.position(100) == plan.position(100)


def test_a_language_temperature_needs_languages(plan_with):
    with pytest.raises(UserError, match=r"state no language\. Prepare them with --language"):
        plan_with("data.language_temperature=2")
