"""Functions on decoded samples: mixing channels, limiting peaks and trimming silence."""

import numpy as np
from numpy.typing import NDArray

Samples = NDArray[np.float32]

_OPPOSED_CORRELATION = -0.5
# No speech peaks this far above its own 95th percentile.
_HIGHEST_CREST = 30
_WINDOW_SECONDS = 0.02
# A pause has less than this share of the loudest window's power, which is 35 dB below it.
_PAUSE_POWER = 10**-3.5
_MARGIN_SECONDS, _LONGEST_PAUSE_SECONDS = 0.08, 0.6


def mixed(channels: Samples) -> Samples:
    """Mix (channels, samples) down to mono.

    A channel of opposite polarity is flipped first, so that it cancels nothing.
    """
    if len(channels) == 1:
        return np.ascontiguousarray(channels[0])
    with np.errstate(invalid="ignore", over="ignore"):
        products = channels @ channels.T
        loudest = int(products.diagonal().argmax())
        sizes = np.sqrt(products.diagonal())
        is_opposed = products[loudest] < _OPPOSED_CORRELATION * sizes * sizes[loudest]
        # Adding rows is several times faster than a mean over a short axis.
        first, *others = (-row if flips else row for row, flips in zip(channels, is_opposed, strict=True))
        return sum(others, first) / np.float32(len(channels))


def within_full_scale(samples: Samples) -> Samples:
    """Scale down samples that exceed 1, as those of float files can.

    Lone spikes are zeroed first, to spare the speech.
    """
    sizes = np.abs(samples)
    if sizes.max(initial=0) <= 1:
        return samples
    is_spike = sizes > max(1, _HIGHEST_CREST * np.quantile(sizes[sizes > 0], 0.95))
    return (np.where(is_spike, 0, samples) / max(1, sizes[~is_spike].max())).astype(np.float32)


def without_long_silences(samples: Samples, rate: int) -> Samples:
    """Return the samples with a short margin of silence at each end, and with every long pause shortened."""
    width, margin = (max(1, round(seconds * rate)) for seconds in (_WINDOW_SECONDS, _MARGIN_SECONDS))
    padded = np.pad(samples, margin + width)
    means = [np.convolve(signal, np.full(width, 1 / width), "same") for signal in (padded, padded.astype(float) ** 2)]
    power = means[1] - means[0] ** 2
    loud = np.flatnonzero(power >= _PAUSE_POWER * power.max())
    is_kept = np.zeros(len(padded), bool)
    is_kept[max(0, loud[0] - margin) : loud[-1] + margin] = True
    half = round(_LONGEST_PAUSE_SECONDS * rate / 2)
    for index in np.flatnonzero(np.diff(loud) > 2 * half):
        is_kept[loud[index] + half : loud[index + 1] - half] = False
    return padded[is_kept]


def rms(samples: Samples) -> float:
    """Return the root mean square of the samples."""
    return float(np.sqrt(np.mean(np.square(samples, dtype=float))))
