"""Layers over (clips, width, steps) that a style vector steers."""

import torch
from torch import Tensor, nn
from torch.nn import functional


class AdaIN(nn.Module):
    """A layer that normalises each channel over time, and gives it a style's scale and offset (Huang and Belongie,
    2017).
    """

    def __init__(self, width: int, style_width: int) -> None:
        super().__init__()
        self.affine = nn.Linear(style_width, 2 * width)

    def forward(self, x: Tensor, style: Tensor) -> Tensor:
        scale, offset = self.affine(style)[:, :, None].chunk(2, dim=1)
        return torch.addcmul(offset, functional.layer_norm(x, x.shape[2:]), 1 + scale)


class StyledSnake(nn.Module):
    """An AdaIN layer followed by the snake activation, which has a learned period (Ziyin et al., 2020)."""

    def __init__(self, width: int, style_width: int) -> None:
        super().__init__()
        self.norm = AdaIN(width, style_width)
        self.log_frequency = nn.Parameter(torch.zeros(width))

    def forward(self, x: Tensor, style: Tensor) -> Tensor:
        x, frequency = self.norm(x, style), self.log_frequency.exp()[:, None]
        return torch.addcmul(x, torch.sin(frequency * x).square(), 1 / frequency)
