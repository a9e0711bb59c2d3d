"""Pitch tracking by YIN (de Cheveigné and Kawahara, 2002), for all frames of a batch at once and on its device."""

import math

import torch
from torch import Tensor
from torch.nn import functional

from tts_ds.audio.mel import MelSettings
from tts_ds.transfer import to_device

LOWEST_HERTZ, HIGHEST_HERTZ = 60.0, 600.0
# Pitch is tracked at about this rate, in windows of three of the longest periods.
_TRACKING_RATE = 8000
_PERIODS_A_WINDOW = 3
# The first trough of the normalised difference that lies below this is the period.
_DEEP_TROUGH = 0.1
# A frame is voiced if it correlates this well with itself a period later.
_LEAST_CORRELATION = 0.6
# A GPU plans an FFT for each shape, so the windows come in multiples of this.
_FFT_ROWS = 128


@torch.no_grad()
def track_pitch(waveform: Tensor, sample_lengths: Tensor, positions: Tensor, mel: MelSettings) -> Tensor:
    """Return the pitch in hertz at (clips, frames) `positions` of a (clips, samples) waveform, or 0 if unvoiced.

    The lengths and positions are on the host, which never waits for the device.
    """
    factor = max(1, mel.sample_rate // _TRACKING_RATE)
    rate = mel.sample_rate / factor
    size = round(_PERIODS_A_WINDOW * rate / LOWEST_HERTZ)
    longest = math.ceil(rate / LOWEST_HERTZ)
    windows = _windows(waveform, sample_lengths, positions * mel.hop_length, factor, size)
    period = _period(_normalised_difference(windows, longest), math.floor(rate / min(HIGHEST_HERTZ, rate / 2)))
    span = torch.arange(size - longest - 1, device=windows.device)
    early, late = windows[:, : len(span)], windows.gather(1, period.round().long() + span)
    is_voiced = (early * late).sum(1) > _LEAST_CORRELATION * early.norm(dim=1) * late.norm(dim=1)
    return (rate / period[:, 0] * is_voiced).view(positions.shape).float()


def _windows(waveform: Tensor, lengths: Tensor, centres: Tensor, factor: int, size: int) -> Tensor:
    """Cut a window of `size` around each centre, after averaging every `factor` samples into one.

    The result is (clips * centres, size) in float64, and each window has its mean taken off.
    """
    device, steps = waveform.device, waveform.shape[1] // factor
    slower = functional.avg_pool1d(waveform.double(), factor)
    # A clip's last few samples must not be averaged with its padding.
    slower = slower * (torch.arange(steps, device=device) < to_device(lengths[:, None] // factor, device))
    every_window = functional.pad(slower, (size // 2, size)).unfold(1, size, 1)
    windows = every_window[torch.arange(len(waveform), device=device)[:, None], to_device(centres // factor, device)]
    return (windows - windows.mean(2, keepdim=True)).flatten(0, 1)


def _normalised_difference(windows: Tensor, longest: int) -> Tensor:
    """Return YIN's curve for each window, as (windows, longest), for the lags from 1.

    It is each lag's squared difference, divided by the mean of those up to that lag.
    """
    count, size = windows.shape
    # Room for every lag, so that none wraps round.
    points = -(-(size + longest) // 64) * 64
    spectrum = torch.fft.rfft(functional.pad(windows, (0, points - size, 0, -count % _FFT_ROWS)))
    correlation = torch.fft.irfft(spectrum * spectrum.conj(), points)[:count, : longest + 1]
    # The energy that each lag shifts out of the window. As in librosa, the first lag counts none.
    shifted_out = functional.pad(windows[:, :longest].square().cumsum(1)[:, 1:], (1, 0))
    difference = 2 * (correlation[:, :1] - correlation[:, 1:]) - shifted_out
    mean = difference.cumsum(1) / torch.arange(1, longest + 1, device=windows.device)
    return difference / (mean + torch.finfo(mean.dtype).tiny)


def _period(difference: Tensor, shortest: int) -> Tensor:
    """Return each window's period in samples, as (windows, 1): the first deep trough of its curve, or else the lowest.

    A parabola through the trough's neighbours places it between whole lags.
    """
    curve = difference[:, shortest - 1 :]
    walled = functional.pad(curve, (1, 1), value=math.inf)
    before, after = walled[:, :-2], walled[:, 2:]
    is_deep = (curve < before) & (curve <= after) & (curve < _DEEP_TROUGH)
    # Of equal values, argmin gives the first.
    lag = curve.masked_fill(is_deep, -math.inf).argmin(1, keepdim=True)
    left, middle, right = (values.gather(1, lag) for values in (before, curve, after))
    slope, bend = (right - left) / 2, left + right - 2 * middle
    # At either end both are infinite, and the lag stands.
    return shortest + lag - torch.where(slope.abs() < bend.abs(), slope / bend, 0.0)
