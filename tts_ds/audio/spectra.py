"""Short-time Fourier transforms with one frame for each hop. Unlike torch.istft, the inverse never waits for a GPU.

Spectra pass as real and imaginary parts wherever an exported model needs them, since ONNX has no complex numbers.
"""

import math

import torch
from torch import Tensor
from torch.nn import functional

# Hops in a window, unless another length is given.
OVERLAP = 4


def analysed(waveform: Tensor, hop: int, window: int | None = None, n_fft: int | None = None) -> Tensor:
    """Return the short-time Fourier transform of (clips, samples), as complex (clips, samples // hop + 1, bins)."""
    window = window or OVERLAP * hop
    frames = functional.pad(waveform.float(), (window // 2, window - window // 2)).unfold(1, window, hop)
    return torch.fft.rfft(frames * torch.hann_window(window, device=waveform.device), n_fft)


def analysed_parts(waveform: Tensor, hop: int) -> tuple[Tensor, Tensor]:
    """Return the real and imaginary parts of the frames that `synthesised` turns back into (clips, samples)."""
    if not torch.jit.is_tracing():
        spectra = analysed(waveform, hop)[:, :-1]
        return spectra.real, spectra.imag
    window = OVERLAP * hop
    both = functional.conv1d(waveform[:, None], _waves(window)[:, None], stride=hop, padding=window // 2)
    real, imaginary = both.transpose(1, 2)[:, :-1].split(window // 2 + 1, dim=2)
    return real, imaginary


def powers(spectra: Tensor) -> Tensor:
    """Return the squared absolute values of complex spectra."""
    return spectra.real.square() + spectra.imag.square()


def magnitudes(spectra: Tensor) -> Tensor:
    """Return the absolute values of complex spectra, with a finite gradient at zero."""
    return (powers(spectra) + 1e-12).sqrt()


def synthesised(real: Tensor, imaginary: Tensor, hop: int, window: int | None = None) -> Tensor:
    """Invert a (clips, frames, window / 2 + 1) short-time Fourier transform to (clips, frames * hop) samples."""
    window, frames = window or OVERLAP * hop, real.shape[1]
    hann = torch.hann_window(window, device=real.device)
    if torch.jit.is_tracing():
        # Every bin but the first and the last stands for its mirror image too.
        counts = functional.pad(torch.full((window // 2 - 1,), 2.0), (1, 1), value=1.0).repeat(2)
        windows = torch.cat([real, imaginary], dim=2) @ (_waves(window) * counts[:, None] / window)
    else:
        windows = torch.fft.irfft(torch.complex(real, imaginary)) * hann
    weights = hann.square().expand(1, frames, window)
    kept = slice(window // 2, window // 2 + frames * hop)
    return _overlapped(windows, hop, window)[:, kept] / _overlapped(weights, hop, window)[:, kept]


def _overlapped(windows: Tensor, hop: int, window: int) -> Tensor:
    """Add up (clips, frames, window) at intervals of a hop, and return (clips, samples)."""
    hops = math.ceil(window / hop)
    parts = functional.pad(windows, (0, hops * hop - window)).split(hop, dim=2)
    shifted = [functional.pad(part, (0, 0, index, hops - 1 - index)) for index, part in enumerate(parts)]
    return sum(shifted[1:], shifted[0]).flatten(1)


def _waves(window: int) -> Tensor:
    """Return the windowed Fourier transform as a (2 * bins, window) matrix: the real parts, then the imaginary."""
    turns = (torch.arange(window // 2 + 1)[:, None] * torch.arange(window)) % window
    angles = turns * (2 * math.pi / window)
    return torch.cat([angles.cos(), -angles.sin()]) * torch.hann_window(window)
