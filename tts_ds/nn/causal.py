"""Attention to earlier rows alone: over whole clips in training, and row by row from a cache in synthesis."""

import torch
from torch import Tensor
from torch.nn import functional

from tts_ds.nn.attention import position_angles, rotated
from tts_ds.nn.packing import Packing

_GROWTH_ROWS = 128


class CausalAttending:
    def __init__(self, packing: Packing, head_width: int) -> None:
        self._packing = packing
        self._rotation = _rotation(packing.position, head_width)

    def attend(self, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
        """Three of (rows, heads, head_width) to one."""
        return self._attend_padded(*self._padded(query, key, value))

    def _padded(self, query: Tensor, key: Tensor, value: Tensor) -> list[Tensor]:
        """(clips, heads, longest, head_width) each."""
        turned = rotated(query, self._rotation), rotated(key, self._rotation), value
        return [self._packing.pad(x).transpose(1, 2) for x in turned]

    def _attend_padded(self, *inputs: Tensor) -> Tensor:
        # The padding comes last, where no real row looks. So there is no mask to keep FlashAttention out.
        query, key, value = inputs
        attended = functional.scaled_dot_product_attention(query, key, value, is_causal=True)
        return self._packing.pack(attended.transpose(1, 2))


class KeyValueCache(CausalAttending):
    """For one layer. The first call takes the packed beginnings, and each later one the next row of every clip."""

    def __init__(self, packing: Packing, head_width: int) -> None:
        super().__init__(packing, head_width)
        self._keys_and_values: list[Tensor] = []
        self._added = 0

    def attend(self, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
        if not self._keys_and_values:
            query, *self._keys_and_values = self._padded(query, key, value)
            return self._attend_padded(query, *self._keys_and_values)
        position = self._packing.device_lengths + self._added
        self._added += 1
        length = self._packing.longest + self._added
        if length > self._keys_and_values[0].shape[2]:
            self._keys_and_values = [functional.pad(kept, (0, 0, 0, _GROWTH_ROWS)) for kept in self._keys_and_values]
        rotation, clips = _rotation(position, query.shape[2]), torch.arange(len(query), device=query.device)
        keys, values = (kept[:, :, :length] for kept in self._keys_and_values)
        keys[clips, :, position], values[clips, :, position] = rotated(key, rotation), value
        is_seen = torch.arange(length, device=query.device) <= position[:, None, None, None]
        return functional.scaled_dot_product_attention(rotated(query, rotation)[:, :, None], keys, values, is_seen)[
            :, :, 0
        ]


def _rotation(position: Tensor, head_width: int) -> Tensor:
    angles = position_angles(position, head_width // 2)[:, None]
    return torch.stack([angles.cos(), angles.sin()], dim=-1)
