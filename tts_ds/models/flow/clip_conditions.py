"""Conditions that hold for a whole clip: a summary of its prompt's voice, and the quality of its recording."""

import torch
from torch import Tensor, nn

from tts_ds.models.flow.backbones import zeroed
from tts_ds.nn.packing import Packing

# The vectors start at zero, and Adam would take thousands of updates to bring them to the tokens' scale.
_QUALITY_GAIN = 8.0


class VoiceSummary(nn.Module):
    """A network that sums up a prompt's frames in one vector. Attention alone takes far longer to learn a voice."""

    def __init__(self, n_mels: int, width: int, text_width: int) -> None:
        super().__init__()
        self.frames = nn.Sequential(nn.Linear(n_mels, width), nn.SiLU(), nn.Linear(width, width), nn.SiLU())
        self.norm = nn.LayerNorm(width)
        self.out = zeroed(nn.Linear(width, text_width))

    def forward(self, prompt: Tensor, is_hidden: Tensor, frames: Packing) -> Tensor:
        """Return (clips, text_width) for the (frames, n_mels) prompts. It is zero for a clip that has none."""
        heard = self.frames(prompt.to(self.out.weight.dtype))
        counts = frames.sum(~is_hidden)[:, None]
        mean = frames.sum(heard * ~is_hidden[:, None]) / counts.clamp_min(1)
        return self.out(self.norm(mean.to(heard.dtype))) * (counts > 0)


class QualityEmbedding(nn.Module):
    """A vector that follows a clip's quality, from 0 for the corpus's worst to 1 for its best."""

    def __init__(self, text_width: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.zeros(2, text_width))

    def forward(self, quality: Tensor) -> Tensor:
        """Return (clips, text_width) for (clips,) qualities. It is zero where the quality is negative, for unknown."""
        shares = torch.stack([1 - quality, quality], dim=1) * (quality >= 0)[:, None]
        return shares.to(self.weight.dtype) @ self.weight * _QUALITY_GAIN
