"""Convolutions with weight normalisation (Salimans and Kingma, 2016).

torch's own reads the weights as it wraps them, so under ZeRO-3 every rank would have to build the whole model.
"""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from tts_ds.utils.torch_private import weight_norm

# About the norm of a filter as torch initialises it.
_INITIAL_GAIN = 3**-0.5


class NormedConv1d(nn.Conv1d):
    """A 1-D convolution with weight normalisation."""

    def __init__(self, inputs: int, outputs: int, kernel: int, dilation: int = 1, **options: Any) -> None:
        """Make a convolution that is padded to keep the input's length, divided by any stride."""
        super().__init__(inputs, outputs, kernel, padding=kernel // 2 * dilation, dilation=dilation, **options)
        self.gain = nn.Parameter(torch.full((outputs,), _INITIAL_GAIN))

    def forward(self, x: Tensor) -> Tensor:
        return self._conv_forward(x.to(self.gain.dtype), _normed(self.weight, self.gain), self.bias)


class NormedConv2d(nn.Conv2d):
    """A 2-D convolution with weight normalisation, padded to keep the input's size, divided by its stride."""

    def __init__(self, inputs: int, outputs: int, kernel: tuple[int, int], stride: tuple[int, int] = (1, 1)) -> None:
        super().__init__(inputs, outputs, kernel, stride, padding=(kernel[0] // 2, kernel[1] // 2))
        self.gain = nn.Parameter(torch.full((outputs,), _INITIAL_GAIN))

    def forward(self, x: Tensor) -> Tensor:
        return self._conv_forward(x.to(self.gain.dtype), _normed(self.weight, self.gain), self.bias)


class Upsample(nn.ConvTranspose1d):
    """A transposed convolution with weight normalisation, which makes exactly `rate` times as many steps."""

    def __init__(self, inputs: int, outputs: int, rate: int) -> None:
        super().__init__(inputs, outputs, 2 * rate, stride=rate)
        # The weight's first axis is its inputs.
        self.gain = nn.Parameter(torch.full((inputs,), _INITIAL_GAIN * (rate * outputs / inputs) ** 0.5))

    def forward(self, x: Tensor) -> Tensor:  # type: ignore[override]
        (rate,) = self.stride
        whole = functional.conv_transpose1d(x, _normed(self.weight, self.gain), self.bias, rate)
        return whole.narrow(2, rate // 2, rate * x.shape[2])


def _normed(weight: Tensor, gain: Tensor) -> Tensor:
    return weight_norm(weight, gain.view(-1, *[1] * (weight.ndim - 1)), 0)
