"""The scores that are measured from a clip's signal, with no model. docs/reference/scores.md defines them."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import ArrayLike, NDArray

from tts_ds.audio.sound import Sound
from tts_ds.text.sentences import spoken_length

_WINDOW_SECONDS = 0.032
# A frequency is inside the bandwidth if its loud moments are within so many decibels of the loudest frequency's.
_BANDWIDTH_DECIBELS = 65
# A sample counts as clipped from this fraction of the clip's peak on.
_NEAR_THE_PEAK = 0.97
# Frames at the ends of a clip are silence if they are so many decibels below its loudest frame.
_SILENT_DECIBELS = 35
# `quality` loses a point for each halving of the bandwidth below this.
_WIDE_HERTZ = 7000
# `quality` loses up to one point for clipping, and the whole of it at this fraction of clipped samples.
_BADLY_CLIPPED = 0.005


def signal_measures(sound: Sound, text: str) -> dict[str, float]:
    """Return the clip's `bandwidth`, `clipping` and `speaking_rate`."""
    power = _power_spectrogram(sound)
    return {
        "bandwidth": _bandwidth(power, sound.rate),
        "clipping": _clipping(sound.samples),
        "speaking_rate": _speaking_rate(power, text),
    }


def penalty(bandwidth: ArrayLike, clipping: ArrayLike) -> NDArray[np.floating]:
    """Return the points that `quality` takes off the MOS for a narrow band and for clipping."""
    halvings = np.log2(_WIDE_HERTZ / np.clip(bandwidth, 500, _WIDE_HERTZ))
    return halvings + np.minimum(1, np.divide(clipping, _BADLY_CLIPPED))


def _bandwidth(power: NDArray[np.floating], rate: int) -> float:
    """Return the highest frequency that the clip holds, in hertz."""
    loud_power = np.percentile(power, 98, axis=0)
    counted = np.flatnonzero(loud_power >= loud_power.max() * 10 ** (-_BANDWIDTH_DECIBELS / 10))
    return float(counted[-1] / (len(loud_power) - 1) * rate / 2)


def _clipping(samples: NDArray[np.float32]) -> float:
    """Return the fraction of samples near the highest or the lowest. A change of gain moves these from full scale."""
    return float(np.mean((samples >= _NEAR_THE_PEAK * samples.max()) | (samples <= _NEAR_THE_PEAK * samples.min())))


def _speaking_rate(power: NDArray[np.floating], text: str) -> float:
    """Return the letters spoken in a second, without the silence at the clip's ends."""
    energy = power.sum(axis=1)
    loud = np.flatnonzero(energy >= energy.max() * 10 ** (-_SILENT_DECIBELS / 10))
    return spoken_length("".join(filter(str.isalnum, text))) / float((loud[-1] - loud[0] + 2) * _WINDOW_SECONDS / 2)


def _power_spectrogram(sound: Sound) -> NDArray[np.floating]:
    """Return the power in windows that overlap by half, shaped (frames, frequencies)."""
    size = 2 * round(_WINDOW_SECONDS * sound.rate / 2)
    frames = sliding_window_view(np.pad(sound.samples, (0, max(0, size - len(sound.samples)))), size)[:: size // 2]
    return np.abs(np.fft.rfft(frames * np.blackman(size).astype(np.float32))) ** 2
