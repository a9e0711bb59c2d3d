"""Turning text into token ids, by a model that a run stores: SentencePiece's, a backbone's, or F5-TTS's list."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any, Protocol

from tts_ds.config.schema import TextConfig
from tts_ds.errors import UserError
from tts_ds.text import tags
from tts_ds.text.f5_vocab import F5Vocabulary
from tts_ds.text.front_end import FrontEnd
from tts_ds.text.hub_tokenizer import HubTokenizer
from tts_ds.text.normalize import normalize
from tts_ds.text.sentencepiece_model import SentencePieceModel, train_pieces
from tts_ds.text.spoken import Purpose
from tts_ds.text.unseen import with_stand_ins
from tts_ds.utils.files import user_path

_LARGEST_MODEL_BYTES = 64 << 20
_LETTERS = FrontEnd()


class TokenizerModel(Protocol):
    """A way to cut text into tokens, which is stored as bytes and read back by one of `_MODELS`."""

    unknown_id: int

    @property
    def symbols(self) -> list[str]:
        """The text that each token id stands for."""

    def encode(self, text: str) -> list[int]:
        """Return the token ids of the text."""

    def decode(self, ids: Iterable[int]) -> str:
        """Return the text that the token ids stand for."""

    def pieces(self, text: str) -> list[str]:
        """Return the text cut into its tokens."""

    def separator(self, text: str) -> list[int]:
        """Return the ids that go between this text and one that follows it."""

    def lacks(self, text: str) -> list[str]:
        """Return the symbols of the text that would become the unknown token."""

    def extended(self, characters: Iterable[str]) -> bytes:
        """Return the model as bytes to store, with new ids after the old ones for characters that it lacks."""

    def with_tags(self, tags: Sequence[str]) -> bytes:
        """Return the model as bytes to store, with a new id for each tag. A tag is never cut into pieces."""


# The readers of stored models. Each returns None for bytes of another kind.
_MODELS: tuple[Callable[[bytes], TokenizerModel | None], ...] = (
    HubTokenizer.parse,
    F5Vocabulary.parse,
    SentencePieceModel,
)


def _parsed(model: bytes) -> TokenizerModel:
    return next(filter(None, (parse(model) for parse in _MODELS)))


class Tokenizer:
    """Turns text into token ids: first through a front end, and then a `TokenizerModel`. No id means padding."""

    def __init__(self, model: bytes, front_end: FrontEnd = _LETTERS, unseen: Iterable[int] = ()) -> None:
        """Read a stored tokenizer model.

        `unseen` are the ids that the TTS model has never trained on. A tag that `model` lacks gets a new such id.
        """
        self.model = model
        self.front_end = front_end
        self.voice = front_end.voice
        self.unseen = frozenset(unseen)
        self._model = _parsed(model)
        if new_tags := [tag for tag in front_end.tags if tag not in self._model.symbols]:
            known = len(self._model.symbols)
            self.model = self._model.with_tags(new_tags)
            self._model = _parsed(self.model)
            self.unseen |= set(range(known, len(self._model.symbols)))
        self.is_from_f5 = isinstance(self._model, F5Vocabulary)
        self.is_sentencepiece = isinstance(self._model, SentencePieceModel)
        # The text that each token id stands for.
        self.symbols: list[str] = self._model.symbols
        self.size: int = len(self.symbols)
        self.unknown_id = self._model.unknown_id

    def __reduce__(self) -> tuple[object, ...]:
        return type(self), (self.model, self.front_end, self.unseen)

    @classmethod
    def train(cls, config: TextConfig, symbols: Mapping[str, int], texts: Sequence[str]) -> "Tokenizer":
        """Train a tokenizer with a piece for each of the corpus's `symbols`, and longer pieces from `texts`."""
        declared = tags.declared(config.tags)
        sample = [] if config.kind == "char" else [normalize(tags.without(text, declared)) for text in texts]
        return cls(train_pieces(config, symbols, sample), FrontEnd(config.phonemes, tags=declared))

    @classmethod
    def placeholder(cls) -> "Tokenizer":
        """Return a tokenizer of one letter, for a model that reads no text. Every run and bundle stores one."""
        return cls.train(TextConfig(), {"a": 1}, [])

    def extended(self, symbols: Iterable[str]) -> "Tokenizer":
        """Return a copy with new ids, after the old ones, for the symbols that this tokenizer lacks."""
        larger = Tokenizer(self._model.extended(symbols))
        return Tokenizer(larger.model, self.front_end, [*self.unseen, *range(self.size, larger.size)])

    def untrained(self) -> "Tokenizer":
        """Return a copy in which every token counts as never trained on."""
        return Tokenizer(self.model, self.front_end, range(self.size))

    @classmethod
    def of(cls, checkpoint: Any) -> "Tokenizer":
        """Return the tokenizer of a checkpoint or a bundle, with the front end that its model was trained with."""
        front_end = FrontEnd.stored(checkpoint.recipe.text, checkpoint.state)
        return cls(checkpoint.tokenizer, front_end, checkpoint.state["unseen_tokens"])

    def for_speaking(self) -> "Tokenizer":
        """Return a copy for synthesis, which replaces unseen capitals and marks by the nearest known symbol."""
        return _Speaking(self.model, replace(self.front_end, purpose=Purpose.SPEAKING), self.unseen)

    @classmethod
    def load(cls, path: Path | str) -> "Tokenizer":
        """Read a user's SentencePiece file, or raise UserError."""
        fix = "Give a SentencePiece .model file, or leave text.tokenizer unset to have one trained."
        try:
            with user_path(path).open("rb") as file:
                return cls(file.read(_LARGEST_MODEL_BYTES))
        except OSError as error:
            raise UserError(f"The tokenizer {path} cannot be read ({error.strerror}). {fix}") from error
        except (RuntimeError, ValueError) as error:
            raise UserError(f"{path} is not a SentencePiece model. {fix}") from error

    def spelled(self, text: str, language: str = "") -> str:
        """Return the text as the text front end writes it: the letters or phonemes that `encode` cuts into tokens."""
        return self.front_end.spelled(text, language)

    def pieces(self, text: str, language: str = "") -> list[str]:
        """Return the symbols that each id from `encode` stands for."""
        pieces = self._model.pieces(self.spelled(text, language))
        return pieces or ([""] if text else [])

    def encode(self, text: str, language: str = "") -> tuple[int, ...]:
        """Return the token ids of a text. Only an empty text gives none."""
        ids = tuple(self._model.encode(self.spelled(text, language)))
        return ids or ((self.unknown_id,) if text else ())

    def encode_spelled(self, spelled: str) -> tuple[int, ...]:
        """Return the token ids of symbols that have been through the front end."""
        return tuple(self._model.encode(spelled))

    def pieces_of_spelled(self, spelled: str) -> list[str]:
        """Return the symbols that each id from `encode_spelled` stands for."""
        return self._model.pieces(spelled)

    def separator(self, spelled: str) -> tuple[int, ...]:
        """Return the ids between these symbols and a text that follows them."""
        return tuple(self._model.separator(spelled))

    def encode_prompt(self, text: str, language: str = "") -> tuple[int, ...]:
        """Return the token ids of a prompt's text, ready for another text's ids to follow."""
        return (*self.encode(text, language), *self.separator(self.spelled(text, language)))

    def decode(self, ids: Iterable[int]) -> str:
        """Return the symbols that the token ids stand for."""
        return self._model.decode(int(token) for token in ids)

    def missing(self, symbols: Mapping[str, int]) -> dict[str, int]:
        """Return the symbols that the model never trained on, with their counts, commonest first."""
        # A byte-level tokenizer spells a rare symbol with several tokens.
        unseen = {
            symbol
            for symbol in symbols.keys() - self._seen
            if not symbol.isspace() and self.unseen & {*self._model.encode(symbol)[-1:]}
        }
        return self._counted([symbol for symbol in symbols if symbol in unseen or self._model.lacks(symbol)], symbols)

    def missing_in(self, spelled: str) -> dict[str, int]:
        """Return the symbols of a normalised or phonemised text that the model never trained on, with their counts.

        A character may be known within its word and not alone, since its pinyin depends on its neighbours.
        """
        is_known = not self._model.lacks(spelled) and self.unseen.isdisjoint(self._model.encode(spelled))
        return {} if is_known else self.missing(Counter(spelled))

    def knows(self, symbol: str) -> bool:
        """Return whether the model has trained on this symbol."""
        return not self.missing({symbol: 1})

    def with_stand_ins(self, spelled: str) -> str:
        """Return the symbols with the nearest known one for each capital or mark that the model never saw."""
        return with_stand_ins(spelled, self.missing_in(spelled), self.knows, bool(self.voice))

    def unknown(self, symbols: Mapping[str, int]) -> dict[str, int]:
        """Return the symbols that would become the unknown token, with their counts, commonest first."""
        return self._counted([symbol for symbol in symbols if self._model.lacks(symbol)], symbols)

    @cached_property
    def _seen(self) -> set[str]:
        return set("".join(piece for index, piece in enumerate(self.symbols) if index not in self.unseen))

    @staticmethod
    def _counted(lost: list[str], symbols: Mapping[str, int]) -> dict[str, int]:
        return {symbol: symbols[symbol] for symbol in sorted(lost, key=lambda symbol: (-symbols[symbol], symbol))}


class _Speaking(Tokenizer):
    """A tokenizer for synthesis, which replaces the capitals and marks that its model never saw."""

    def spelled(self, text: str, language: str = "") -> str:
        return self.with_stand_ins(super().spelled(text, language))
