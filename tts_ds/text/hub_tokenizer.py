"""The tokenizer of a pretrained language model.

It is stored as a line "tts-ds-tokenizers/VERSION", and then the JSON of the tokenizers library.
"""

import re
from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import Self

from tts_ds.errors import check_version
from tts_ds.utils.imports import import_extra
from tts_ds.utils.pretrained import Pretrained

FORMAT_VERSION = 1
_NAME = b"tts-ds-tokenizers/"
_HEADER = re.compile(_NAME + rb"(\d{1,9})\n")


class HubTokenizer:
    """A pretrained language model's tokenizer, as a `TokenizerModel`.

    Every text gets a space before it, so that a prompt's text and the next are cut as one text would be.
    """

    def __init__(self, described: str) -> None:
        self.described = described
        tokenizers = import_extra("tokenizers", "lm", "A pretrained tokenizer")
        try:
            self._model = tokenizers.Tokenizer.from_str(described)
        except Exception as error:  # the library raises the base class
            raise ValueError("its tokenizer cannot be read") from error
        self._model.no_padding()
        self._model.no_truncation()
        # A transcript that spells out a special token is still text.
        self._model.encode_special_tokens = True
        unknown = getattr(self._model.model, "unk_token", None)
        self._unknown = self._model.token_to_id(unknown) if unknown else None
        self.unknown_id: int = self._unknown or 0

    @classmethod
    def parse(cls, model: bytes) -> Self | None:
        """Return the tokenizer in these stored bytes, or None if they hold another kind."""
        if not (header := _HEADER.match(model)):
            return None
        check_version("The tokenizer", int(header[1]), FORMAT_VERSION)
        return cls(model[header.end() :].decode())

    @classmethod
    def of(cls, pretrained: Pretrained) -> Self:
        """Return the tokenizer of a pretrained model, or raise UserError if the model has none."""
        loaded = getattr(pretrained.part("AutoTokenizer"), "backend_tokenizer", None)
        # Without its files, transformers makes one of special tokens alone.
        if not loaded or loaded.get_vocab_size() <= len(loaded.get_added_tokens_decoder()) + 1:
            raise pretrained.refusal("has no tokenizer.json. Add one, or set model.keeps_tokenizer=false")
        return cls(loaded.to_str())

    def stored(self) -> bytes:
        """Return the tokenizer as bytes to store."""
        return b"%s%d\n%s" % (_NAME, FORMAT_VERSION, self.described.encode())

    @cached_property
    def symbols(self) -> list[str]:
        """The text that each token id stands for. A token that is only part of a character gives U+FFFD."""
        return self._model.decode_batch([[token] for token in range(max(self._model.get_vocab().values()) + 1)])

    def encode(self, text: str) -> list[int]:
        spaced = " " + text.encode(errors="replace").decode()
        return self._model.encode(spaced, add_special_tokens=False).ids if text else []

    def pieces(self, text: str) -> list[str]:
        return [self.symbols[token] for token in self.encode(text)]

    def decode(self, ids: Iterable[int]) -> str:
        return self._model.decode(list(ids)).removeprefix(" ")

    def separator(self, text: str) -> list[int]:
        return []

    def lacks(self, text: str) -> list[str]:
        return [symbol for symbol in text if not symbol.isspace() and self._is_lost(symbol)]

    def extended(self, characters: Iterable[str]) -> bytes:
        if not (new := sorted(set(self.lacks("".join(characters))))):
            return self.stored()
        return self.with_tags(new)

    def with_tags(self, tags: Sequence[str]) -> bytes:
        larger = type(self)(self.described)._model
        larger.add_tokens(list(tags))
        return type(self)(larger.to_str()).stored()

    def _is_lost(self, symbol: str) -> bool:
        """Return whether the symbol becomes the unknown token, or is dropped by a tokenizer that has no such token."""
        ids = self.encode(symbol)
        return self._unknown in ids or not self._model.decode(ids).strip()
