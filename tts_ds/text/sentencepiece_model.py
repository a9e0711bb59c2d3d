"""A SentencePiece model that keeps every symbol of a text, and can be given more."""

import io
from collections.abc import Iterable, Sequence
from functools import cached_property

import sentencepiece

from tts_ds.config.schema import TextConfig
from tts_ds.errors import UserError

# SentencePiece drops these or gives them a meaning of its own, so it is shown Unicode noncharacters instead.
_STAND_INS = {symbol: chr(0xFDD0 + number) for number, symbol in enumerate("\0\t\n\r\u2581\u2585")}
_BOUNDARY = "\u2581"


class SentencePieceModel:
    """A trained SentencePiece model, as a `TokenizerModel`."""

    def __init__(self, model: bytes) -> None:
        self._model = model
        self._processor = sentencepiece.SentencePieceProcessor()
        self._processor.LoadFromSerializedProto(model)
        self.unknown_id: int = self._processor.unk_id()
        stand_ins = {symbol: other for symbol, other in _STAND_INS.items() if self._knows(other)}
        # A line break or an unusual space that the corpus never had still parts two words.
        spaces = {space: " " for space in map(chr, range(0x3001)) if space.isspace() and not self._knows(space)}
        self._escapes = str.maketrans(spaces | stand_ins)
        self._unescapes = str.maketrans({other: symbol for symbol, other in stand_ins.items()})

    @cached_property
    def symbols(self) -> list[str]:
        """The text that each token id stands for. It is empty for the unknown token and for control tokens."""
        processor = self._processor
        return [
            ""
            if processor.is_unknown(index) or processor.is_control(index)
            else processor.id_to_piece(index).replace(_BOUNDARY, " ").translate(self._unescapes)
            for index in range(processor.get_piece_size())
        ]

    def encode(self, text: str) -> list[int]:
        # A lone surrogate, as in a command line that was not UTF-8, cannot be passed on as it is.
        return self._processor.encode(text.translate(self._escapes).encode(errors="surrogatepass"))

    def pieces(self, text: str) -> list[str]:
        """Return the text cut into its tokens. An unknown token keeps the symbols that it stands for."""
        found = self._processor.encode(text.translate(self._escapes).encode(errors="replace").decode(), out_type=str)
        return [piece.replace(_BOUNDARY, " ").translate(self._unescapes) for piece in found]

    def decode(self, ids: Iterable[int]) -> str:
        return self._processor.decode(list(ids)).translate(self._unescapes)

    def separator(self, text: str) -> list[int]:
        return []  # every text starts with a word boundary

    def lacks(self, text: str) -> list[str]:
        return [symbol for symbol in text if not self._knows(symbol.translate(self._escapes))]

    def extended(self, characters: Iterable[str]) -> bytes:
        from sentencepiece.sentencepiece_model_pb2 import ModelProto  # type: ignore[attr-defined]

        # A model from elsewhere may normalise a character into others.
        seen = (self._processor.normalize(_STAND_INS.get(symbol, symbol)) for symbol in self.lacks("".join(characters)))
        model = ModelProto.FromString(self._model)
        new = sorted(set("".join(seen)) - {piece.piece for piece in model.pieces})
        if not new:
            return self._model
        # No higher score, so that a text of old symbols is cut as before.
        score = min(piece.score for piece in model.pieces)
        for symbol in new:
            model.pieces.add(piece=symbol, score=score)
        model.trainer_spec.vocab_size = len(model.pieces)
        return model.SerializeToString()

    def with_tags(self, tags: Sequence[str]) -> bytes:
        from sentencepiece.sentencepiece_model_pb2 import ModelProto  # type: ignore[attr-defined]

        model = ModelProto.FromString(self._model)
        for tag in tags:
            model.pieces.add(piece=tag.replace(" ", _BOUNDARY), type=ModelProto.SentencePiece.USER_DEFINED)
        model.trainer_spec.vocab_size = len(model.pieces)
        return model.SerializeToString()

    def _knows(self, symbol: str) -> bool:
        return self.unknown_id not in self._processor.encode(symbol.encode(errors="surrogatepass"))


def train_pieces(config: TextConfig, symbols: Iterable[str], texts: Sequence[str]) -> bytes:
    """Train a SentencePiece model with a piece for every symbol, and return it as bytes to store."""
    escapes = str.maketrans(_STAND_INS)
    sample = [text.translate(escapes) for text in texts]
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
    return model.getvalue()
