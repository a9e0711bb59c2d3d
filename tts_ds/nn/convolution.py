"""Convolutions over packed clips. Each clip sees zeros beyond its own ends."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from tts_ds.nn.packing import Packing, placed
from tts_ds.utils.buckets import bucket

# Inputs to one output, from which `_LongGroupedConv` is the faster way.
_LONG_WINDOW = 256


class PackedConv(nn.Conv1d):
    """A convolution along time over packed clips, which keeps their lengths."""

    def __init__(self, width: int, kernel: int, groups: int = 1, outputs: int | None = None, dilation: int = 1) -> None:
        """Make a convolution from `width` channels to `outputs`, or to as many. The kernel size must be odd."""
        super().__init__(width, outputs or width, kernel, groups=groups, dilation=dilation)

    def forward(self, x: Tensor, packing: Packing) -> Tensor:  # type: ignore[override]
        """Convolve (rows, width) within each clip, and return (rows, outputs)."""
        kernel, dilation = self.kernel_size[0], self.dilation[0]
        if torch.jit.is_tracing():
            clips, reach = packing.pad(x).transpose(1, 2), kernel // 2 * dilation
            clips = functional.conv1d(clips, self.weight, self.bias, 1, reach, dilation, self.groups)
            return clips.transpose(1, 2).flatten(0, 1)
        spaced, slots = packing.widened(0, kernel // 2 * dilation)
        x = placed(x, slots, bucket(spaced.rows))
        is_plain = dilation == 1 and self.in_channels == self.out_channels
        if x.is_cpu and is_plain and self.groups > 1 and kernel * self.in_channels // self.groups >= _LONG_WINDOW:
            return _LongGroupedConv.apply(x, self.weight, self.bias, self.groups).index_select(0, slots)
        # Read as a channels-last image one row high, the packed tensor needs no transposing.
        image = x[None, None].permute(0, 3, 1, 2)
        image = functional.conv2d(image, self.weight[:, :, None], self.bias, 1, "same", (1, dilation), self.groups)
        return image.permute(0, 2, 3, 1).flatten(0, 2).index_select(0, slots)


class _LongGroupedConv(torch.autograd.Function):
    """A grouped convolution of (rows, width) whose weight gradient is several times faster on a CPU than torch's."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor, groups: int) -> Tensor:
        ctx.save_for_backward(x, weight)
        ctx.groups = groups
        return _down_a_column(x, weight, bias, groups)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, Tensor, Tensor, None]:
        x, weight = ctx.saved_tensors
        reversed_weight = weight.unflatten(0, (ctx.groups, -1)).transpose(1, 2).flip(3).flatten(0, 1)
        of_x = _down_a_column(gradient.contiguous(), reversed_weight, None, ctx.groups)
        of_weight = _weight_gradient(x.float(), gradient.float(), weight.shape[2], ctx.groups)
        return of_x, of_weight.to(weight.dtype), gradient.sum(0), None


def _down_a_column(x: Tensor, weight: Tensor, bias: Tensor | None, groups: int) -> Tensor:
    image = functional.conv2d(x[None, :, None].permute(0, 3, 1, 2), weight[..., None], bias, 1, "same", 1, groups)
    return image.permute(0, 2, 3, 1).flatten(0, 2)


def _weight_gradient(x: Tensor, gradient: Tensor, kernel: int, groups: int) -> Tensor:
    """Return the gradient of a grouped convolution's weights, as a sum of matrix products.

    Windows that start a whole kernel apart lie end to end, so each such set is a matrix without any copying.
    """
    reach, spare, inputs = kernel // 2, -len(x) % kernel, x.shape[1] // groups
    seen = functional.pad(x, (0, 0, reach, reach + spare)).view(-1, groups, inputs).transpose(0, 1).contiguous()
    outputs = functional.pad(gradient, (0, 0, 0, spare)).view(-1, kernel, groups, inputs).permute(1, 2, 0, 3)
    total = x.new_zeros(groups, inputs, kernel * inputs)
    for start, output in enumerate(outputs.contiguous()):
        total.baddbmm_(output.mT, seen[:, start : start + len(x) + spare].view(groups, -1, kernel * inputs))
    return total.view(-1, kernel, inputs).mT.contiguous()


class ConvStack(nn.Module):
    """A stack of residual convolutions over packed clips, each followed by a layer norm."""

    def __init__(self, width: int, layers: int, kernel: int) -> None:
        super().__init__()
        self.convs = nn.ModuleList(PackedConv(width, kernel) for _ in range(layers))
        self.norms = nn.ModuleList(nn.LayerNorm(width) for _ in range(layers))

    def forward(self, x: Tensor, packing: Packing) -> Tensor:
        for conv, norm in zip(self.convs, self.norms, strict=True):
            x = norm(x + functional.relu(conv(x, packing)))
        return x


class GlobalResponseNorm(nn.Module):
    """A layer that scales each channel by its strength over the clip, relative to the other channels."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.gain = nn.Parameter(torch.zeros(width))
        self.bias = nn.Parameter(torch.zeros(width))

    def forward(self, x: Tensor, packing: Packing, copies: Tensor | None = None) -> Tensor:
        squares = x.float().square()
        strength = packing.sum(squares if copies is None else squares * copies[:, None]).clamp_min(1e-20).sqrt()
        relative = strength / (strength.mean(1, keepdim=True) + 1e-6)
        return torch.addcmul(self.bias, x, packing.spread((1 + self.gain * relative).to(x.dtype)))


class ConvNeXtBlock(nn.Module):
    """A block of ConvNeXt V2 (Woo et al., 2023), along time."""

    # How many rows it sees on each side.
    REACH = 3

    def __init__(self, width: int, inner_width: int) -> None:
        super().__init__()
        self.conv = PackedConv(width, 2 * self.REACH + 1, groups=width)
        self.norm = nn.LayerNorm(width, eps=1e-6)
        self.expand = nn.Linear(width, inner_width)
        self.response_norm = GlobalResponseNorm(inner_width)
        self.contract = nn.Linear(inner_width, width)

    def forward(self, x: Tensor, packing: Packing, copies: Tensor | None = None) -> Tensor:
        """Add the block's correction to (rows, width). `copies` says how many equal rows each row stands for."""
        inner = functional.gelu(self.expand(self.norm(self.conv(x, packing))))
        return x + self.contract(self.response_norm(inner, packing, copies))
