"""A clip's fingerprint: hashes of its spectrum around its loudest moments.

Those moments move with the sound, so trimming shifts nothing. Only changes over time and over frequency are hashed, so
neither gain nor a filter shows. Each bit is the sign of a random projection (Charikar, 2002), so two hashes differ in
as many bits as their spectra do in angle.
"""

from functools import cache

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from tts_ds.audio.sound import Sound
from tts_ds.utils import rng

# Stored fingerprints are made again when this changes.
METHOD = "loudest moments, 1"
# A fingerprint is (MOMENTS, WORDS) uint32. Moments that a short clip lacks are all zero.
MOMENTS, WORDS = 8, 8
_RATE, _WINDOW, _HOP = 8000, 512, 32
_EDGES = np.rint(np.geomspace(200, 3400, 21) * _WINDOW / _RATE).astype(int)
# In frames: the steps of a hashed stretch, and how far apart two moments must be.
_STEPS, _APART = np.arange(-6, 7) * 8, 40
# Below the moment's loudest band, where codecs differ.
_FLOOR = 10 ** (-40 / 10)


def fingerprint(sound: Sound) -> NDArray[np.uint32]:
    reach = _WINDOW // 2 + _HOP * int(_STEPS[-1])
    frames = sliding_window_view(np.pad(sound.at(_RATE), reach + _HOP), _WINDOW)[::_HOP]
    power = np.abs(np.fft.rfft(frames * np.hanning(_WINDOW).astype(np.float32))[:, : _EDGES[-1]]) ** 2
    bands = np.add.reduceat(power, _EDGES[:-1], axis=1)
    loudness = np.convolve(bands.sum(axis=1), np.hanning(17), "same")
    highest = sliding_window_view(np.pad(loudness, _APART), 2 * _APART + 1).max(axis=1)
    peaks = np.flatnonzero((loudness == highest) & (loudness > 1e-3 * loudness.max()))
    peaks = peaks[(peaks >= _STEPS[-1]) & (peaks < len(bands) - _STEPS[-1])]
    hashes = np.zeros((MOMENTS, WORDS), np.uint32)
    for place, peak in enumerate(peaks[np.argsort(-loudness[peaks], kind="stable")[:MOMENTS]]):
        levels = np.log(bands[peak + _STEPS] + _FLOOR * bands[peak].max())
        changes = np.diff(np.diff(levels, axis=0), axis=1).ravel()
        hashes[place] = np.packbits(_projections(len(changes)) @ changes > 0).view("<u4")
    return hashes


@cache
def _projections(size: int) -> NDArray[np.float64]:
    return rng.uniform(rng.key_of("fingerprint"), np.arange(32 * WORDS * size)).reshape(-1, size) - 0.5
