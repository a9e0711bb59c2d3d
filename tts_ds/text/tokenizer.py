"""Text to token ids, through a SentencePiece model that the run owns."""

import io
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import sentencepiece

from tts_ds.console import warn
from tts_ds.errors import UserError
from tts_ds.recipe import TextConfig
from tts_ds.storage import user_path
from tts_ds.text import espeak
from tts_ds.text.normalize import normalize
from tts_ds.text.phonemes import phonemize, voice_for

if TYPE_CHECKING:  # it would load torch
    from tts_ds.checkpoint import Checkpoint

# SentencePiece drops these or gives them a meaning of its own, so it is shown Unicode noncharacters instead.
_STAND_INS = {symbol: chr(0xFDD0 + number) for number, symbol in enumerate("\0\t\n\r\u2581\u2585")}
_LARGEST_MODEL_BYTES = 64 << 20


class Tokenizer:
    """No id is kept for padding. Every text starts with a word boundary, so two encodings can simply be joined."""

    def __init__(self, model: bytes, voice: str | None = None) -> None:
        """With an espeak-ng `voice`, texts become phonemes first."""
        self.model = model
        self.voice = voice
        self._processor = sentencepiece.SentencePieceProcessor()
        self._processor.LoadFromSerializedProto(model)
        self.size: int = self._processor.get_piece_size()
        self.unknown_id: int = self._processor.unk_id()
        stand_ins = {symbol: other for symbol, other in _STAND_INS.items() if self._knows(other)}
        # A line break or an unusual space that the corpus never had still parts two words.
        spaces = {space: " " for space in map(chr, range(0x3001)) if space.isspace() and not self._knows(space)}
        self._escapes = str.maketrans(spaces | stand_ins)
        self._unescapes = str.maketrans({other: symbol for symbol, other in stand_ins.items()})

    @classmethod
    def train(cls, config: TextConfig, symbols: Mapping[str, int], texts: Sequence[str]) -> "Tokenizer":
        """A tokenizer with a piece for each of the corpus's `symbols`. Longer pieces are learned from `texts`."""
        escapes = str.maketrans(_STAND_INS)
        sample = [] if config.kind == "char" else [normalize(text).translate(escapes) for text in texts]
        alphabet = sorted(set("".join(symbols).translate(escapes)).union(*sample) - {" "})
        if not alphabet:
            raise UserError("The corpus has no text to make a tokenizer from. Check it with `tts-ds inspect SHARDS`.")
        smallest = len(alphabet) + 2  # with the word boundary and the unknown piece
        model = io.BytesIO()
        sentencepiece.SentencePieceTrainer.train(
            sentence_iterator=iter([*filter(None, sample), *alphabet]),
            model_writer=model,
            model_type=config.kind,
            vocab_size=smallest if config.kind == "char" else max(smallest, config.vocabulary_size),
            hard_vocab_limit=False,
            required_chars="".join(alphabet),
            character_coverage=1.0,
            normalization_rule_name="identity",
            remove_extra_whitespaces=False,
            max_sentence_length=1 << 20,
            bos_id=-1,
            eos_id=-1,
            num_threads=1,
            minloglevel=2,
        )
        return cls(model.getvalue(), config.phonemes)

    @classmethod
    def of(cls, checkpoint: "Checkpoint") -> "Tokenizer":
        """The front end that a model was trained with."""
        tokenizer = cls(checkpoint.tokenizer, checkpoint.recipe.text.phonemes)
        then, now = checkpoint.state["espeak"], tokenizer.espeak_version()
        if then != now:
            warn(f"The model was trained with espeak-ng {then}, and this is {now}. Some phonemes may differ.")
        return tokenizer

    def espeak_version(self) -> str | None:
        return espeak.version() if self.voice else None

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
        text = normalize(text)
        return normalize(phonemize(text, voice_for(language, self.voice))) if self.voice else text

    def encode(self, text: str, language: str = "") -> tuple[int, ...]:
        # A lone surrogate, as in a command line that was not UTF-8, cannot be passed on as it is.
        escaped = self.spelled(text, language).translate(self._escapes).encode(errors="surrogatepass")
        ids = tuple(self._processor.encode(escaped))
        return ids or ((self.unknown_id,) if text else ())

    def decode(self, ids: Iterable[int]) -> str:
        return self._processor.decode([int(token) for token in ids]).translate(self._unescapes)

    def missing(self, symbols: Mapping[str, int]) -> dict[str, int]:
        """The `symbols` that would become the unknown token, with their counts, commonest first."""
        lost = [symbol for symbol in symbols if not self._knows(symbol.translate(self._escapes))]
        return {symbol: symbols[symbol] for symbol in sorted(lost, key=lambda symbol: (-symbols[symbol], symbol))}

    def _knows(self, symbol: str) -> bool:
        return self.unknown_id not in self._processor.encode(symbol.encode(errors="surrogatepass"))
