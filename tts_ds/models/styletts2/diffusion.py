"""Diffusion over a clip's acoustic and prosodic style, given its text and its speaker's voice (Karras et al., 2022).

It works on styles that are scaled to unit variance, by running statistics.
"""

import itertools
import math
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional

from tts_ds.batch import Draws
from tts_ds.models.styletts2.config import StyleTTS2Config
from tts_ds.models.styletts2.layers import StyledLayerNorm
from tts_ds.nn.attention import AttentionContext, SelfAttention, position_angles
from tts_ds.nn.packing import Packing

# Noise levels: log-normal in training, and along a power law in sampling.
_LOG_MEAN, _LOG_SPREAD = -0.5, 1.2
_MOST_NOISE, _LEAST_NOISE, _POWER = 15.0, 5e-4, 9
_WAVES, _WAVE_SCALE = 16, 4.0
_SLOWEST_RATE = 0.02


@dataclass(frozen=True)
class Condition:
    """The inputs that the style diffusion is conditioned on: the text, and the style of another clip of the speaker."""

    text: Tensor  # (tokens, bert_width)
    tokens: Packing
    references: Tensor  # (clips, 2 * style_width)
    has_reference: Tensor  # (clips,) bool
    has_text: Tensor  # (clips,) bool

    def and_without_text(self) -> "Condition":
        """Return one batch that holds every clip twice: as it is, and then without its text."""
        return Condition(
            self.text.repeat(2, 1),
            Packing(self.tokens.lengths.repeat(2), self.tokens.device),
            self.references.repeat(2, 1),
            self.has_reference.repeat(2),
            torch.cat([self.has_text, torch.zeros_like(self.has_text)]),
        )


class StyleDiffusion(nn.Module):
    """A diffusion model that samples a clip's acoustic and prosodic style, as float32 (clips, 2 * style_width)."""

    mean: Tensor
    variance: Tensor
    updates: Tensor

    def __init__(self, config: StyleTTS2Config) -> None:
        super().__init__()
        styles = 2 * config.style_width
        width, self._heads = config.bert_width + styles, config.denoiser_heads
        # It stays at zero in a run that never has a reference, so a prompt then leaves the sampling alone.
        self.voice = nn.Linear(styles + 1, styles + 1, bias=False)
        nn.init.zeros_(self.voice.weight)
        self.mapping = nn.Sequential(nn.Linear(2 * _WAVES + styles + 1, width), nn.GELU(), nn.Linear(width, width))
        self.layers = nn.ModuleList(_Layer(width, self._heads, styles + 1) for _ in range(config.denoiser_layers))
        self.out = nn.Linear(width, styles)
        self.register_buffer("mean", torch.zeros(styles))
        self.register_buffer("variance", torch.ones(()))
        self.register_buffer("updates", torch.zeros(()))

    def error(self, styles: Tensor, condition: Condition, draws: Draws) -> Tensor:
        """Return each clip's denoising loss at a random noise level, weighted to start near 1 at every level."""
        clean, level = self._scaled(styles), torch.exp(_LOG_MEAN + _LOG_SPREAD * draws.normal("style level", 1))
        denoised = self._denoised(clean + level * draws.normal("style noise", styles.shape[1]), level, condition)
        return ((denoised - clean).square() * (1 + level**-2)).mean(1)

    def sample(
        self, condition: Condition, draws: Draws, steps: int, guidance: float = 0, temperature: float = 1
    ) -> Tensor:
        """Return styles, drawn by ancestral steps of the second order."""
        both = condition.and_without_text() if guidance else None

        def slope(x: Tensor, level: float) -> Tensor:
            levels = torch.full_like(x[:, :1], level)
            if both is None:
                return (x - self._denoised(x, levels, condition)) / level
            denoised, blind = self._denoised(x.repeat(2, 1), levels.repeat(2, 1), both).chunk(2)
            return (x - denoised - guidance * (denoised - blind)) / level

        first, *noises = (temperature * draws.normal("style", steps + 1, len(self.mean))).unbind(1)
        x = _MOST_NOISE * first
        roots = torch.linspace(_MOST_NOISE ** (1 / _POWER), _LEAST_NOISE ** (1 / _POWER), steps + 1)
        for (level, following), noise in zip(itertools.pairwise((roots**_POWER).tolist()), noises, strict=True):
            down = following**2 / level
            middle = (level + down) / 2
            x = x + (down - level) * slope(x + (middle - level) * slope(x, level), middle)
            x = x + math.sqrt(following**2 - down**2) * noise
        return x * self.variance.sqrt() + self.mean

    def sums(self, styles: Tensor) -> dict[str, Tensor]:
        """Return the count, sum and sum of squares of the styles around their running mean, for `advance`."""
        offsets = styles.detach() - self.mean
        return {"style_moments": torch.stack([torch.ones_like(offsets), offsets, offsets.square()]).sum(1)}

    def advance(self, moments: Tensor) -> None:
        """Update the running mean and variance of the styles from the whole update's `sums`."""
        count, offset, square = moments
        rate = (1 / self.updates.add_(1)).clamp_min(_SLOWEST_RATE)
        self.variance.lerp_((square / count - rate * (offset / count).square()).mean().clamp_min(1e-4), rate)
        self.mean += rate * offset / count

    def _scaled(self, styles: Tensor) -> Tensor:
        return (styles - self.mean) / self.variance.sqrt()

    def _denoised(self, noisy: Tensor, level: Tensor, condition: Condition) -> Tensor:
        """Estimate the clean styles from noisy ones, whose noise has the (clips, 1) scale `level`."""
        tokens, dtype, spread = condition.tokens, condition.text.dtype, (1 + level.square()).sqrt()
        has_reference = condition.has_reference[:, None]
        heard = torch.cat([self._scaled(condition.references) * has_reference, has_reference], dim=1)
        voices = self.voice(heard.to(dtype))
        angles = position_angles(level[:, 0].log() * _WAVE_SCALE, _WAVES)
        offset = tokens.spread(self.mapping(torch.cat([angles.sin().to(dtype), angles.cos().to(dtype), voices], dim=1)))
        text = condition.text * condition.has_text[tokens.clip, None]
        x = torch.cat([tokens.spread((noisy / spread).to(dtype)), text], dim=1)
        attention_context = AttentionContext(tokens, x, self._heads)
        for layer in self.layers:
            x = layer(x + offset, voices, attention_context)
        return noisy / spread.square() + level / spread * self.out(tokens.mean(x).to(dtype)).float()


class _Layer(nn.Module):
    def __init__(self, width: int, heads: int, voice_width: int) -> None:
        super().__init__()
        self.norm = StyledLayerNorm(width, voice_width)
        self.attention = SelfAttention(width, heads)
        self.expand = nn.Linear(width, 2 * width)
        self.contract = nn.Linear(2 * width, width)

    def forward(self, x: Tensor, voices: Tensor, attention_context: AttentionContext) -> Tensor:
        x = x + self.attention(self.norm(x, voices, attention_context.packing), attention_context)
        return x + self.contract(functional.gelu(self.expand(x)))
