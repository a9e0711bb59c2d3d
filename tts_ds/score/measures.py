"""What is measured of one clip's sound. docs/reference/raw-recordings.md defines each."""

import math

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from tts_ds.audio.sound import Sound
from tts_ds.text.sentences import spoken_length

_WINDOW_SECONDS = 0.032
# A frequency counts while its loudest moments are within this of the loudest of all.
_BANDWIDTH_DECIBELS = 65
_NEAR_THE_PEAK = 0.97
_SILENT_DECIBELS = 35
# `quality` loses a point for each halving of the bandwidth below the first, and one by the second share of clipping.
_WIDE_HERTZ, _BADLY_CLIPPED = 7000, 0.005


def bandwidth(sound: Sound) -> float:
    power = np.percentile(_power(sound), 98, axis=0)
    counted = np.flatnonzero(power >= power.max() * 10 ** (-_BANDWIDTH_DECIBELS / 10))
    return float(counted[-1] / (len(power) - 1) * sound.rate / 2)


def clipping(sound: Sound) -> float:
    """Each side has its own limit, which a change of gain may have moved from full scale."""
    samples = sound.samples
    return float(np.mean((samples >= _NEAR_THE_PEAK * samples.max()) | (samples <= _NEAR_THE_PEAK * samples.min())))


def speaking_rate(sound: Sound, text: str) -> float:
    energy = _power(sound).sum(axis=1)
    loud = np.flatnonzero(energy >= energy.max() * 10 ** (-_SILENT_DECIBELS / 10))
    return spoken_length("".join(filter(str.isalnum, text))) / float((loud[-1] - loud[0] + 2) * _WINDOW_SECONDS / 2)


def quality(mos: float, hertz: float, clipped: float) -> float:
    return mos - math.log2(max(1, _WIDE_HERTZ / max(hertz, 500))) - min(1, clipped / _BADLY_CLIPPED)


def _power(sound: Sound) -> np.ndarray:
    """(frames, frequencies)"""
    size = 2 * round(_WINDOW_SECONDS * sound.rate / 2)
    frames = sliding_window_view(np.pad(sound.samples, (0, max(0, size - len(sound.samples)))), size)[:: size // 2]
    return np.abs(np.fft.rfft(frames * np.blackman(size).astype(np.float32))) ** 2
