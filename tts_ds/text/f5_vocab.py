"""The tokenizer of a model that came from F5-TTS: a list of symbols, and that package's way of cutting a text.

It is stored in SentencePiece's file format: a piece for each symbol, and the normaliser's name "f5-tts-list/VERSION".
"""

import re
from collections.abc import Iterable, Sequence
from typing import Self

from tts_ds.errors import UserError, check_version
from tts_ds.utils.imports import import_extra

FORMAT_VERSION = 1
_NEEDED_BY = "The tokenizer of a model from F5-TTS"
_NAME = "f5-tts-list/"
# That name is the last thing in the file.
_ENDING = re.compile(_NAME.encode() + rb"(\d+)\Z")
_PLAINER = str.maketrans(";“”‘’", ",\"\"''")
# A word may follow these directly.
_OPENERS = " :'\""


class F5Vocabulary:
    """F5-TTS's list of symbols, as a `TokenizerModel`. An unlisted symbol becomes id 0, which is the space."""

    unknown_id = 0

    def __init__(self, symbols: Sequence[str]) -> None:
        self.symbols = list(symbols)
        # Of a symbol that is listed twice, the later index counts.
        self._ids = {symbol: index for index, symbol in enumerate(symbols)}

    @classmethod
    def parse(cls, model: bytes) -> Self | None:
        """Return the vocabulary in these stored bytes, or None if they hold another kind of tokenizer."""
        if not _ENDING.search(model[-64:]):
            return None
        from google.protobuf.message import DecodeError
        from sentencepiece.sentencepiece_model_pb2 import ModelProto  # type: ignore[attr-defined]

        try:
            stored = ModelProto.FromString(model)
        except DecodeError as error:
            raise ValueError("its list of symbols cannot be read") from error
        check_version("The tokenizer", int(stored.normalizer_spec.name.removeprefix(_NAME)), FORMAT_VERSION)
        return cls([piece.piece for piece in stored.pieces])

    def stored(self) -> bytes:
        """Return the vocabulary as bytes to store."""
        from sentencepiece.sentencepiece_model_pb2 import ModelProto  # type: ignore[attr-defined]

        pieces = [{"piece": symbol} for symbol in self.symbols]
        return ModelProto(pieces=pieces, normalizer_spec={"name": f"{_NAME}{FORMAT_VERSION}"}).SerializeToString()

    def encode(self, text: str) -> list[int]:
        return [self._ids.get(symbol, self.unknown_id) for symbol in cut(text)]

    def pieces(self, text: str) -> list[str]:
        return [self.symbols[index] for index in self.encode(text)]

    def decode(self, ids: Iterable[int]) -> str:
        return "".join(self.symbols[index] for index in ids)

    def separator(self, text: str) -> list[int]:
        return self.encode(" ") if text[-1:] < "\u3000" else []

    def lacks(self, text: str) -> list[str]:
        return [symbol for symbol in cut(text) if symbol not in self._ids and not symbol.isspace()]

    def extended(self, characters: Iterable[str]) -> bytes:
        new = sorted({symbol for character in characters for symbol in self.lacks(character)})
        return F5Vocabulary([*self.symbols, *new]).stored()

    def with_tags(self, tags: Sequence[str]) -> bytes:
        raise UserError("A model from F5-TTS reads a text letter by letter, and can have no tags. Unset text.tags.")


def cut(text: str) -> list[str]:
    """Cut a text as F5-TTS does: into characters, with a pinyin syllable for each Chinese one.

    A space is put before each syllable and each ASCII word.
    """
    rjieba = import_extra("rjieba", "f5", _NEEDED_BY)
    symbols: list[str] = []
    # A lone surrogate cannot be passed on as it is.
    for word in rjieba.cut(text.translate(_PLAINER).encode(errors="replace").decode()):
        if word.isascii():
            is_parted = len(word) == 1 or not symbols or symbols[-1] in _OPENERS
            symbols += word if is_parted else f" {word}"
        elif not any(map(_is_chinese, word)):
            symbols += word
        elif all(map(_is_chinese, word)):
            # Read together, because a syllable's sound and tone depend on its neighbours.
            symbols += [symbol for syllable in _pinyin(word) for symbol in (" ", syllable)]
        else:
            for character in word:
                symbols += [" ", *_pinyin(character)] if _is_chinese(character) else [character]
    return symbols


def _is_chinese(character: str) -> bool:
    return "\u3100" <= character <= "\u9fff"


def _pinyin(word: str) -> list[str]:
    pypinyin = import_extra("pypinyin", "f5", _NEEDED_BY)
    return pypinyin.lazy_pinyin(word, style=pypinyin.Style.TONE3, tone_sandhi=True)
