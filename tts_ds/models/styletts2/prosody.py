"""The predictors of durations, pitch and energy, and an alignment through which a gradient reaches the durations."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from tts_ds.models.styletts2.config import StyleTTS2Config
from tts_ds.models.styletts2.contours import Contours
from tts_ds.models.styletts2.layers import AdaINBlock, BiLSTM, StyledLayerNorm
from tts_ds.nn.durations import INITIAL_FRAMES
from tts_ds.nn.packing import Packing

# The width, in frames, of the Gaussian that blurs a token's frames, and how far it is taken.
_BLUR, _REACH = 1.5, 8


class DurationPredictor(nn.Module):
    """LSTMs that predict each token's duration from the text and the prosodic style."""

    def __init__(self, config: StyleTTS2Config, most_frames: int) -> None:
        super().__init__()
        width, styled = config.width, config.width + config.style_width
        self.into = nn.Linear(config.bert_width, width)
        self.lstms = nn.ModuleList(BiLSTM(styled, width) for _ in range(config.prosody_layers))
        self.norms = nn.ModuleList(StyledLayerNorm(width, config.style_width) for _ in range(config.prosody_layers))
        self.last = BiLSTM(styled, width)
        self.out = nn.Linear(width, most_frames)
        with torch.no_grad():
            self.out.bias.copy_(((INITIAL_FRAMES - torch.arange(most_frames)) / 2).clamp_min(-6))

    def forward(self, text: Tensor, styles: Tensor, tokens: Packing) -> tuple[Tensor, Tensor]:
        """Return (tokens, width + style_width) states, and for each token the logit that it lasts to each frame.

        The logits are (tokens, most_frames), in float32.
        """
        spread = tokens.spread(styles)
        x = torch.cat([self.into(text), spread], dim=1)
        for lstm, norm in zip(self.lstms, self.norms, strict=True):
            x = torch.cat([norm(lstm(x, tokens), styles, tokens), spread], dim=1)
        return x, self.out(self.last(x, tokens)).float()


def duration_errors(logits: Tensor, durations: Tensor) -> tuple[Tensor, Tensor]:
    """Return two (tokens,) losses: the cross-entropy of the frames that a token reaches, and the error of their sum."""
    is_reached = (torch.arange(logits.shape[1], device=logits.device) < durations[:, None]).float()
    cross_entropy = functional.binary_cross_entropy_with_logits(logits, is_reached, reduction="none").mean(1)
    return cross_entropy, (logits.sigmoid() - is_reached).sum(1).abs()


def soft_alignment(chances: Tensor, starts: Tensor, length: int) -> Tensor:
    """Return each token's share of each frame of a segment, as (clips, length, tokens), with a gradient.

    `chances` is (clips, tokens, most_frames): the chance that a token lasts to each frame. `starts` is (clips,) in [0,
    1), and chooses the segment. Speech that is shorter than the segment is repeated.
    """
    device, durations = chances.device, chances.sum(2)
    total = durations.detach().sum(1, keepdim=True).clamp_min(1)
    times = (starts[:, None] * (total - length).clamp_min(0) + torch.arange(length, device=device) + 0.5) % total
    # The blurred chances on a grid of whole frames, read between its points. That costs no axis for `most_frames`.
    token_frames = torch.arange(chances.shape[2], device=device)
    grid = torch.arange(chances.shape[2] + 2 * _REACH, device=device)
    blurred = chances @ torch.exp(-(grid - _REACH - token_frames[:, None]).square() / (2 * _BLUR**2))
    on_grid = (times[:, None] - (durations.cumsum(1) - durations)[:, :, None] - 0.5 + _REACH).clamp(0, len(grid) - 1)
    below = on_grid.long().clamp_max(len(grid) - 2)
    weights = torch.lerp(blurred.gather(2, below), blurred.gather(2, below + 1), on_grid - below).mT
    return weights / weights.sum(2, keepdim=True).clamp_min(1e-3)


class ContourPredictor(nn.Module):
    """A network that predicts each frame's pitch, voicing and energy from aligned text and the prosodic style."""

    def __init__(self, config: StyleTTS2Config) -> None:
        super().__init__()
        self.lstm = BiLSTM(config.width + config.style_width, config.width)
        self.pitch = _Branch(config, outputs=2)
        self.energy = _Branch(config, outputs=1)

    def forward(self, text: Tensor, styles: Tensor) -> Contours:
        """Predict pitch, voicing and energy from (clips, frames, width + style_width) aligned states."""
        clips, frames, _ = text.shape
        x = self.lstm(text.flatten(0, 1), Packing(torch.full((clips,), frames), text.device))
        x = x.unflatten(0, (clips, frames)).mT
        octaves, voicing = self.pitch(x, styles).unbind(1)
        return Contours(octaves, voicing.sigmoid(), self.energy(x, styles)[:, 0])


def contour_errors(predicted: Contours, heard: Contours) -> dict[str, Tensor]:
    """Return the errors of predicted pitch, voicing and energy, by name, as each clip's mean over its frames."""
    errors = {
        "pitch": (predicted.octaves - heard.octaves).abs() * heard.voicing,
        "voicing": (predicted.voicing - heard.voicing).square(),
        "energy": (predicted.energy - heard.energy).abs(),
    }
    return {name: error.mean(1) for name, error in errors.items()}


class _Branch(nn.Module):
    def __init__(self, config: StyleTTS2Config, outputs: int) -> None:
        super().__init__()
        whole, half = config.width, config.width // 2
        pairs = (whole, whole), (whole, half), (half, half)
        self.blocks = nn.ModuleList(AdaINBlock(*pair, config.style_width) for pair in pairs)
        self.out = nn.Conv1d(half, outputs, 1)

    def forward(self, x: Tensor, styles: Tensor) -> Tensor:
        for block in self.blocks:
            x = block(x, styles)
        return self.out(x).float()
