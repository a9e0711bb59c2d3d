"""Convolutions over packed clips. Each clip sees zeros beyond its own ends."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from tts_ds.nn.packing import Packing, placed


class PackedConv(nn.Conv1d):
    def __init__(self, width: int, kernel: int, groups: int = 1) -> None:
        super().__init__(width, width, kernel, groups=groups)

    def forward(self, x: Tensor, packing: Packing) -> Tensor:  # type: ignore[override]
        """(rows, width) to the same."""
        reach = self.kernel_size[0] // 2
        spaced, slots = packing.widened(0, reach)
        # Read as a channels-last image one row high, the packed tensor needs no transposing.
        image = placed(x, slots, spaced.rows)[None, None].permute(0, 3, 1, 2)
        image = functional.conv2d(image, self.weight[:, :, None], self.bias, padding=(0, reach), groups=self.groups)
        return image.permute(0, 2, 3, 1).flatten(0, 2).index_select(0, slots)


class ConvStack(nn.Module):
    """Residual convolutions, each followed by a layer norm."""

    def __init__(self, width: int, layers: int, kernel: int) -> None:
        super().__init__()
        self.convs = nn.ModuleList(PackedConv(width, kernel) for _ in range(layers))
        self.norms = nn.ModuleList(nn.LayerNorm(width) for _ in range(layers))

    def forward(self, x: Tensor, packing: Packing) -> Tensor:
        for conv, norm in zip(self.convs, self.norms, strict=True):
            x = norm(x + functional.relu(conv(x, packing)))
        return x


class GlobalResponseNorm(nn.Module):
    """Scales each channel by its strength over the clip, relative to the other channels."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.gain = nn.Parameter(torch.zeros(width))
        self.bias = nn.Parameter(torch.zeros(width))

    def forward(self, x: Tensor, packing: Packing) -> Tensor:
        strength = packing.sum(x.float().square()).clamp_min(1e-20).sqrt()
        relative = strength / (strength.mean(1, keepdim=True) + 1e-6)
        return torch.addcmul(self.bias, x, packing.spread((1 + self.gain * relative).to(x.dtype)))


class ConvNeXtBlock(nn.Module):
    """A block of ConvNeXt V2 (Woo et al., 2023), along time."""

    def __init__(self, width: int, inner_width: int) -> None:
        super().__init__()
        self.conv = PackedConv(width, 7, groups=width)
        self.norm = nn.LayerNorm(width, eps=1e-6)
        self.expand = nn.Linear(width, inner_width)
        self.response_norm = GlobalResponseNorm(inner_width)
        self.contract = nn.Linear(inner_width, width)

    def forward(self, x: Tensor, packing: Packing) -> Tensor:
        inner = functional.gelu(self.expand(self.norm(self.conv(x, packing))))
        return x + self.contract(self.response_norm(inner, packing))
