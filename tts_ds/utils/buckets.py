"""Rounds sizes up to a few values, because oneDNN, cuDNN, cuFFT and CUDA graphs prepare anew for each shape."""

import torch
from torch import Tensor
from torch.nn import functional

# Tensor cores want 16 bytes of bf16.
_ALIGNMENT = 8


def bucket(size: int, per_octave: int = 16) -> int:
    """Round a size up to a multiple of 8, with `per_octave` values in each doubling. 16 add 2% on average."""
    step = max(_ALIGNMENT, (1 << size.bit_length()) // (2 * per_octave))
    return size + -size % step


def with_rows(tensor: Tensor, rows: int) -> Tensor:
    """Pad a tensor with zeros at the end of its first dimension, up to a number of rows."""
    if torch.jit.is_tracing():
        # An exported graph has no buckets.
        return tensor
    return functional.pad(tensor, (0, 0) * (tensor.ndim - 1) + (0, rows - len(tensor)))


def bucketed_rfft(windows: Tensor) -> Tensor:
    """Return the real FFT over the last dimension, computed on a rounded-up number of windows."""
    flat = windows.flatten(0, -2)
    return torch.fft.rfft(with_rows(flat, bucket(len(flat))))[: len(flat)].unflatten(0, windows.shape[:-1])
