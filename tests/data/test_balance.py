import numpy as np
import pytest

from tests.support.indexes import plan_of, write_index
from tts_ds.config.schema import DataConfig
from tts_ds.data.sampling.balance import Packer, balance, cost, micro_batch_order

F5_SECONDS = 307_200 * 256 / 24_000


@pytest.fixture(scope="module")
def plan(tmp_path_factory):
    return plan_of(write_index(tmp_path_factory.mktemp("index"), [2000] * 50), DataConfig(batch_seconds=F5_SECONDS), 0)


@pytest.mark.parametrize("seed", range(30))
def test_every_clip_lands_in_one_micro_batch_within_the_budget(seed):
    rng = np.random.default_rng(seed)
    lengths = rng.integers(300, 30_000, rng.integers(1, 80))
    packer = Packer(rng.choice([1000, 40_000, 500_000]), padding_is_free=bool(seed % 2))
    shares = balance(lengths, int(rng.integers(1, 12)), equally_many=seed % 3 == 0)
    passes = max(packer.count(lengths[share]) for share in shares)
    micro_batches = []
    for share in shares:
        cuts = packer.pack(lengths[share], passes)
        assert len(cuts) == min(passes, len(share))
        micro_batches += [share[cut] for cut in cuts]
    assert sorted(np.concatenate(micro_batches)) == list(range(len(lengths)))
    for places in micro_batches:
        assert len(places) == 1 or lengths[places].max() * len(places) <= packer.budget_milliseconds


@pytest.mark.parametrize("ranks", [8, 48, 64])
def test_the_busiest_rank_is_within_five_percent_of_the_mean(plan, ranks):
    for update in range(1, 20):
        lengths = plan.update(update).milliseconds
        loads = [cost(lengths[share]).sum() for share in balance(lengths, ranks)]
        assert max(loads) <= 1.05 * np.mean(loads)


@pytest.mark.parametrize("ranks", [2, 8, 48])
def test_ranks_can_get_equally_many_clips_as_well_as_equal_costs(plan, ranks):
    for update in range(1, 20):
        lengths = plan.update(update).milliseconds
        shares = balance(lengths, ranks, equally_many=True)
        loads = [cost(lengths[share]).sum() for share in shares]
        assert np.ptp([len(share) for share in shares]) <= 1
        assert max(loads) <= 1.05 * np.mean(loads)


@pytest.mark.parametrize("ranks", [8, 16])
def test_packed_passes_are_even_across_ranks_too(plan, ranks):
    packer, waited_for, mean = Packer(200_000, padding_is_free=True), 0, 0
    for update in range(1, 20):
        lengths = plan.update(update).milliseconds
        shares = [lengths[places] for places in balance(lengths, ranks)]
        passes = max(map(packer.count, shares))
        packed = [[share[cut] for cut in packer.pack(share, passes)] for share in shares]
        costs = np.array([[cost(own[place]).sum() for place in micro_batch_order(own)] for own in packed])
        waited_for, mean = waited_for + costs.max(axis=0).sum(), mean + costs.mean(axis=0).sum()
    assert passes > 1
    assert waited_for <= 1.08 * mean


@pytest.mark.parametrize("seed", range(20))
def test_a_few_long_clips_among_short_ones_are_evened_out_too(seed):
    lengths = np.sort(2000 + 28_000 * np.random.default_rng(seed).beta(1, 3, 363)).astype(np.int64)[::-1]
    loads = [cost(lengths[share]).sum() for share in balance(lengths, 64)]
    assert max(loads) <= 1.05 * np.mean(loads)


def test_micro_batches_hold_clips_of_similar_length(plan):
    packer, real, padded = Packer(200_000), 0, 0
    for update in range(1, 20):
        lengths = plan.update(update).milliseconds
        lengths = lengths[balance(lengths, 1)[0]]
        real += lengths.sum()
        padded += sum(lengths[cut].max() * len(lengths[cut]) for cut in packer.pack(lengths, packer.count(lengths)))
    assert 1 - real / padded <= 0.02
