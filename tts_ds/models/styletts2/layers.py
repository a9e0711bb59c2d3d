"""Layers that several of the model's parts use."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional

from tts_ds.nn.packing import Packing
from tts_ds.nn.waveform.normed import NormedConv1d
from tts_ds.nn.waveform.styled import AdaIN

SLOPE = 0.2


class BiLSTM(nn.Module):
    """Each clip is reversed within its own length, so neither direction reads padding before it reads the clip."""

    def __init__(self, inputs: int, width: int) -> None:
        super().__init__()
        self.forwards = nn.LSTM(inputs, width // 2, batch_first=True)
        self.backwards = nn.LSTM(inputs, width // 2, batch_first=True)

    def forward(self, x: Tensor, packing: Packing) -> Tensor:
        """(rows, inputs) to (rows, width)."""
        mirror = packing.offsets[packing.clip + 1] - 1 - packing.position

        def read(lstm: nn.Module, rows: Tensor) -> Tensor:
            return packing.pack(lstm(packing.pad(rows))[0])

        backwards = read(self.backwards, x.index_select(0, mirror)).index_select(0, mirror)
        return torch.cat([read(self.forwards, x), backwards], dim=1)


class StyledLayerNorm(nn.Module):
    def __init__(self, width: int, style_width: int) -> None:
        super().__init__()
        self.affine = nn.Linear(style_width, 2 * width)

    def forward(self, x: Tensor, styles: Tensor, packing: Packing) -> Tensor:
        """(rows, width) and (clips, style_width) to the former."""
        scale, offset = packing.spread(self.affine(styles)).chunk(2, dim=1)
        return torch.addcmul(offset, functional.layer_norm(x, x.shape[1:]), 1 + scale)


class AdaINBlock(nn.Module):
    def __init__(self, inputs: int, outputs: int, style_width: int) -> None:
        super().__init__()
        self.norms = nn.ModuleList(AdaIN(width, style_width) for width in (inputs, outputs))
        self.convs = nn.ModuleList(NormedConv1d(width, outputs, 3) for width in (inputs, outputs))
        self.shortcut = NormedConv1d(inputs, outputs, 1) if inputs != outputs else nn.Identity()

    def forward(self, x: Tensor, styles: Tensor) -> Tensor:
        """(clips, inputs, frames) to (clips, outputs, frames)."""
        inner = x
        for norm, conv in zip(self.norms, self.convs, strict=True):
            inner = conv(functional.leaky_relu(norm(inner, styles), SLOPE))
        return (inner + self.shortcut(x)) / math.sqrt(2)
