"""The flow family's text encoders, which turn tokens into one vector for each frame."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from tts_ds.models.flow.config import FlowConfig
from tts_ds.nn.attention import position_angles
from tts_ds.nn.convolution import ConvNeXtBlock
from tts_ds.nn.packing import Packing, placed, repeated, token_of_frames
from tts_ds.nn.stacks import stack
from tts_ds.nn.tokens import BLANK, LanguageEmbedding, Tokens
from tts_ds.utils.buckets import with_rows

_PROGRESS_WAVES = 4


@dataclass(frozen=True)
class AlignedText:
    """The tokens of each clip, with the number of frames that each token lasts."""

    tokens: Tokens
    frames: Packing
    # (tokens,) int64 frames, adding up to each clip's length. Filler text ignores them.
    durations: Tensor
    # (clips,) from 0 to 1, or negative where it is unknown. None for a model that is told no quality.
    quality: Tensor | None = None


class TextEncoder(nn.Module):
    """The base class of the flow family's text encoders.

    Their `forward` takes an `AlignedText` and a (clips,) bool that is true where the text is dropped, and returns
    (frames, text_width).
    """

    def __init__(self, config: FlowConfig, vocabulary_size: int, languages: int) -> None:
        super().__init__()
        width = config.text_width
        self.embedding = nn.Embedding(vocabulary_size + 1, width)
        self.language = LanguageEmbedding(languages, width) if languages else None
        self.blocks = nn.ModuleList(ConvNeXtBlock(width, 2 * width) for _ in range(config.text_layers))

    def embedded(self, ids: Tensor, rows: Packing, tokens: Tokens) -> Tensor:
        """Embed token ids, and add their language's vector to all but the blank id, which stands for no token.

        A text that is dropped for guidance is all blanks, so it loses its language too.
        """
        x = self.embedding(ids)
        return x if self.language is None else x + self.language(tokens.languages, rows) * (ids != BLANK)[:, None]

    @stack()
    def through_blocks(
        self, rows: Packing, x: Tensor, copies: Tensor | None = None, is_filler: Tensor | None = None
    ) -> Tensor:
        """Run the text encoder's blocks on (rows, width). Rows that only pad the text are set to zero after each."""
        bucketed = rows.bucketed()
        x = with_rows(x, bucketed.rows)
        copies = None if copies is None else with_rows(copies, bucketed.rows)
        is_filler = None if is_filler is None else with_rows(is_filler, bucketed.rows)
        for block in self.blocks:
            x = block(x, bucketed, copies)
            if is_filler is not None:
                x = x.masked_fill(is_filler, 0.0)
        return x[: rows.rows]


class FillerText(TextEncoder):
    """A text encoder that lays the tokens on the first frames and filler on the rest, as E2 TTS and F5-TTS do."""

    def __init__(self, config: FlowConfig, vocabulary_size: int, languages: int) -> None:
        super().__init__(config, vocabulary_size, languages)
        self._masks_filler = config.mask_filler

    def forward(self, aligned_text: AlignedText, dropped: Tensor) -> Tensor:
        frames, tokens = aligned_text.frames, aligned_text.tokens
        if not (self.blocks and self._masks_filler):
            x = self.embedded(tokens.filled_to(frames).masked_fill(dropped[frames.clip], BLANK), frames, tokens)
            return self.through_blocks(frames, _with_positions(x, frames)) if self.blocks else x
        # Out of the text's reach all filler rows are equal, so the first of them stands for the rest.
        rows = Packing(frames.lengths.minimum(tokens.packing.lengths + ConvNeXtBlock.REACH + 1), frames.device)
        is_last = rows.position == rows.device_lengths[rows.clip] - 1
        copies = 1 + is_last * (frames.device_lengths - rows.device_lengths)[rows.clip]
        ids = tokens.filled_to(rows)
        x = self.embedded(ids.masked_fill(dropped[rows.clip], BLANK), rows, tokens)
        # As in F5-TTS, a dropped text still shows how long it was.
        is_filler = (ids == BLANK)[:, None]
        x = self.through_blocks(rows, _with_positions(x, rows).masked_fill(is_filler, 0.0), copies, is_filler)
        return placed(x, frames.offsets[rows.clip] + rows.position, frames.rows)


def _with_positions(x: Tensor, rows: Packing) -> Tensor:
    angles = position_angles(rows.position, x.shape[1] // 2)
    return x + torch.cat([angles.cos(), angles.sin()], dim=1).to(x.dtype)


class TimedText(TextEncoder):
    """A text encoder that gives each frame its aligned token, and how far into that token the frame lies."""

    def __init__(self, config: FlowConfig, vocabulary_size: int, languages: int) -> None:
        super().__init__(config, vocabulary_size, languages)
        self.progress = nn.Linear(_PROGRESS_WAVES, config.text_width)

    def forward(self, aligned_text: AlignedText, dropped: Tensor) -> Tensor:
        tokens, frames, durations = aligned_text.tokens, aligned_text.frames, aligned_text.durations
        x = self.through_blocks(tokens.packing, self.embedded(tokens.ids, tokens.packing, tokens))
        token = token_of_frames(durations, frames)
        frames_left = durations.cumsum(0)[token] - torch.arange(frames.rows, device=frames.device)
        angle = math.pi * (frames_left - 0.5) / durations[token]
        waves = torch.cos(angle[:, None] * torch.arange(1, _PROGRESS_WAVES + 1, device=frames.device))
        x = repeated(x, token) + self.progress(waves.to(x.dtype))
        return x.masked_fill(dropped[frames.clip, None], 0.0)
