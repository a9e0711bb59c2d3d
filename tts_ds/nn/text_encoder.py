"""The transformer over tokens that Glow-TTS brought in (Kim et al., 2020), with rotary positions."""

import math

from torch import Tensor, nn
from torch.nn import functional

from tts_ds.nn.attention import AttentionContext, SelfAttention
from tts_ds.nn.convolution import PackedConv
from tts_ds.nn.packing import Packing
from tts_ds.nn.tokens import Tokens

_FEED_FORWARD_KERNEL = 3


class TokenEmbedding(nn.Embedding):
    """An embedding table whose small rows are scaled up as they are read, so that they learn faster."""

    def __init__(self, vocabulary_size: int, width: int) -> None:
        super().__init__(vocabulary_size + 1, width)
        nn.init.normal_(self.weight, std=width**-0.5)

    def forward(self, tokens: Tokens) -> Tensor:  # type: ignore[override]
        return super().forward(tokens.ids) * math.sqrt(self.embedding_dim)


class TextTransformer(nn.Module):
    """A transformer over packed tokens, whose feed-forward layers are convolutions."""

    def __init__(self, width: int, inner_width: int, layers: int, heads: int, dropout: float) -> None:
        super().__init__()
        self._heads = heads
        self.layers = nn.ModuleList(_Layer(width, inner_width, heads, dropout) for _ in range(layers))

    def forward(self, x: Tensor, packing: Packing) -> Tensor:
        """Encode (tokens, width), and return the same shape."""
        attention_context = AttentionContext(packing, x, self._heads)
        for layer in self.layers:
            x = layer(x, attention_context)
        return x


class _Layer(nn.Module):
    def __init__(self, width: int, inner_width: int, heads: int, dropout: float) -> None:
        super().__init__()
        self.attention = SelfAttention(width, heads)
        self.attention_norm = nn.LayerNorm(width)
        self.expand = PackedConv(width, _FEED_FORWARD_KERNEL, outputs=inner_width)
        self.contract = PackedConv(inner_width, _FEED_FORWARD_KERNEL, outputs=width)
        self.feed_forward_norm = nn.LayerNorm(width)
        self.dropout = nn.Dropout(dropout)

    def forward(self, x: Tensor, attention_context: AttentionContext) -> Tensor:
        x = self.attention_norm(x + self.dropout(self.attention(x, attention_context)))
        inner = self.dropout(functional.relu(self.expand(x, attention_context.packing)))
        return self.feed_forward_norm(x + self.dropout(self.contract(inner, attention_context.packing)))
