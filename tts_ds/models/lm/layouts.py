"""The `lm` family's two ways, `flat` and `depth`, to turn a frame's codes into backbone steps and to predict them."""

from abc import ABC, abstractmethod
from collections.abc import Callable

import torch
from torch import Tensor, nn

from tts_ds.models.lm.config import LMConfig
from tts_ds.models.lm.head import Head
from tts_ds.nn.attention import SelfAttention, attend_batched

# A function that picks each clip's code, given a codebook's number and its log-probabilities. In the first codebook,
# the last of those is for the end of speech.
Choose = Callable[[int, Tensor], Tensor]
# A function that feeds the backbone each clip's next input, and returns its output.
Advance = Callable[[Tensor], Tensor]


class Layout(nn.Module, ABC):
    """The base class of the `lm` family's codebook patterns, which embed a frame's codes and predict the next frame's.

    Code c of codebook k has the id k * size + c. The first codebook also has the end of speech, as code `size`.
    """

    # Steps of the backbone for each frame.
    steps: int

    def __init__(self, width: int, codebooks: int, size: int) -> None:
        super().__init__()
        self.codebooks, self.size = codebooks, size
        self.embedding = nn.Embedding(codebooks * size, width)
        nn.init.normal_(self.embedding.weight, std=0.02)

    def ids(self, codes: Tensor) -> Tensor:
        """Return the row in the embedding table of each of (..., codebooks) codes."""
        return codes + self.size * torch.arange(codes.shape[-1], device=codes.device)

    @abstractmethod
    def inputs(self, codes: Tensor) -> Tensor:
        """Embed (frames, codebooks) codes as the backbone's inputs, (frames, steps, width)."""

    @abstractmethod
    def first_losses(self, hidden: Tensor, codes: Tensor) -> Tensor:
        """Return the (rows,) cross-entropy of first-codebook codes or the end of speech, given (rows, width) states."""

    @abstractmethod
    def other_losses(self, hidden: Tensor, codes: Tensor) -> Tensor:
        """Return each frame's cross-entropy, summed over all codebooks but the first.

        `hidden` is (frames, steps, width), the backbone's output before each step. `codes` is (frames, codebooks).
        """

    @abstractmethod
    def next_frame(self, hidden: Tensor, choose: Choose, advance: Advance) -> Tensor:
        """Sample one frame's codes from the backbone's state `hidden`, and return its state after that frame."""

    @abstractmethod
    def products(self) -> int:
        """Count the multiplications for predicting one frame's codes that happen outside the backbone."""


class Flat(Layout):
    """A way to predict codes with one backbone step for each code, and one softmax over all codebooks.

    The model learns the order of the codebooks too, so it can be served without any code of ours.
    """

    def __init__(self, width: int, codebooks: int, size: int) -> None:
        super().__init__(width, codebooks, size)
        self.steps, self.end = codebooks, codebooks * size
        self.head = Head(width, self.end + 1)

    def inputs(self, codes: Tensor) -> Tensor:
        return self.embedding(self.ids(codes))

    def first_losses(self, hidden: Tensor, codes: Tensor) -> Tensor:
        return self.head(hidden, codes.where(codes < self.size, self.end))

    def other_losses(self, hidden: Tensor, codes: Tensor) -> Tensor:
        return self.head(hidden[:, 1:].flatten(0, 1), self.ids(codes)[:, 1:].flatten()).view(len(codes), -1).sum(1)

    def next_frame(self, hidden: Tensor, choose: Choose, advance: Advance) -> Tensor:
        for book in range(self.codebooks):
            every = self.head(hidden)
            in_book = every[:, book * self.size : (book + 1) * self.size]
            code = choose(book, in_book if book else torch.cat([in_book, every[:, self.end :]], 1))
            hidden = advance(self.embedding(code + book * self.size))
        return hidden

    def products(self) -> int:
        return self.codebooks * (self.end + 1) * self.embedding.embedding_dim


class Depth(Layout):
    """A way to predict codes with one backbone step a frame, for the first codebook.

    A small transformer adds the rest.
    """

    steps = 1

    def __init__(self, width: int, codebooks: int, size: int, config: LMConfig) -> None:
        super().__init__(width, codebooks, size)
        inner = config.depth_width
        self.head = Head(width, size + 1)
        self.project = nn.Linear(width, inner)
        # Each codebook has rows of its own, which tell the layers where they are.
        self.inner_embedding = nn.Embedding((codebooks - 1) * size, inner)
        nn.init.normal_(self.inner_embedding.weight, std=0.3)
        self.layers = nn.Sequential(*(_Layer(inner, config.depth_heads) for _ in range(config.depth_layers)))
        self.norm = nn.LayerNorm(inner)
        self.heads = nn.ModuleList(Head(inner, size) for _ in range(codebooks - 1))
        self._products = (codebooks - 1) * inner * (12 * inner * config.depth_layers + size) + width * (size + inner)

    def inputs(self, codes: Tensor) -> Tensor:
        return self.embedding(self.ids(codes)).sum(1, keepdim=True)

    def first_losses(self, hidden: Tensor, codes: Tensor) -> Tensor:
        return self.head(hidden, codes)

    def other_losses(self, hidden: Tensor, codes: Tensor) -> Tensor:
        inner = self._inner(hidden[:, 0], codes[:, :-1]).unbind(1)
        return torch.stack([head(*pair) for head, *pair in zip(self.heads, inner, codes.T[1:], strict=True)]).sum(0)

    def next_frame(self, hidden: Tensor, choose: Choose, advance: Advance) -> Tensor:
        codes = choose(0, self.head(hidden))[:, None]
        for book, head in enumerate(self.heads, 1):
            codes = torch.cat([codes, choose(book, head(self._inner(hidden, codes)[:, -1]))[:, None]], 1)
        return advance(self.inputs(codes)[:, 0])

    def products(self) -> int:
        return self._products

    def _inner(self, hidden: Tensor, codes: Tensor) -> Tensor:
        """Run the depth transformer, and return (frames, known, depth_width). Each state predicts the next codebook.

        `hidden` is the backbone's (frames, width), and `codes` the (frames, known) codes that are chosen so far.
        """
        return self.norm(self.layers(self.project(hidden)[:, None] + self.inner_embedding(self.ids(codes))))


class _WithinFrames:
    """Causal attention among the codebooks of each frame."""

    def __init__(self, frames: int) -> None:
        self._frames = frames

    def attend(self, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
        query, key, value = (x.unflatten(0, (self._frames, -1)).transpose(1, 2) for x in (query, key, value))
        return attend_batched(query, key, value, None, is_causal=True).transpose(1, 2).flatten(0, 1)


class _Layer(nn.Module):
    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(width)
        self.attention = SelfAttention(width, heads)
        self.mlp = nn.Sequential(
            nn.LayerNorm(width), nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width)
        )

    def forward(self, x: Tensor) -> Tensor:
        x = x + self.attention(self.norm(x).flatten(0, 1), _WithinFrames(len(x))).view_as(x)
        return x + self.mlp(x)


def layout_of(config: LMConfig, width: int, codebooks: int, size: int) -> Layout:
    """Build the `flat` or `depth` way of predicting a frame's codes.

    With one codebook both agree, and `flat` is used.
    """
    if config.layout == "flat" or codebooks == 1:
        return Flat(width, codebooks, size)
    return Depth(width, codebooks, size, config)
