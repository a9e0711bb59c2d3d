"""Tokenized texts packed end to end, and the embedding of their languages."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence

from tts_ds.batch import Batch
from tts_ds.nn.packing import Packing, placed

# The tokenizer reserves no id, so its ids move up by one, and 0 stands where there is no text.
BLANK = 0
# Token embeddings start at unit scale, which Adam would take thousands of updates to reach from zero.
_LANGUAGE_GAIN = 8.0


@dataclass(frozen=True)
class Tokens:
    """The token ids of several texts, packed end to end.

    Id 0 is kept for a blank token, so the others move up by one.
    """

    ids: Tensor  # (tokens,) int64, for a table of `vocabulary_size + 1` rows
    packing: Packing
    # 2 where there are blanks between the tokens.
    stride: int = 1
    # (clips,) int64, as `Batch.languages`. Or (clips, longest), where each token has its own.
    languages: Tensor | None = None

    @classmethod
    def of_batch(cls, batch: Batch) -> Self:
        """Pack the tokens of a training batch."""
        packing = Packing(batch.token_lengths, batch.device)
        return cls(packing.pack(batch.tokens) + 1, packing)

    @classmethod
    def of_texts(cls, texts: Sequence[Sequence[int]], device: torch.device, language: int = 0) -> Self:
        """Pack tokenized texts that are all in one language."""
        ids = torch.tensor(list(itertools.chain.from_iterable(texts)), dtype=torch.int64, device=device)
        packing = Packing(torch.tensor([len(text) for text in texts]), device)
        return cls(ids + 1, packing, languages=torch.full((len(texts),), language, device=device))

    def in_languages(self, languages: Sequence[Sequence[int]]) -> "Tokens":
        """Return these tokens with a language for every token. `languages` has a list for each text."""
        table = pad_sequence([torch.tensor(text, dtype=torch.int64) for text in languages], batch_first=True)
        return replace(self, languages=table.to(self.ids.device))

    def with_edges(self) -> "Tokens":
        """Return the tokens with a blank token before and after each text, to take the silence at its clip's ends."""
        packing, slots = self.packing.widened(1, 1)
        return self._among_blanks(slots, packing, stride=1)

    @staticmethod
    def count_with_blanks(batch: Batch, between: bool) -> int:
        """Count the tokens that a batch will have once `with_blanks` has inserted its blank tokens."""
        return int((2 * batch.token_lengths + 1 if between else batch.token_lengths + 2).sum())

    def with_blanks(self, between: bool = True) -> "Tokens":
        """Return the tokens with a blank at each end of a text, and one between any two tokens if `between` is set.

        The blanks take silences, and the passage from one sound to the next.
        """
        if not between:
            return self.with_edges()
        packing = self.packing.with_lengths(2 * self.packing.lengths + 1)
        slots = packing.offsets[self.packing.clip] + 2 * self.packing.position + 1
        return self._among_blanks(slots, packing, stride=2)

    def _among_blanks(self, slots: Tensor, packing: Packing, stride: int) -> "Tokens":
        """Return the tokens spread to these rows, with blank tokens between that take a neighbour's language."""
        languages = self.languages
        if languages is not None and languages.ndim == 2:
            source = (torch.arange(packing.longest, device=languages.device) - 1).clamp_min(0) // stride
            languages = languages.gather(1, source.minimum(self.packing.device_lengths[:, None] - 1))
        return Tokens(placed(self.ids, slots, packing.rows), packing, self.stride * stride, languages)

    def filled_to(self, frames: Packing) -> Tensor:
        """Return (frames,) ids: each text padded with the blank token, or cut short, to the length of its clip."""
        token_row = (self.packing.offsets[frames.clip] + frames.position).clamp_max(self.packing.rows)
        is_past_text = frames.position >= self.packing.device_lengths[frames.clip]
        return torch.cat([self.ids, self.ids.new_zeros(1)])[token_row].masked_fill(is_past_text, BLANK)


class LanguageEmbedding(nn.Module):
    """A vector for each language, to add to its tokens. The vectors start at zero, and language 0 adds nothing."""

    def __init__(self, languages: int, width: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.zeros(languages, width))

    def forward(self, languages: Tensor, rows: Packing) -> Tensor:
        """Return the (rows, width) vectors of the rows' languages, which are given as in `Tokens.languages`."""
        is_chosen = languages[..., None] == torch.arange(1, len(self.weight) + 1, device=languages.device)
        added = is_chosen.to(self.weight.dtype) @ self.weight
        if languages.ndim == 1:
            return rows.spread(added) * _LANGUAGE_GAIN
        # Rows past a text's end are filler, which the caller gives no language.
        return added[rows.clip, rows.position.clamp_max(languages.shape[1] - 1)] * _LANGUAGE_GAIN
