import numpy as np
import pytest
import torch

from tts_ds.monitor.negatives import Transcript
from tts_ds.monitor.probes import AlignedClip
from tts_ds.monitor.statistics import aligner_result, duration_result, embedding_result, gap_of, groups_of


def test_the_error_of_a_gap_is_its_spread_over_samples_of_clips():
    rng = np.random.default_rng(0)
    own = rng.uniform(0.5, 2, (500, 40))
    gaps = [gap_of(zip(losses, losses * rng.normal(1.2, 0.1, 40), strict=True)) for losses in own]
    assert np.mean([gap.value for gap in gaps]) == pytest.approx(0.2, abs=0.005)
    assert np.mean([gap.error for gap in gaps]) == pytest.approx(np.std([gap.value for gap in gaps]), rel=0.1)


def test_durations_are_compared_with_the_mean_duration():
    reading = aligner_result("model", 1, [AlignedClip((1, 2), durations=[1, 3, 8], predicted=[2, 3, 6])])
    assert (reading.duration_error, reading.duration_baseline) == pytest.approx((1, 8 / 3))
    assert (reading.squeezed_tokens, reading.longest_token_share) == pytest.approx((1 / 3, 2 / 3))


@pytest.mark.parametrize(
    ("predicted", "ratio", "correlation"),
    [([9, 1, 3, 8, 9], 1, 1), ([9, 3.99, 4, 4.01, 9], 1, 0), ([18, 3, 7, 17, 15], 2, 1), ([9, 8, 3, 1, 9], 1, -1)],
)
def test_predicted_durations_must_follow_the_aligners_and_not_only_lean_their_way(predicted, ratio, correlation):
    found = duration_result([AlignedClip((1, 2), [9, 1, 3, 8, 9], predicted)])
    assert (found.ratio, found.correlation) == pytest.approx((ratio, correlation), abs=0.02)


@pytest.mark.parametrize(
    ("table", "rank", "spread"), [(torch.eye(4), 4, 0.75**0.5), (torch.ones(4, 4), 1, 0), (torch.zeros(4, 4), 0, 0)]
)
def test_a_collapsed_embedding_has_no_rank_or_spread(table, rank, spread):
    reading = embedding_result(table, torch.eye(4), 0, 0)
    assert (reading.effective_rank, reading.spread) == pytest.approx((rank, spread), abs=1e-6)


def test_groups_come_from_languages_and_from_the_folders_of_a_joined_corpus():
    paths = ["/audio/old/a/1.wav", "/audio/old/b/2.wav", "/audio/old/3.wav", "/audio/new/4.wav"]
    clips = [Transcript(key, "", (), path, "data", "en" if key else "de") for key, path in enumerate(paths)]
    fits = {key: (1.0, 1.0 + (key == 3)) for key in range(4)}
    groups = groups_of(clips, {"data": 1}, fits, {key: AlignedClip(pair, [], []) for key, pair in fits.items()})
    found = {name: (group.share, round(group.gap.value, 2)) for name, group in groups.items()}
    assert found == {
        "folder new": (0.25, 1),
        "folder old": (0.75, 0),
        "language de": (0.25, 0),
        "language en": (0.75, 0.33),
    }
