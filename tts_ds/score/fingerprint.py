"""A clip's acoustic fingerprint, for finding duplicates: hashes of a few loud moments, and an envelope of the clip.

The hashes find clips that share a sound, and show how to line them up in time. The moments move with the sound, so
trimming shifts nothing. Only changes over time and over frequency are hashed, so neither gain nor a filter shows. Each
bit is the sign of a random projection (Charikar, 2002), so two hashes differ in as many bits as their spectra do in
angle.

The envelope is the level in a few bands, from the clip's first sound to its last. It shows whether two clips that share
a moment are alike throughout, or only share a jingle.
"""

from functools import cache
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from tts_ds.audio.sound import Sound
from tts_ds.utils import rng

# Raise this whenever a clip would get another fingerprint, so that stored ones are made again.
VERSION = 2
# A clip has up to MOMENTS hashes, each of WORDS 32-bit words.
MOMENTS, WORDS = 8, 8
# A frame of the spectrum lasts 4 ms, and a step of the envelope 64 ms.
FRAMES_PER_STEP = 16
ENVELOPE_BANDS = 5
# The envelope's uint8 values are attenuations below the clip's loudest, in this unit.
DECIBELS_PER_UNIT = 0.5

RECORD = np.dtype(
    [
        ("hashes", "<u4", (MOMENTS, WORDS)),  # all zero for the moments that a short clip lacks
        ("frames", "<i4", (MOMENTS,)),  # the time of each moment, from the start of the envelope
        ("steps", "<i4"),  # the length of the envelope
        ("first_step", "<i8"),  # where it starts, among the envelopes of all clips joined end to end
    ]
)

_RATE, _WINDOW, _HOP = 8000, 512, 32
_BAND_EDGES = np.rint(np.geomspace(200, 3400, 21) * _WINDOW / _RATE).astype(int)
# The frames that are hashed, counted from the moment's own.
_HASHED_FRAMES = np.arange(-6, 7) * 8
# A peak of loudness is the highest within so many frames to either side.
_PEAK_FRAMES = 40
_MOST_PEAKS = 256
# Power that is this far below the loudest counts as silence. Codecs do not keep it.
_SILENCE = 10 ** (-40 / 10)
# A hash ignores what is this far below the loudest band of its moment, where codecs differ most.
_HASH_FLOOR = 10 ** (-25 / 10)


class Fingerprint(NamedTuple):
    """A clip's acoustic fingerprint: a RECORD of hashes, and its loudness envelope, shaped (steps, ENVELOPE_BANDS).

    The record's `first_step` is still 0.
    """

    record: NDArray[np.void]
    envelope: NDArray[np.uint8]


def blank_fingerprint() -> Fingerprint:
    """Return the acoustic fingerprint of a silent or damaged clip, which matches no other."""
    return Fingerprint(np.zeros((), RECORD), np.zeros((0, ENVELOPE_BANDS), np.uint8))


def fingerprint(sound: Sound) -> Fingerprint:
    """Compute a clip's acoustic fingerprint, by which its duplicates are found."""
    bands = _band_powers(sound)
    if not bands.any():
        return blank_fingerprint()
    first_frame, envelope = _envelope(bands)
    record = np.zeros((), RECORD)
    record["steps"] = len(envelope)
    for moment, peak in enumerate(_moments(bands)):
        levels = np.log(bands[peak + _HASHED_FRAMES] + _HASH_FLOOR * bands[peak].max())
        changes = np.diff(np.diff(levels, axis=0), axis=1).ravel()
        record["hashes"][moment] = np.packbits(_projections(len(changes)) @ changes > 0).view("<u4")
        record["frames"][moment] = peak - first_frame
    return Fingerprint(record, envelope)


def _band_powers(sound: Sound) -> NDArray[np.floating]:
    """Return the power in 20 bands, shaped (frames, bands), with enough silence around it to hash any frame."""
    padding = _WINDOW // 2 + _HOP * int(_HASHED_FRAMES[-1] + 1)
    frames = sliding_window_view(np.pad(sound.at(_RATE), padding), _WINDOW)[::_HOP]
    power = np.abs(np.fft.rfft(frames * np.hanning(_WINDOW).astype(np.float32))[:, : _BAND_EDGES[-1]]) ** 2
    return np.add.reduceat(power, _BAND_EDGES[:-1], axis=1)


def _moments(bands: NDArray[np.floating]) -> NDArray[np.intp]:
    """Return the frames of the peaks of loudness that lie furthest from any louder peak.

    These spread over the whole clip, whereas the loudest peaks could all be notes of one jingle.
    """
    loudness = np.convolve(bands.sum(axis=1), np.hanning(17), "same")
    highest_nearby = sliding_window_view(np.pad(loudness, _PEAK_FRAMES), 2 * _PEAK_FRAMES + 1).max(axis=1)
    peaks = np.flatnonzero((loudness == highest_nearby) & (loudness > _SILENCE * loudness.max()))
    peaks = peaks[(peaks >= _HASHED_FRAMES[-1]) & (peaks < len(bands) - _HASHED_FRAMES[-1])]
    peaks = peaks[np.argsort(-loudness[peaks], kind="stable")[:_MOST_PEAKS]]
    is_louder = np.tri(len(peaks), k=-1, dtype=bool)
    isolation = np.abs(peaks[:, None] - peaks).min(axis=1, where=is_louder, initial=len(bands))
    return peaks[np.argsort(-isolation, kind="stable")[:MOMENTS]]


def _envelope(bands: NDArray[np.floating]) -> tuple[int, NDArray[np.uint8]]:
    """Return the frame at which the clip's sound starts, and its level in a few bands from there to its end."""
    wide = bands.reshape(len(bands), ENVELOPE_BANDS, -1).sum(axis=2)
    # Smoothed over three steps, the level between two steps can be interpolated.
    smoothing = np.hanning(3 * FRAMES_PER_STEP + 1)
    power = np.stack([np.convolve(band, smoothing, "same")[::FRAMES_PER_STEP] for band in wide.T], axis=1)
    power /= power.max()
    sounding = np.flatnonzero(power.max(axis=1) > _SILENCE)
    attenuation = -10 * np.log10(power[sounding[0] : sounding[-1] + 1] + 1e-12) / DECIBELS_PER_UNIT
    return int(sounding[0]) * FRAMES_PER_STEP, np.rint(attenuation).clip(0, 255).astype(np.uint8)


@cache
def _projections(size: int) -> NDArray[np.float64]:
    """Return a fixed random direction for each bit of a hash, shaped (bits, size)."""
    return rng.uniform(rng.key_of("fingerprint"), np.arange(32 * WORDS * size)).reshape(-1, size) - 0.5
