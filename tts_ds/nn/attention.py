"""Self-attention within each of the packed clips, with rotary positions."""

from collections.abc import Callable
from typing import Protocol

import torch
from torch import Tensor, nn
from torch.nn import functional

from tts_ds.nn import cpu_attention
from tts_ds.nn.packing import Packing

LONGEST_WAVELENGTH = 10_000.0
Kernel = Callable[[Tensor, Tensor, Tensor, Packing], Tensor]


def position_angles(position: Tensor, count: int) -> Tensor:
    """(rows,) to (rows, count) float32 angles, at geometrically falling frequencies."""
    return position[:, None] * LONGEST_WAVELENGTH ** (-torch.arange(count, device=position.device) / count)


class Attends(Protocol):
    def attend(self, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
        """Three of (rows, heads, head_width) to one."""


class Attending:
    """What all the layers of a pass share: the clips' bounds, the rotations of their rows, and the fastest kernel."""

    def __init__(self, packing: Packing, like: Tensor, heads: int, rotary_heads: int | None = None) -> None:
        """`like` is the layers' (rows, width) input. Heads after the first `rotary_heads` stay unturned."""
        head_width = like.shape[1] // heads
        angles = position_angles(packing.position, head_width // 2)[:, None]
        if rotary_heads is not None:
            angles = angles * (torch.arange(heads, device=packing.device) < rotary_heads)[:, None]
        self.packing = packing
        self.rotation = torch.stack([angles.cos(), angles.sin()], dim=-1)  # (rows, heads or 1, head_width / 2, 2)
        self.kernel = fastest_kernel(like.device, like.dtype, head_width)
        if self.kernel is attend_padded:
            # Made on first use inside a compiled block, it would break the graph there, and in that block alone.
            _ = packing.is_real

    def attend(self, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
        """Three of (rows, heads, head_width) to one."""
        return self.kernel(rotated(query, self.rotation), rotated(key, self.rotation), value, self.packing)


class SelfAttention(nn.Module):
    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.query = nn.Linear(width, width)
        self.key = nn.Linear(width, width)
        self.value = nn.Linear(width, width)
        self.out = nn.Linear(width, width)

    def forward(self, x: Tensor, attending: Attends) -> Tensor:
        """(rows, width) to the same."""
        query, key, value = (layer(x).unflatten(1, (self.heads, -1)) for layer in (self.query, self.key, self.value))
        return self.out(attending.attend(query, key, value).flatten(1))


def fastest_kernel(device: torch.device, dtype: torch.dtype, head_width: int) -> Kernel:
    if device.type == "cuda":
        if not _has_flash_kernel(device, dtype, head_width):
            return attend_padded
        _keep_off_cudnn()
        return attend_variable_length
    if cpu_attention.suits(dtype, head_width) and cpu_attention.is_compiled(head_width):
        return cpu_attention.attend
    return attend_clip_by_clip


def attend_variable_length(query: Tensor, key: Tensor, value: Tensor, packing: Packing) -> Tensor:
    """FlashAttention, straight on the packed rows."""
    # Imported here because it takes seconds to load.
    from torch.nn.attention.varlen import varlen_attn

    attended = varlen_attn(query, key, value, packing.offsets, packing.offsets, packing.longest, packing.longest)
    assert isinstance(attended, Tensor)
    return attended


def attend_padded(query: Tensor, key: Tensor, value: Tensor, packing: Packing) -> Tensor:
    """One call for all clips, as suits a GPU."""
    query, key, value = (packing.pad(x).transpose(1, 2) for x in (query, key, value))
    attended = functional.scaled_dot_product_attention(query, key, value, packing.is_real[:, None, None])
    return packing.pack(attended.transpose(1, 2))


def attend_clip_by_clip(query: Tensor, key: Tensor, value: Tensor, packing: Packing) -> Tensor:
    """No padding and no mask, as suits a CPU."""
    if torch.compiler.is_compiling():
        # Its graph would differ for every batch.
        return torch.compiler.disable(attend_clip_by_clip)(query, key, value, packing)
    lengths = packing.lengths.tolist()
    clips = zip(*(x[None].split(lengths, dim=1) for x in (query, key, value)), strict=True)
    attended = [
        functional.scaled_dot_product_attention(q.transpose(1, 2), k.transpose(1, 2), v.transpose(1, 2)).transpose(1, 2)
        for q, k, v in clips
    ]
    return torch.cat(attended, dim=1).squeeze(0)


def _has_flash_kernel(device: torch.device, dtype: torch.dtype, head_width: int) -> bool:
    return (
        dtype in (torch.float16, torch.bfloat16)
        and head_width % 8 == 0
        and head_width <= 128
        and torch.backends.cuda.is_flash_attention_available()
        and torch.cuda.get_device_capability(device) >= (8, 0)
    )


def _keep_off_cudnn() -> None:
    """On Hopper and later torch prefers cuDNN, which builds a plan for each new shape: here, for every pass."""
    from torch.nn.attention import varlen

    varlen._should_use_cudnn = lambda device_index: False  # type: ignore[assignment]


def rotated(x: Tensor, rotation: Tensor) -> Tensor:
    pairs = x.float().unflatten(-1, (-1, 2))
    # A complex product is one operation, but the compiler cannot fuse it.
    if torch.compiler.is_compiling():
        (real, imaginary), (cos, sin) = pairs.unbind(-1), rotation.unbind(-1)
        turned = torch.stack([real * cos - imaginary * sin, real * sin + imaginary * cos], dim=-1)
    else:
        turned = torch.view_as_real(torch.view_as_complex(pairs) * torch.view_as_complex(rotation))
    return turned.flatten(-2).to(x.dtype)
