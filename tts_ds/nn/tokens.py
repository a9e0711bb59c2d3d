"""Texts packed end to end."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import torch
from torch import Tensor, nn

from tts_ds.batch import Batch
from tts_ds.nn.packing import Packing, placed

# The tokenizer reserves no id, so its ids move up by one, and 0 stands where there is no text.
BLANK = 0
# Token embeddings start at unit scale, which Adam would take thousands of updates to reach from zero.
_LANGUAGE_GAIN = 8.0


@dataclass(frozen=True)
class Tokens:
    ids: Tensor  # (tokens,) int64, for a table of `vocabulary_size + 1` rows
    packing: Packing
    # 2 where there are blanks between the tokens.
    stride: int = 1
    # (clips,) int64, as `Batch.languages`.
    languages: Tensor | None = None

    @classmethod
    def of_batch(cls, batch: Batch) -> Self:
        packing = Packing(batch.token_lengths, batch.device)
        return cls(packing.pack(batch.tokens) + 1, packing)

    @classmethod
    def of_texts(cls, texts: Sequence[Sequence[int]], device: torch.device, language: int = 0) -> Self:
        ids = torch.tensor(list(itertools.chain.from_iterable(texts)), dtype=torch.int64, device=device)
        packing = Packing(torch.tensor([len(text) for text in texts]), device)
        return cls(ids + 1, packing, languages=torch.full((len(texts),), language, device=device))

    def with_edges(self) -> "Tokens":
        """A blank before and after each text, to take the silence at the ends of its clip."""
        packing, slots = self.packing.widened(1, 1)
        return replace(self, ids=placed(self.ids, slots, packing.rows), packing=packing)

    @staticmethod
    def count_with_blanks(batch: Batch, between: bool) -> int:
        return int((2 * batch.token_lengths + 1 if between else batch.token_lengths + 2).sum())

    def with_blanks(self, between: bool = True) -> "Tokens":
        """A blank at each end, and `between` any two tokens, to take silences and the passage from sound to sound."""
        if not between:
            return self.with_edges()
        packing = Packing(2 * self.packing.lengths + 1, self.packing.device)
        slots = packing.offsets[self.packing.clip] + 2 * self.packing.position + 1
        return replace(self, ids=placed(self.ids, slots, packing.rows), packing=packing, stride=2)

    def filled_to(self, frames: Packing) -> Tensor:
        """(frames,) each text followed by blanks, or cut short, to the length of its clip."""
        own_row = (self.packing.offsets[frames.clip] + frames.position).clamp_max(self.packing.rows)
        is_past_text = frames.position >= self.packing.device_lengths[frames.clip]
        return torch.cat([self.ids, self.ids.new_zeros(1)])[own_row].masked_fill(is_past_text, BLANK)


class LanguageEmbedding(nn.Module):
    """What a language adds to its tokens. None adds nothing, and a new one nothing at first."""

    def __init__(self, languages: int, width: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.zeros(languages, width))

    def forward(self, languages: Tensor, rows: Packing) -> Tensor:
        """(clips,) as `Batch.languages`, to (rows, width)."""
        is_own = languages[:, None] == torch.arange(1, len(self.weight) + 1, device=languages.device)
        return rows.spread(is_own.to(self.weight.dtype) @ self.weight) * _LANGUAGE_GAIN
