"""The gpt family's language model, which reads a voice and a text and continues them with codes."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from tts_ds.models.gpt.config import GPTConfig
from tts_ds.nn.attention import AttentionContext, AttentionFunction, SelfAttention
from tts_ds.nn.packing import Packing, placed
from tts_ds.nn.stacks import stack
from tts_ds.nn.tokens import Tokens
from tts_ds.utils.buckets import with_rows

_INITIAL_SCALE = 0.02


class LanguageModel(nn.Module):
    """A GPT whose sequence is a voice vector, its text between two blank tokens, a start token, and codes."""

    def __init__(self, config: GPTConfig, vocabulary_size: int, most_codes: int) -> None:
        super().__init__()
        width = config.width
        self.heads = config.heads
        # The id that comes before the first code as an input, and after the last as an output.
        self.edge = config.codes
        self.text = _Positioned(vocabulary_size + 1, config.text_positions, width)
        self.codes = _Positioned(config.codes + 1, most_codes + 1, width)
        self.blocks = nn.ModuleList(Block(config) for _ in range(config.layers))
        self.norm = nn.LayerNorm(width)
        self.next_token = nn.Linear(width, vocabulary_size + 1)
        self.next_code = nn.Linear(width, config.codes + 1)

    def errors(self, voices: Tensor, text: Tokens, codes: Tensor, packing: Packing) -> tuple[Tensor, Tensor]:
        """Return two (clips,) sums of cross-entropy: of the text and its end, and of the codes and their end."""
        spoken, slots = packing.widened(1, 0)
        edges = codes.new_full((spoken.rows,), self.edge)
        x, whole, text_rows, code_rows = self.sequence(voices, text, edges.index_copy(0, slots, codes), spoken)
        x = self._packed_hidden(whole, x)

        def cross_entropy(head: nn.Module, rows: Tensor, following: Tensor) -> Tensor:
            return functional.cross_entropy(head(x.index_select(0, rows)).float(), following, reduction="none")

        has_next = text.packing.position < text.packing.device_lengths[text.packing.clip] - 1
        return (
            text.packing.sum(cross_entropy(self.next_token, text_rows, text.ids.roll(-1)) * has_next),
            spoken.sum(cross_entropy(self.next_code, code_rows, edges.index_copy(0, slots - 1, codes))),
        )

    def sequence(
        self, voices: Tensor, text: Tokens, codes: Tensor, spoken: Packing
    ) -> tuple[Tensor, Packing, Tensor, Tensor]:
        """Embed and pack each clip's sequence. Return the inputs, their packing, and the rows of text and of codes."""
        written = text.packing
        whole = Packing(1 + written.lengths + spoken.lengths, spoken.device)
        starts = whole.offsets[:-1].long()
        text_rows = starts[written.clip] + 1 + written.position
        code_rows = (starts + 1 + written.device_lengths)[spoken.clip] + spoken.position
        inputs = torch.cat([voices, self.text(text.ids, written.position), self.codes(codes, spoken.position)])
        return placed(inputs, torch.cat([starts, text_rows, code_rows]), whole.rows), whole, text_rows, code_rows

    @stack()
    def _packed_hidden(self, packing: Packing, x: Tensor) -> Tensor:
        rows = packing.bucketed()
        attention_context = AttentionContext(rows, x.to(self._blocks_dtype), self.heads, is_causal=True)
        return self.hidden(with_rows(x, rows.rows), [attention_context] * len(self.blocks))[: packing.rows]

    def hidden(self, x: Tensor, attendings: Sequence[AttentionFunction]) -> Tensor:
        """Run the blocks and the last norm on (rows, width), with one attention function for each block."""
        given, x = x.dtype, x.to(self._blocks_dtype)
        for block, attention_context in zip(self.blocks, attendings, strict=True):
            x = block(x, attention_context)
        return self.norm(x.to(given))

    @property
    def _blocks_dtype(self) -> torch.dtype:
        return next(self.blocks.parameters()).dtype


class Block(nn.Module):
    """A transformer block like GPT-2's."""

    def __init__(self, config: GPTConfig) -> None:
        super().__init__()
        width = config.width
        self.attention_norm = nn.LayerNorm(width)
        self.attention = SelfAttention(width, config.heads)
        self.feed_forward_norm = nn.LayerNorm(width)
        self.expand = nn.Linear(width, 4 * width)
        self.contract = nn.Linear(4 * width, width)
        self.dropout = nn.Dropout(config.dropout)
        for layer in (self.attention.out, self.contract):
            nn.init.normal_(layer.weight, std=_INITIAL_SCALE / math.sqrt(2 * config.layers))
            nn.init.zeros_(layer.bias)

    def forward(self, x: Tensor, attention_context: AttentionFunction) -> Tensor:
        x = x + self.dropout(self.attention(self.attention_norm(x), attention_context))
        return x + self.dropout(self.contract(functional.gelu(self.expand(self.feed_forward_norm(x)))))


class _Positioned(nn.Module):
    """An embedding table with learned positions. Positions past its last share that one's row."""

    def __init__(self, size: int, positions: int, width: int) -> None:
        super().__init__()
        self.embedding = nn.Embedding(size, width)
        self.positions = nn.Embedding(positions, width)
        for table in (self.embedding, self.positions):
            nn.init.normal_(table.weight, std=_INITIAL_SCALE)

    def forward(self, ids: Tensor, position: Tensor) -> Tensor:
        return self.embedding(ids) + self.positions(position.clamp_max(self.positions.num_embeddings - 1))
