"""Converts a run's tokenizer to one of transformers, with tokens for speech after those for text."""

import json
from collections.abc import Sequence
from typing import Any

from tts_ds.errors import UserError
from tts_ds.models.lm.architecture import transformers
from tts_ds.text.hub_tokenizer import HubTokenizer
from tts_ds.text.tokenizer import Tokenizer

END = "<|tts_end|>"
_BOUNDARY = "\u2581"
_TEMPLATE = "<|tts_text|><|tts_{{ language | default('und') }}|> {{ messages[-1]['content'] | trim }}<|tts_speech|>"


def language_token(tag: str) -> str:
    return f"<|tts_{tag}|>"


def code_token(book: int, code: int) -> str:
    return f"<|tts_{book}_{code}|>"


def stock_tokenizer(ours: Tokenizer, rows: int, added: Sequence[str]) -> Any:
    """Return our tokenizer as one of transformers, with the `added` tokens numbered from `rows` on."""
    import tokenizers

    hub = HubTokenizer.parse(ours.model)
    plain = {"post_processor": None, "padding": None, "truncation": None}
    model = tokenizers.Tokenizer.from_str(json.dumps(json.loads(hub.described) | plain)) if hub else _of_pieces(ours)
    model.add_tokens([tokenizers.AddedToken(token, normalized=False) for token in added])
    if [model.token_to_id(token) for token in added] != list(range(rows, rows + len(added))):
        raise UserError("The model's tokenizer has gaps, or tokens for speech already. Export it as a bundle.")
    settings = {"eos_token": END, "pad_token": END, "padding_side": "left", "chat_template": _TEMPLATE}
    names = ["input_ids", "attention_mask"]
    return transformers().PreTrainedTokenizerFast(tokenizer_object=model, model_input_names=names, **settings)


def _of_pieces(ours: Tokenizer) -> Any:
    """Return a tokenizer of the `tokenizers` package that cuts text as our SentencePiece one does."""
    from sentencepiece.sentencepiece_model_pb2 import ModelProto  # type: ignore[attr-defined]
    from tokenizers import Tokenizer as Stock
    from tokenizers import decoders, models, normalizers

    proto = ModelProto.FromString(ours.model)
    spec, pieces = proto.normalizer_spec, [(piece.piece, piece.score) for piece in proto.pieces]
    if spec.precompiled_charsmap or proto.trainer_spec.byte_fallback or not spec.add_dummy_prefix or ours.is_from_f5:
        raise UserError("The run's text.tokenizer has rules of its own, which an export would lose. Drop --format.")
    if proto.trainer_spec.model_type == proto.trainer_spec.BPE:
        ids = {piece: number for number, (piece, _) in enumerate(pieces)}
        splits = ((piece[:cut], piece[cut:]) for piece, _ in pieces for cut in range(1, len(piece)))
        merges = [pair for pair in splits if all(part in ids for part in pair)]
        stock = Stock(models.BPE(ids, merges, unk_token=pieces[ours.unknown_id][0], fuse_unk=True))
    else:
        stock = Stock(models.Unigram(pieces, ours.unknown_id))
    stock.normalizer = normalizers.Sequence([normalizers.NFC(), normalizers.Replace(" ", _BOUNDARY)])
    stock.decoder = decoders.Replace(_BOUNDARY, " ")
    return stock
