import dataclasses
import json

import numpy as np
import pytest

from tts_ds import config
from tts_ds.evaluation.metrics import Score, metrics_of, worst_of
from tts_ds.evaluation.trend import Trend


def scores(amounts, name="wer", weight=10):
    return [Score(place, f"{place}.wav", "text", {name: (float(each), weight)}) for place, each in enumerate(amounts)]


def follow(rates, seed=0, name="wer", clips=64):
    """The trend after each evaluation of a model with these true error rates, restored each time as by a resume."""
    generator, trend, trends = np.random.default_rng(seed), Trend(name, "yardstick"), []
    for update, rate in enumerate(rates, 1):
        trend = trend.after(update, scores(generator.binomial(10, rate, clips), name))
        trends.append(trend := config.parse(Trend, json.loads(json.dumps(dataclasses.asdict(trend)))))
    return trends


def test_a_rate_weighs_clips_by_their_words_and_the_worst_come_first():
    found = [*scores([0, 1], weight=2), *scores([9], weight=96)]
    figures = metrics_of(found)
    assert figures["wer"].value == pytest.approx(0.1)
    assert [example.figures["wer"] for example in worst_of(found, figures, 5)] == [0.5, 9 / 96]
    assert metrics_of(found[:1])["wer"].low is None


def test_the_interval_is_as_wide_as_theory_says():
    figure = metrics_of(scores(np.random.default_rng(0).binomial(10, 0.2, 400)))["wer"]
    assert figure.low < figure.value < figure.high
    assert figure.high - figure.low == pytest.approx(2 * 1.96 * np.sqrt(0.2 * 0.8 / 4000), rel=0.15)


def test_a_rise_is_flagged_at_its_second_evaluation_and_a_recovery_clears_it():
    trends = follow([0.5, 0.1, 0.25, 0.3, 0.3, 0.02])
    assert [trend.worse_since for trend in trends] == [None, None, None, 4, 4, None]
    assert [trend.best_update for trend in trends] == [1, 2, 2, 2, 2, 6]
    assert [trend.evaluations_since_best for trend in trends] == [0, 0, 1, 2, 3, 0]


def test_noise_is_seldom_flagged():
    flagged = [bool(trend.worse_since) for seed in range(40) for trend in follow([0.2] * 15, seed, clips=32)]
    assert np.mean(flagged) < 0.02


def test_one_bad_evaluation_is_not_a_trend():
    assert not any(trend.worse_since for trend in follow([0.05, 0.9, 0.05, 0.05], seed=3))


def test_a_model_that_does_not_speak_yet_is_neither_flagged_nor_out_of_patience():
    last = follow([0.9, 1, 1, 1])[-1]
    assert (last.best_update, last.worse_since, last.evaluations_since_best) == (1, None, 0)


def test_similarity_is_best_when_highest():
    last = follow([0.2, 0.8, 0.4, 0.4], name="speaker_similarity")[-1]
    assert (last.best_update, last.worse_since) == (2, 4)


@pytest.mark.parametrize(("name", "values"), [("mos", [2, 3, 3.5, 3.4, 3.4]), ("mcd", [9, 8, 7, 8, 8])])
def test_a_settled_error_rate_does_not_stop_a_run_that_still_sounds_better(name, values):
    trend, waited = Trend("wer", "yardstick"), []
    for update, value in enumerate(values, 1):
        trend = trend.after(update, [Score(0, "0.wav", "text", {"wer": (1, 10), name: (value, 1)})])
        waited.append(trend.evaluations_without_gain)
    assert (waited, trend.best_update) == ([0, 0, 0, 1, 2], 1)
