import itertools
import random

import numpy as np
import pytest

from tests.support.tones import RATE, tone_speech
from tts_ds.audio.sound import Sound
from tts_ds.evaluation.mcd import distances, warping_path


def sound(samples, rate=RATE):
    return Sound(np.asarray(samples, np.float32), rate)


def tones(text, seed=0):
    return sound(tone_speech(text, random.Random(seed)))


def test_the_path_is_the_cheapest():
    generator = np.random.default_rng(0)
    for rows, columns in [(1, 1), (1, 5), (6, 1), (7, 12), (15, 9)]:
        first, second = generator.normal(size=(rows, 3)), generator.normal(size=(columns, 3))
        costs = np.linalg.norm(first[:, None] - second, axis=2)
        best = {}
        for row, column in itertools.product(range(rows), range(columns)):
            before = [best[at] for at in [(row - 1, column), (row, column - 1), (row - 1, column - 1)] if at in best]
            best[row, column] = costs[row, column] + min(before, default=0)
        assert costs[warping_path(first, second)].sum() == pytest.approx(best[rows - 1, columns - 1])


def test_loudness_rate_and_silence_at_the_ends_do_not_count():
    real = sound(np.pad(tones("abcdefgh").samples, 1280))
    quiet = sound(np.pad(0.05 * real.samples, 128 * 40))
    found = distances(Sound(quiet.at(24_000), 24_000), real)
    assert found == pytest.approx({"mcd": 0, "energy_error": 0, "duration_error": 0}, abs=0.1)
    assert found["duration_error"] == 0


def test_a_ripple_in_the_spectrum_is_measured_in_decibels():
    noise = np.random.default_rng(0).normal(size=4 * RATE)
    mels = np.log1p(np.fft.rfftfreq(len(noise), 1 / RATE) / 700)
    decibels = 3 * np.cos(2 * np.pi * mels / np.log1p(3600 / 700))
    coloured = np.fft.irfft(np.fft.rfft(noise) * 10 ** (decibels / 20))
    assert distances(sound(coloured), sound(noise))["mcd"] == pytest.approx(3 / np.sqrt(2), rel=0.05)


def test_each_figure_answers_to_its_own_fault():
    real = tones("abcdefgh")
    assert distances(tones("abcdefgh", seed=1), real)["mcd"] < distances(tones("hgfedcba"), real)["mcd"] / 2
    slow = distances(tones("aabbccddeeffgghh"), real)
    assert slow["duration_error"] == pytest.approx(tones("aabbccddeeffgghh").seconds / real.seconds - 1, abs=0.06)
    fading = distances(sound(real.samples * np.logspace(0, -1, len(real.samples))), real)
    assert fading["energy_error"] == pytest.approx(5, abs=1)


@pytest.mark.parametrize("samples", [0, 1, 8000])
def test_silence_is_far_from_speech_and_finite(samples):
    found = distances(sound(np.zeros(samples)), tones("abc"))
    assert 5 < found["mcd"] < 100
    assert np.isfinite(list(found.values())).all()
