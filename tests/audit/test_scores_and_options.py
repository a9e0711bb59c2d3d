import math

import numpy as np
import pytest

from tts_ds.audit.options import Options
from tts_ds.audit.run import audit
from tts_ds.audit.scoring import in_doubt, scores_of
from tts_ds.errors import UserError


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "holds no checkpoint"),
        ({"clips": 0}, "--clips"),
        ({"above": math.nan}, "--above"),
        ({"worst_percent": 101}, "--worst-percent"),
    ],
)
def test_mistakes_are_explained_and_write_nothing(tmp_path, options, message):
    with pytest.raises(UserError, match=message):
        audit(Options(tmp_path, **options))
    assert not list(tmp_path.iterdir())


def test_a_lower_loss_scores_lower_whatever_its_sign_and_a_broken_one_scores_worst():
    assert scores_of(np.array([[[own, 1, 3]] for own in (1, 2, 4, math.nan)])).tolist() == [0.5, 1, 1.5, 2]
    assert scores_of(np.array([[[own, -2.0]] for own in (-4, -2, -1)])).tolist() == [0.5, 1, 1.5]
    assert scores_of(np.array([[[1, math.inf, -math.inf]]])).tolist() == [2]


def test_a_steady_measure_outweighs_an_erratic_one_and_a_deaf_one_counts_for_nothing():
    steady, erratic, deaf = [0.95, 0.99, 1.01], [1.2, 0.7, 1.3], [0.1, 0.1, 0.1]
    score = scores_of(np.array([[steady, erratic]]))
    assert 0.95 < score < 0.96
    assert scores_of(np.array([[steady, erratic, deaf]])) == score


def test_a_clip_with_one_wrong_text_does_not_make_its_measure_look_steady():
    complete, cheap = [[0.8, 0.7, 1.3], [0.9, 0.99, 1.01]], [[0.8, 1, 1], [0.9, 0.99, 1.01]]
    scores = scores_of(np.array([complete, *[cheap] * 99]), np.arange(100) == 0)
    assert scores == pytest.approx(scores_of(np.array([complete]))[0])


def test_the_full_pass_grows_with_the_share_of_bad_clips():
    right = np.linspace(0.79, 0.81, 200)
    assert np.flatnonzero(in_doubt(right)).tolist() == list(range(184, 200))
    assert in_doubt(np.append(right, np.ones(90))).tolist() == [False] * 200 + [True] * 90
