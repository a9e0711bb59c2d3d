"""Self-attention within each of the packed clips, with rotary positions."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from tts_ds.nn.packing import Packing

LONGEST_WAVELENGTH = 10_000.0


def position_angles(position: Tensor, count: int) -> Tensor:
    """(rows,) to (rows, count) float32 angles, at geometrically falling frequencies."""
    return position[:, None] * LONGEST_WAVELENGTH ** (-torch.arange(count, device=position.device) / count)


def rotations(packing: Packing, heads: int, head_width: int, rotary_heads: int | None = None) -> Tensor:
    """(rows, heads or 1, head_width / 2) complex64 factors. Heads after the first `rotary_heads` stay unturned."""
    angles = position_angles(packing.position, head_width // 2)[:, None]
    if rotary_heads is not None:
        angles = angles * (torch.arange(heads, device=packing.device) < rotary_heads)[:, None]
    return torch.complex(angles.cos(), angles.sin())


class SelfAttention(nn.Module):
    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.query = nn.Linear(width, width)
        self.key = nn.Linear(width, width)
        self.value = nn.Linear(width, width)
        self.out = nn.Linear(width, width)

    def forward(self, x: Tensor, packing: Packing, rotation: Tensor) -> Tensor:
        """(rows, width) to the same."""
        query, key, value = (layer(x).unflatten(1, (self.heads, -1)) for layer in (self.query, self.key, self.value))
        return self.out(attend(_rotated(query, rotation), _rotated(key, rotation), value, packing).flatten(1))


def attend(query: Tensor, key: Tensor, value: Tensor, packing: Packing) -> Tensor:
    """Three of (rows, heads, head_width) to one."""
    if _has_flash_kernel(query):
        # Imported here because it takes seconds to load.
        from torch.nn.attention.varlen import varlen_attn

        attended = varlen_attn(query, key, value, packing.offsets, packing.offsets, packing.longest, packing.longest)
        assert isinstance(attended, Tensor)
        return attended
    return (attend_padded if query.is_cuda else attend_clip_by_clip)(query, key, value, packing)


def attend_padded(query: Tensor, key: Tensor, value: Tensor, packing: Packing) -> Tensor:
    """One call for all clips, as suits a GPU."""
    query, key, value = (packing.pad(x).transpose(1, 2) for x in (query, key, value))
    attended = functional.scaled_dot_product_attention(query, key, value, packing.is_real[:, None, None])
    return packing.pack(attended.transpose(1, 2))


def attend_clip_by_clip(query: Tensor, key: Tensor, value: Tensor, packing: Packing) -> Tensor:
    """No padding and no mask, as suits a CPU."""
    lengths = packing.lengths.tolist()
    clips = zip(*(x[None].split(lengths, dim=1) for x in (query, key, value)), strict=True)
    attended = [
        functional.scaled_dot_product_attention(q.transpose(1, 2), k.transpose(1, 2), v.transpose(1, 2)).transpose(1, 2)
        for q, k, v in clips
    ]
    return torch.cat(attended, dim=1).squeeze(0)


def _has_flash_kernel(query: Tensor) -> bool:
    head_width = query.shape[-1]
    return (
        query.is_cuda
        and query.dtype in (torch.float16, torch.bfloat16)
        and head_width % 8 == 0
        and head_width <= 128
        and torch.backends.cuda.is_flash_attention_available()
        and torch.cuda.get_device_capability(query.device) >= (8, 0)
    )


def _rotated(x: Tensor, rotation: Tensor) -> Tensor:
    pairs = torch.view_as_complex(x.float().unflatten(-1, (-1, 2)))
    return torch.view_as_real(pairs * rotation).flatten(-2).to(x.dtype)
