"""Self-attention within each of the packed clips, with rotary positions."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Protocol

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel

from tts_ds.nn.clip_attention import attend_clip_by_clip
from tts_ds.nn.packing import Packing
from tts_ds.nn.varlen import attend_variable_length, choose_kernel

LONGEST_WAVELENGTH = 10_000.0
# Query, key and value, their packing, and whether a row sees only itself and those before it.
Kernel = Callable[[Tensor, Tensor, Tensor, Packing, bool], Tensor]


def position_angles(position: Tensor, count: int) -> Tensor:
    """Turn (rows,) positions into (rows, count) float32 angles, at geometrically falling frequencies."""
    return position[:, None] * LONGEST_WAVELENGTH ** (-torch.arange(count, device=position.device) / count)


class AttentionFunction(Protocol):
    """An object that computes attention among the rows of a batch, and knows which may see which."""

    def attend(self, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
        """Compute attention. The query, key, value and result are each (rows, heads, head_width)."""


class AttentionContext:
    """The state that all attention layers of a pass share: the clips' bounds, the rotations and the kernel."""

    def __init__(
        self, packing: Packing, like: Tensor, heads: int, rotary_heads: int | None = None, is_causal: bool = False
    ) -> None:
        """Prepare for layers whose input is shaped `like` (rows, width). Only the first `rotary_heads` are rotated."""
        head_width = like.shape[1] // heads
        angles = position_angles(packing.position, head_width // 2)[:, None]
        if rotary_heads is not None:
            angles = angles * (torch.arange(heads, device=packing.device) < rotary_heads)[:, None]
        self.packing = packing
        self.is_causal = is_causal
        self.rotation = rotation_by(angles)  # (rows, heads or 1, head_width / 2, 2)
        self.kernel = fastest_kernel(like.device, like.dtype, head_width, is_causal)
        # Made on first use inside a compiled block, these would break the graph there, and in that block alone.
        if self.kernel is attend_padded:
            _ = packing.is_real
        elif self.kernel is attend_variable_length:
            _ = packing.bound_offsets

    def attend(self, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
        """Compute attention within each clip. The query, key, value and result are each (rows, heads, head_width)."""
        query, key = rotated(query, self.rotation), rotated(key, self.rotation)
        return self.kernel(query, key, value, self.packing, self.is_causal)


class SelfAttention(nn.Module):
    """Multi-head self-attention over packed rows."""

    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.query = nn.Linear(width, width)
        self.key = nn.Linear(width, width)
        self.value = nn.Linear(width, width)
        self.out = nn.Linear(width, width)

    def forward(self, x: Tensor, attention_context: AttentionFunction) -> Tensor:
        """Apply attention to (rows, width), and return the same shape."""
        return self.with_first_head(x, attention_context)[0]

    def with_first_head(self, x: Tensor, attention_context: AttentionFunction) -> tuple[Tensor, Tensor, Tensor]:
        """Return the output, and the first head's (rows, 1, head_width) query and key before their rotation."""
        query, key, value = (layer(x).unflatten(1, (self.heads, -1)) for layer in (self.query, self.key, self.value))
        return self.out(attention_context.attend(query, key, value).flatten(1)), query[:, :1], key[:, :1]


def fastest_kernel(device: torch.device, dtype: torch.dtype, head_width: int, is_causal: bool = False) -> Kernel:
    """Return the fastest function for attention over packed clips that this device and number format allow."""
    if torch.jit.is_tracing():
        return attend_padded
    if device.type == "cpu":
        return attend_clip_by_clip
    if not _has_flash_kernel(device, dtype, head_width):
        return attend_padded
    choose_kernel(device)
    return attend_variable_length


def attend_padded(query: Tensor, key: Tensor, value: Tensor, packing: Packing, is_causal: bool) -> Tensor:
    """Compute attention within each packed clip by padding them all into one call, as suits a GPU."""
    query, key, value = (packing.pad(x).transpose(1, 2) for x in (query, key, value))
    # The padding comes last, where no causal row looks. A traced packing has none.
    mask = None if is_causal or torch.jit.is_tracing() else packing.is_real[:, None, None]
    return packing.pack(attend_batched(query, key, value, mask, is_causal).transpose(1, 2))


def attend_batched(query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None, is_causal: bool = False) -> Tensor:
    """Compute attention on a padded batch. Query, key, value and result are (clips, heads, length, head_width)."""
    with without_cudnn():
        return functional.scaled_dot_product_attention(query, key, value, mask, is_causal=is_causal)


def without_cudnn() -> AbstractContextManager[object]:
    """Keep attention off cuDNN, which torch prefers on Hopper and later, and which builds a plan for each new shape."""
    return sdpa_kernel([SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH])


def _has_flash_kernel(device: torch.device, dtype: torch.dtype, head_width: int) -> bool:
    return (
        dtype in (torch.float16, torch.bfloat16)
        and head_width % 8 == 0
        and head_width <= 128
        and torch.backends.cuda.is_flash_attention_available()
        and torch.cuda.get_device_capability(device) >= (8, 0)
    )


def rotation_by(angles: Tensor) -> Tensor:
    """Return the cosine and sine of each angle, stacked on a new last axis."""
    return torch.stack([angles.cos(), angles.sin()], dim=-1)


def rotated(x: Tensor, rotation: Tensor) -> Tensor:
    """Apply rotary positions: turn each pair of channels by its angle in `rotation`."""
    pairs = x.float().unflatten(-1, (-1, 2))
    # A complex product is one operation, but the compiler cannot fuse it, and ONNX has none.
    if torch.compiler.is_compiling() or torch.jit.is_tracing():
        (real, imaginary), (cos, sin) = pairs.unbind(-1), rotation.unbind(-1)
        turned = torch.stack([real * cos - imaginary * sin, real * sin + imaginary * cos], dim=-1)
    else:
        turned = torch.view_as_real(torch.view_as_complex(pairs) * torch.view_as_complex(rotation))
    return turned.flatten(-2).to(x.dtype)
