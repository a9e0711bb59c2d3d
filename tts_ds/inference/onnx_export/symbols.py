"""The ids that Piper and sherpa-onnx give an exported graph, and how the graph turns them into the model's own."""

import string
import unicodedata

import torch
from torch import Tensor, nn

from tts_ds.errors import UserError
from tts_ds.text.tokenizer import Tokenizer

# The runtimes put these between, before and after the symbols. The model's tokens follow them.
MARKS = ("_", "^", "$")


class Symbols(nn.Module):
    """The map from a runtime's symbols to ids, and the layer that turns such ids into a model's tokens.

    The runtimes split accented letters into a letter and its marks, so the layer joins those again.
    """

    def __init__(self, tokenizer: Tokenizer) -> None:
        """Make the map for a tokenizer that `Tokenizer.for_speaking` returned."""
        super().__init__()
        known = {
            symbol: token + len(MARKS)
            for token, symbol in enumerate(tokenizer.symbols)
            if token not in tokenizer.unseen
            and token != tokenizer.unknown_id
            and symbol not in tokenizer.front_end.tags
        }
        if not tokenizer.is_sentencepiece or any(len(symbol) > 1 for symbol in known):
            raise UserError(
                "Its tokens span several symbols, and the runtimes give one at a time. Train with text.kind=char."
            )
        # A capital or a mark that the model never saw is said as the nearest one that it did.
        others = string.punctuation + "—–…“”«»" + ("" if tokenizer.voice else "".join(known).swapcase())
        stand_ins = {symbol: known.get(tokenizer.with_stand_ins(symbol)) for symbol in others}
        self.ids = {symbol: number for symbol, number in stand_ins.items() if number} | known
        self.ids |= {mark: number for number, mark in enumerate(MARKS)}
        self._first_spare = tokenizer.size + len(MARKS)
        self._start = torch.tensor(tokenizer.encode_spelled("a")[:-1], dtype=torch.int64)

        # Each join is a symbol's id, the id of the mark after it, and the id of the two together.
        self._joins: list[tuple[int, int, int]] = []
        for symbol in sorted(self.ids, key=lambda symbol: len(unicodedata.normalize("NFD", symbol))):
            whole, *marks = list(unicodedata.normalize("NFD", symbol))
            for mark in marks:
                joined = unicodedata.normalize("NFC", whole + mark)
                self._joins.append((self._id(whole), self._id(mark), self._id(joined)))
                whole = joined
        self._passes = max(len(unicodedata.normalize("NFD", symbol)) for symbol in self.ids) - 1
        self.count = max(self._first_spare, max(self.ids.values()) + 1)

    def forward(self, ids: Tensor) -> Tensor:
        """Turn (symbols,) ids of a runtime into the (tokens,) that the model's own tokenizer would give."""
        ids = ids[ids >= len(MARKS)]
        for _ in range(self._passes):
            first, second, joined = torch.tensor(sorted(set(self._joins))).unbind(1)
            following = torch.cat([ids[1:], ids[:1] * 0])
            replacement = (((ids[:, None] == first) & (following[:, None] == second)).long() * joined).sum(1)
            is_mark = torch.cat([replacement[:1] * 0, replacement[:-1]]) > 0
            ids = torch.where(replacement > 0, replacement, ids)[~is_mark]
        return torch.cat([self._start, ids[ids < self._first_spare] - len(MARKS)])

    def _id(self, symbol: str) -> int:
        """Return a symbol's id. A part of a letter that is no token by itself gets a spare one."""
        return self.ids.setdefault(symbol, max(self._first_spare, max(self.ids.values()) + 1))
