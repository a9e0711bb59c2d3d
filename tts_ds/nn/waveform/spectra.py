"""Short-time Fourier transforms with one frame for each hop. Unlike torch.istft, the inverse never waits for a GPU."""

import torch
from torch import Tensor
from torch.nn import functional

# Hops in a window.
OVERLAP = 4


def analysed(waveform: Tensor, hop: int, window: int | None = None, n_fft: int | None = None) -> Tensor:
    """Return the short-time Fourier transform of (clips, samples), as complex (clips, samples // hop + 1, bins)."""
    window = window or OVERLAP * hop
    frames = functional.pad(waveform.float(), (window // 2, window - window // 2)).unfold(1, window, hop)
    return torch.fft.rfft(frames * torch.hann_window(window, device=waveform.device), n_fft)


def magnitudes(spectra: Tensor) -> Tensor:
    """Return the absolute values of complex spectra, with a finite gradient at zero."""
    return (spectra.real.square() + spectra.imag.square() + 1e-12).sqrt()


def synthesised(spectra: Tensor, hop: int) -> Tensor:
    """Invert a complex (clips, frames, 2 * hop + 1) short-time Fourier transform to (clips, frames * hop) samples."""
    frames, window = spectra.shape[1], torch.hann_window(OVERLAP * hop, device=spectra.device)

    def overlapped(windows: Tensor) -> Tensor:
        hops = windows.unflatten(2, (OVERLAP, hop)).unbind(2)
        shifted = [functional.pad(part, (0, 0, index, OVERLAP - 1 - index)) for index, part in enumerate(hops)]
        return sum(shifted[1:], shifted[0]).narrow(1, OVERLAP // 2, frames).flatten(1)

    return overlapped(torch.fft.irfft(spectra) * window) / overlapped(window.square().expand(1, frames, -1))
