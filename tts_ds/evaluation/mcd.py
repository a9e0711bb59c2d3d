"""Measuring how far speech is from a recording of the same words, ignoring loudness and silence at the ends."""

import math

import numpy as np
import torch
from numpy.typing import NDArray

from tts_ds.audio.decode import resample
from tts_ds.audio.mel import MelSettings, MelSpectrogram
from tts_ds.audio.sound import Sound

# The analysis is the same for every model, so that their figures can be compared.
_HIGHEST_RATE = 16_000
# Resampling dulls the frequencies above this fraction of the highest.
_BANDWIDTH = 0.9
_BANDS, _COEFFICIENTS = 40, 13
_HOP_SECONDS, _WINDOW_SECONDS = 0.016, 0.032
# Bands that are more decibels than this below the loudest all count as equally faint.
_RANGE = 60
# Frames that are more decibels than this below the loudest count as silence.
_SILENCE = 35
_DECIBELS_PER_NEPER = 20 / math.log(10)


def distances(speech: Sound, recording: Sound) -> dict[str, float]:
    """Return the speech's mel-cepstral distance, energy error and duration error, by their metrics' names."""
    rate = min(speech.rate, recording.rate, _HIGHEST_RATE)
    (cepstra, energy), (real_cepstra, real_energy) = _analysed(speech, rate), _analysed(recording, rate)
    rows, columns = warping_path(cepstra, real_cepstra)
    louder = energy[rows] - real_energy[columns]
    return {
        "mcd": float(np.linalg.norm(cepstra[rows] - real_cepstra[columns], axis=1).mean()),
        "energy_error": float(np.abs(louder - np.median(louder)).mean()),
        "duration_error": abs(len(energy) / len(real_energy) - 1),
    }


def warping_path(first: NDArray[np.float64], second: NDArray[np.float64]) -> tuple[list[int], list[int]]:
    """Match two sequences of frames by dynamic time warping, and return the matched indexes into each."""
    totals = np.full((len(first) + 1, len(second) + 1), np.inf)
    totals[0, 0] = 0
    for row, frame in enumerate(first):
        costs = np.linalg.norm(second - frame, axis=1)
        entering = costs + np.minimum(totals[row, :-1], totals[row, 1:])
        # Steps along the row add up its costs, so a running minimum finds where to enter it.
        along = np.cumsum(costs)
        totals[row + 1, 1:] = along + np.minimum.accumulate(entering - along)
    path = [(len(first), len(second))]
    while path[-1] != (1, 1):
        row, column = path[-1]
        path.append(min((row - 1, column - 1), (row - 1, column), (row, column - 1), key=totals.__getitem__))
    return [row - 1 for row, _ in path[::-1]], [column - 1 for _, column in path[::-1]]


def _analysed(sound: Sound, rate: int) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """Return a sound's cepstra and energies in decibels, without the silence at its ends.

    Their shapes are (frames, coefficients) and (frames,).
    """
    samples = torch.from_numpy(np.pad(resample(sound.samples, sound.rate, rate), (0, 1)))
    hop, window = round(_HOP_SECONDS * rate), 2 * round(_WINDOW_SECONDS * rate / 2)
    settings = MelSettings(rate, _BANDS, hop, window, f_max=_BANDWIDTH * rate / 2)
    levelled = samples / samples.abs().max().clamp_min(1e-9)
    bands = (
        _DECIBELS_PER_NEPER * MelSpectrogram(settings)(levelled[None], torch.tensor([len(samples)]))[0].double().numpy()
    )
    bands = np.maximum(bands, bands.max() - _RANGE)
    energy = 10 * np.log10(np.sum(10 ** (bands / 10), axis=1))
    sounding = np.flatnonzero(energy > energy.max() - _SILENCE)
    kept = slice(sounding[0], sounding[-1] + 1)
    # Scaled so that the distance of two frames is the usual (10 / ln 10) * sqrt(2 * sum of squares).
    cosines = np.cos(np.pi / _BANDS * np.outer(np.arange(_BANDS) + 0.5, np.arange(1, _COEFFICIENTS + 1)))
    return bands[kept] @ cosines * (math.sqrt(2) / _BANDS), energy[kept]
