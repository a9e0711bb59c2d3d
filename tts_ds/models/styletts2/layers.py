"""Layers that several of StyleTTS 2's networks use."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional

from tts_ds.nn.packing import Packing
from tts_ds.nn.waveform.normed import NormedConv1d
from tts_ds.nn.waveform.styled import AdaIN

SLOPE = 0.2


class BiLSTM(nn.Module):
    """A bidirectional LSTM over packed clips. Each is reversed within its length, so no padding is read before it."""

    def __init__(self, inputs: int, width: int) -> None:
        super().__init__()
        self.forwards = nn.LSTM(inputs, width // 2, batch_first=True)
        self.backwards = nn.LSTM(inputs, width // 2, batch_first=True)

    def forward(self, x: Tensor, packing: Packing) -> Tensor:
        """Read (rows, inputs) in both directions, and return (rows, width)."""
        mirror = packing.offsets[packing.clip + 1] - 1 - packing.position

        def read(lstm: nn.Module, rows: Tensor) -> Tensor:
            return packing.pack(lstm(packing.pad(rows))[0])

        backwards = read(self.backwards, x.index_select(0, mirror)).index_select(0, mirror)
        return torch.cat([read(self.forwards, x), backwards], dim=1)


class StyledLayerNorm(nn.Module):
    """A layer norm whose scale and offset come from each clip's style."""

    def __init__(self, width: int, style_width: int) -> None:
        super().__init__()
        self.affine = nn.Linear(style_width, 2 * width)

    def forward(self, x: Tensor, styles: Tensor, packing: Packing) -> Tensor:
        """Normalise (rows, width), and scale and shift each row by its clip's entry in (clips, style_width)."""
        scale, offset = packing.spread(self.affine(styles)).chunk(2, dim=1)
        return torch.addcmul(offset, functional.layer_norm(x, x.shape[1:]), 1 + scale)


class AdaINBlock(nn.Module):
    """A residual block of two convolutions, each after a normalisation that the style steers."""

    def __init__(self, inputs: int, outputs: int, style_width: int) -> None:
        super().__init__()
        self.norms = nn.ModuleList(AdaIN(width, style_width) for width in (inputs, outputs))
        self.convs = nn.ModuleList(NormedConv1d(width, outputs, 3) for width in (inputs, outputs))
        self.shortcut = NormedConv1d(inputs, outputs, 1) if inputs != outputs else nn.Identity()

    def forward(self, x: Tensor, styles: Tensor) -> Tensor:
        """Turn (clips, inputs, frames) into (clips, outputs, frames)."""
        inner = x
        for norm, conv in zip(self.norms, self.convs, strict=True):
            inner = conv(functional.leaky_relu(norm(inner, styles), SLOPE))
        return (inner + self.shortcut(x)) / math.sqrt(2)
