"""The prosodic text encoder, shaped like BERT or ALBERT so that it can start from either's weights."""

from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from tts_ds.models.styletts2.config import StyleTTS2Config
from tts_ds.models.styletts2.sources import pretrained
from tts_ds.nn.attention import AttentionContext, SelfAttention
from tts_ds.nn.tokens import Tokens

_EPSILON = 1e-12
_INITIAL_SCALE = 0.02
_WORD_START = "▁"
# A layer's modules, with their names in an ALBERT and in a BERT of transformers.
_LAYER_NAMES = {
    "attention.query": ("attention.query", "attention.self.query"),
    "attention.key": ("attention.key", "attention.self.key"),
    "attention.value": ("attention.value", "attention.self.value"),
    "attention.out": ("attention.dense", "attention.output.dense"),
    "attention_norm": ("attention.LayerNorm", "attention.output.LayerNorm"),
    "expand": ("ffn", "intermediate.dense"),
    "contract": ("ffn_output", "output.dense"),
    "feed_forward_norm": ("full_layer_layer_norm", "output.LayerNorm"),
}


class Bert(nn.Module):
    """The transformer that encodes the tokens for the prediction of prosody and style."""

    def __init__(self, config: StyleTTS2Config, vocabulary_size: int) -> None:
        super().__init__()
        self._config, narrow = config, config.bert_embedding_width
        self.embedding = nn.Embedding(vocabulary_size + 1, narrow)
        self.positions = nn.Embedding(config.bert_positions, narrow)
        self.norm = nn.LayerNorm(narrow, _EPSILON)
        is_widened = config.bert_shares_layers or narrow != config.bert_width
        self.widen = nn.Linear(narrow, config.bert_width) if is_widened else nn.Identity()
        self.layers = nn.ModuleList(
            _Layer(config) for _ in range(1 if config.bert_shares_layers else config.bert_layers)
        )
        for table in (self.embedding, self.positions):
            nn.init.normal_(table.weight, std=_INITIAL_SCALE)

    def forward(self, tokens: Tokens) -> Tensor:
        """Encode the tokens as (tokens, bert_width)."""
        config, packing = self._config, tokens.packing
        x = self.embedding(tokens.ids) + self.positions(packing.position.clamp_max(config.bert_positions - 1))
        x = self.widen(self.norm(x))
        attention_context = AttentionContext(packing, x, config.bert_heads, rotary_heads=0)
        for depth in range(config.bert_layers):
            x = self.layers[depth % len(self.layers)](x, attention_context)
        return x


class _Layer(nn.Module):
    def __init__(self, config: StyleTTS2Config) -> None:
        super().__init__()
        self._gelu = "tanh" if config.bert_shares_layers else "none"
        self.attention = SelfAttention(config.bert_width, config.bert_heads)
        self.attention_norm = nn.LayerNorm(config.bert_width, _EPSILON)
        self.expand = nn.Linear(config.bert_width, config.bert_inner_width)
        self.contract = nn.Linear(config.bert_inner_width, config.bert_width)
        self.feed_forward_norm = nn.LayerNorm(config.bert_width, _EPSILON)

    def forward(self, x: Tensor, attention_context: AttentionContext) -> Tensor:
        x = self.attention_norm(x + self.attention(x, attention_context))
        return self.feed_forward_norm(x + self.contract(functional.gelu(self.expand(x), approximate=self._gelu)))


def pretrained_bert(config: StyleTTS2Config, symbols: Sequence[str]) -> dict[str, Tensor]:
    """Return weights for `Bert` from `model.pretrained_text`. A symbol that its tokenizer lacks gets a random row."""
    source = pretrained(config.pretrained_text or "", "model.pretrained_text", "a BERT or ALBERT, with its tokenizer")
    settings = source.part("AutoConfig")
    if settings.model_type not in ("albert", "bert") or _has_several_groups(settings):
        raise source.refusal(f"is a {settings.model_type} model of a shape that this encoder cannot take")
    if misfits := [f"model.{key}={value}" for key, value in _shape(settings).items() if getattr(config, key) != value]:
        raise source.misfit(misfits)
    theirs = source.model("AutoModel", add_pooling_layer=False, dtype=torch.float32).state_dict()
    weights = {
        f"{ours}.{kind}": theirs[f"{name}.{kind}"] for ours, name in _modules(config) for kind in ("weight", "bias")
    }
    table, tokenizer = theirs["embeddings.word_embeddings.weight"], source.part("AutoTokenizer")
    known = {piece: row for piece, row in tokenizer.get_vocab().items() if row < len(table)}
    rows = torch.randn(len(symbols) + 1, table.shape[1], generator=torch.Generator().manual_seed(0)) * table.std()
    for index, symbol in enumerate([tokenizer.cls_token or "", *symbols]):
        if found := next((piece for piece in _spellings(symbol) if piece in known), None):
            rows[index] = table[known[found]]
    positions = theirs["embeddings.position_embeddings.weight"] + theirs["embeddings.token_type_embeddings.weight"][0]
    return weights | {"embedding.weight": rows, "positions.weight": positions}


def _has_several_groups(settings: Any) -> bool:
    return getattr(settings, "num_hidden_groups", 1) * getattr(settings, "inner_group_num", 1) > 1


def _shape(settings: Any) -> dict[str, Any]:
    """Return the values of the `bert_` keys that match a transformers configuration."""
    return {
        "bert_width": settings.hidden_size,
        "bert_inner_width": settings.intermediate_size,
        "bert_embedding_width": getattr(settings, "embedding_size", settings.hidden_size),
        "bert_layers": settings.num_hidden_layers,
        "bert_heads": settings.num_attention_heads,
        "bert_shares_layers": settings.model_type == "albert",
        "bert_positions": settings.max_position_embeddings,
    }


def _modules(config: StyleTTS2Config) -> Iterator[tuple[str, str]]:
    """Yield the name of each module of `Bert`, with its name in transformers."""
    yield "norm", "embeddings.LayerNorm"
    if config.bert_shares_layers:
        yield "widen", "encoder.embedding_hidden_mapping_in"
    for ours, (in_albert, in_bert) in _LAYER_NAMES.items():
        if config.bert_shares_layers:
            yield f"layers.0.{ours}", f"encoder.albert_layer_groups.0.albert_layers.0.{in_albert}"
        else:
            yield from ((f"layers.{n}.{ours}", f"encoder.layer.{n}.{in_bert}") for n in range(config.bert_layers))


def _spellings(symbol: str) -> list[str]:
    """Return the ways in which another tokenizer may spell one of our symbols, best first.

    SentencePiece marks the pieces that start a word, and WordPiece those that do not.
    """
    marked = [symbol, symbol[1:] or " "] if symbol.startswith(_WORD_START) else [f"##{symbol}", symbol]
    return [*marked, *map(str.lower, marked)]
