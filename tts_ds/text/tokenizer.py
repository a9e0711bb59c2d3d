"""Text to token ids, through a model that the run owns: SentencePiece's, a pretrained backbone's, or F5-TTS's list."""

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
    """Cuts a text into tokens. It is stored as bytes, from which `_MODELS` makes it again."""

    unknown_id: int

    @property
    def symbols(self) -> list[str]:
        """What each id stands for."""

    def encode(self, text: str) -> list[int]: ...

    def decode(self, ids: Iterable[int]) -> str: ...

    def pieces(self, text: str) -> list[str]: ...

    def separator(self, text: str) -> list[int]:
        """The ids between this text and one that follows it."""

    def lacks(self, text: str) -> list[str]:
        """The symbols that would become the unknown token."""

    def extended(self, characters: Iterable[str]) -> bytes:
        """Stored, with new ids after the old ones for the characters that it lacks."""

    def with_tags(self, tags: Sequence[str]) -> bytes:
        """Return it as stored, with a new id after the old ones for each of these, which is never cut."""


# Each gives None for bytes of another kind.
_MODELS: tuple[Callable[[bytes], TokenizerModel | None], ...] = (
    HubTokenizer.parse,
    F5Vocabulary.parse,
    SentencePieceModel,
)


def _parsed(model: bytes) -> TokenizerModel:
    return next(filter(None, (parse(model) for parse in _MODELS)))


class Tokenizer:
    """A front end and a `TokenizerModel`. No id is kept for padding."""

    def __init__(self, model: bytes, front_end: FrontEnd = _LETTERS, unseen: Iterable[int] = ()) -> None:
        """`unseen` are the ids that a trained model has never met. A tag that `model` lacks gets a new such id."""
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
        # What each id stands for.
        self.symbols: list[str] = self._model.symbols
        self.size: int = len(self.symbols)
        self.unknown_id = self._model.unknown_id

    def __reduce__(self) -> tuple[object, ...]:
        return type(self), (self.model, self.front_end, self.unseen)

    @classmethod
    def train(cls, config: TextConfig, symbols: Mapping[str, int], texts: Sequence[str]) -> "Tokenizer":
        """A tokenizer with a piece for each of the corpus's `symbols`. Longer pieces are learned from `texts`."""
        declared = tags.declared(config.tags)
        sample = [] if config.kind == "char" else [normalize(tags.without(text, declared)) for text in texts]
        return cls(train_pieces(config, symbols, sample), FrontEnd(config.phonemes, tags=declared))

    def extended(self, symbols: Iterable[str]) -> "Tokenizer":
        """With new ids, after the old ones, for the `symbols` that it lacks."""
        larger = Tokenizer(self._model.extended(symbols))
        return Tokenizer(larger.model, self.front_end, [*self.unseen, *range(self.size, larger.size)])

    def untrained(self) -> "Tokenizer":
        return Tokenizer(self.model, self.front_end, range(self.size))

    @classmethod
    def of(cls, checkpoint: Any) -> "Tokenizer":
        """Of a checkpoint or a bundle, with the front end that its model was trained with."""
        front_end = FrontEnd.stored(checkpoint.recipe.text, checkpoint.state)
        return cls(checkpoint.tokenizer, front_end, checkpoint.state["unseen_tokens"])

    def for_speaking(self) -> "Tokenizer":
        """One that gives the model its nearest symbol for a capital or a mark that it never saw."""
        return _Speaking(self.model, replace(self.front_end, purpose=Purpose.SPEAKING), self.unseen)

    @classmethod
    def load(cls, path: Path | str) -> "Tokenizer":
        fix = "Give a SentencePiece .model file, or leave text.tokenizer unset to have one trained."
        try:
            with user_path(path).open("rb") as file:
                return cls(file.read(_LARGEST_MODEL_BYTES))
        except OSError as error:
            raise UserError(f"The tokenizer {path} cannot be read ({error.strerror}). {fix}") from error
        except (RuntimeError, ValueError) as error:
            raise UserError(f"{path} is not a SentencePiece model. {fix}") from error

    def spelled(self, text: str, language: str = "") -> str:
        """The symbols that `encode` cuts into pieces."""
        return self.front_end.spelled(text, language)

    def pieces(self, text: str, language: str = "") -> list[str]:
        """What each id from `encode` stands for."""
        return self._model.pieces(self.spelled(text, language)) or [""] * bool(text)

    def encode(self, text: str, language: str = "") -> tuple[int, ...]:
        ids = tuple(self._model.encode(self.spelled(text, language)))
        return ids or ((self.unknown_id,) if text else ())

    def encode_spelled(self, spelled: str) -> tuple[int, ...]:
        """Return the ids of symbols that have been through the front end."""
        return tuple(self._model.encode(spelled))

    def pieces_of_spelled(self, spelled: str) -> list[str]:
        """Return what each id from `encode_spelled` stands for."""
        return self._model.pieces(spelled)

    def separator(self, spelled: str) -> tuple[int, ...]:
        """Return the ids between these symbols and a text that follows them."""
        return tuple(self._model.separator(spelled))

    def encode_prompt(self, text: str, language: str = "") -> tuple[int, ...]:
        """Ids that another text's can follow."""
        return (*self.encode(text, language), *self.separator(self.spelled(text, language)))

    def decode(self, ids: Iterable[int]) -> str:
        return self._model.decode(int(token) for token in ids)

    def missing(self, symbols: Mapping[str, int]) -> dict[str, int]:
        """The `symbols` that the model never saw, with their counts, commonest first."""
        # A byte-level tokenizer spells a rare symbol with several tokens.
        unseen = {
            each
            for each in symbols.keys() - self._seen
            if not each.isspace() and self.unseen & {*self._model.encode(each)[-1:]}
        }
        return self._counted([symbol for symbol in symbols if symbol in unseen or self._model.lacks(symbol)], symbols)

    def missing_in(self, spelled: str) -> dict[str, int]:
        """As `missing`. A character may be known in its word and not alone, as pinyin follows its neighbours."""
        is_known = not self._model.lacks(spelled) and self.unseen.isdisjoint(self._model.encode(spelled))
        return {} if is_known else self.missing(Counter(spelled))

    def knows(self, symbol: str) -> bool:
        """Return whether the model has trained on this symbol."""
        return not self.missing({symbol: 1})

    def with_stand_ins(self, spelled: str) -> str:
        """Return the symbols with the nearest known one for each capital or mark that the model never saw."""
        return with_stand_ins(spelled, self.missing_in(spelled), self.knows, bool(self.voice))

    def unknown(self, symbols: Mapping[str, int]) -> dict[str, int]:
        """Those of them that would become the unknown token."""
        return self._counted([symbol for symbol in symbols if self._model.lacks(symbol)], symbols)

    @cached_property
    def _seen(self) -> set[str]:
        return set("".join(piece for place, piece in enumerate(self.symbols) if place not in self.unseen))

    @staticmethod
    def _counted(lost: list[str], symbols: Mapping[str, int]) -> dict[str, int]:
        return {symbol: symbols[symbol] for symbol in sorted(lost, key=lambda symbol: (-symbols[symbol], symbol))}


class _Speaking(Tokenizer):
    def spelled(self, text: str, language: str = "") -> str:
        return self.with_stand_ins(super().spelled(text, language))
