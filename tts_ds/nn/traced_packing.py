"""The packing of a model that is being traced for export, whose lengths are known only when the graph runs."""

from functools import cached_property

import torch
from torch import Tensor

from tts_ds.nn.packing import Packing
from tts_ds.nn.tokens import Tokens


class TracedPacking(Packing):
    """A packing of clips that are all equally long. Its sizes are tensors, so the trace takes none for a constant."""

    def __init__(self, length: Tensor | int, clips: int = 1) -> None:
        self._length = torch.as_tensor(length) if isinstance(length, int) else length
        self.lengths = self._length.reshape(1).expand(clips)
        self.device = torch.device("cpu")
        self.clips = self.clips_bound = clips
        self.is_fixed = True
        self.rows = self._length * clips  # type: ignore[assignment]
        self.longest = self.longest_bound = self._length  # type: ignore[assignment]

    @cached_property
    def clip(self) -> Tensor:
        return torch.div(torch.arange(self.rows), self._length, rounding_mode="trunc")

    @cached_property
    def position(self) -> Tensor:
        return torch.arange(self.rows) - self.clip * self._length

    def pack(self, padded: Tensor) -> Tensor:
        return padded[:, : self.longest].flatten(0, 1)

    def pad(self, packed: Tensor) -> Tensor:
        return packed.reshape(self.clips, -1, *packed.shape[1:])

    def split(self, packed: Tensor) -> tuple[Tensor, ...]:
        return tuple(self.pad(packed)[clip] for clip in range(self.clips))

    def spread(self, per_clip: Tensor) -> Tensor:
        return per_clip if self.clips == 1 else per_clip.index_select(0, self.clip)

    def with_lengths(self, lengths: Tensor) -> Packing:
        return TracedPacking(lengths[0], self.clips)

    def copies(self, count: int) -> Packing:
        return TracedPacking(self._length, self.clips * count)

    def times(self, factor: int) -> Packing:
        return TracedPacking(self._length * factor, self.clips)

    def grouped(self, size: int) -> tuple[Packing, Tensor]:
        groups = torch.div(self._length + size - 1, size, rounding_mode="trunc")
        return TracedPacking(groups, self.clips), self.clip * groups * size + self.position

    def widened(self, before: int, after: int) -> tuple[Packing, Tensor]:
        slots = torch.arange(self.rows) + self.clip * (before + after) + before
        return TracedPacking(self._length + before + after, self.clips), slots


def traced_tokens(ids: Tensor, language: int = 0) -> Tokens:
    """Return one text of (tokens,) ids from the tokenizer, whose number the trace leaves free."""
    return Tokens(ids + 1, TracedPacking(ids.shape[0]), languages=torch.tensor([language]))
