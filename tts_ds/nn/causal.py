"""Causal attention for synthesis, which computes one row at a time from a cache."""

import torch
from torch import Tensor
from torch.nn import functional

from tts_ds.nn.attention import AttentionContext, attend_batched, position_angles, rotated, rotation_by

_GROWTH_ROWS = 128


class KeyValueCache:
    """The keys and values that one attention layer has seen so far, in synthesis.

    The first call of `attend` takes the packed beginnings, and each later one the next row of every clip.
    """

    def __init__(self, beginnings: AttentionContext) -> None:
        self._beginnings = beginnings
        self._keys_and_values: list[Tensor] = []
        self._added = 0

    def attend(self, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
        packing = self._beginnings.packing
        if not self._keys_and_values:
            kept = rotated(key, self._beginnings.rotation), value
            self._keys_and_values = [packing.pad(x).transpose(1, 2) for x in kept]
            return self._beginnings.attend(query, key, value)
        position = packing.device_lengths + self._added
        self._added += 1
        length = packing.longest + self._added
        if length > self._keys_and_values[0].shape[2]:
            self._keys_and_values = [functional.pad(kept, (0, 0, 0, _GROWTH_ROWS)) for kept in self._keys_and_values]
        rotation = rotation_by(position_angles(position, query.shape[2] // 2)[:, None])
        clips = torch.arange(len(query), device=query.device)
        keys, values = (kept[:, :, :length] for kept in self._keys_and_values)
        keys[clips, :, position], values[clips, :, position] = rotated(key, rotation), value
        is_seen = torch.arange(length, device=query.device) <= position[:, None, None, None]
        return attend_batched(rotated(query, rotation)[:, :, None], keys, values, is_seen)[:, :, 0]
