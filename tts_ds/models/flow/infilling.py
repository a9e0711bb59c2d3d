"""The infilling task drawn for each training clip: which frames are masked, and whether its text is dropped."""

from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

from tts_ds.batch import Draws
from tts_ds.models.flow.config import FlowConfig
from tts_ds.nn.packing import Packing
from tts_ds.transfer import to_device


@dataclass(frozen=True)
class Infilling:
    """The training task of each clip: which frames it must predict, at what flow time, and whether it has its text.

    Every field is (clips,), on the host.
    """

    first_hidden: Tensor
    hidden_frames: Tensor
    text_dropped: Tensor
    time: Tensor

    @classmethod
    def drawn(cls, config: FlowConfig, frame_lengths: Tensor, draws: Draws) -> Self:
        """Draw each clip's frames to mask, the flow time and whether to drop its text, at the configured rates."""
        text_dropped, prompt_dropped = draws.uniform("drop text") < config.drop_text, is_prompt_dropped(config, draws)
        share = 1 - (1 - config.min_hidden_share) * draws.uniform("hidden share")
        hidden_frames = torch.where(prompt_dropped, frame_lengths, (share * frame_lengths).ceil().long())
        possible_starts = frame_lengths - hidden_frames + 1
        first_hidden = (draws.uniform("hidden start").double() * possible_starts).long()
        time = draws.uniform("time")
        return cls(first_hidden, hidden_frames, text_dropped, time / (1 + (config.time_shift - 1) * (1 - time)))

    @classmethod
    def from_text_alone(cls, frame_lengths: Tensor, time: float) -> Self:
        """Return the infilling task of predicting every frame from the text, with no prompt, at one flow time."""
        zeros = torch.zeros_like(frame_lengths)
        return cls(zeros, frame_lengths, zeros.bool(), torch.full(zeros.shape, time, dtype=torch.float32))

    def is_hidden(self, frames: Packing) -> Tensor:
        """Return a (frames,) bool mask on the device, true for the frames that must be predicted."""
        span = to_device(torch.stack([self.first_hidden, self.hidden_frames]), frames.device)
        first, count = span[:, frames.clip]
        return (frames.position >= first) & (frames.position < first + count)


def is_prompt_dropped(config: FlowConfig, draws: Draws) -> Tensor:
    """Return for each clip whether it trains without a prompt, as each does that has lost its text."""
    return (draws.uniform("drop text") < config.drop_text) | (draws.uniform("drop prompt") < config.drop_prompt)
