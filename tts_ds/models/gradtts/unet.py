"""The score network: a U-Net that reads a mel as an image, with linear attention at each resolution."""

import itertools
import math

import torch
from torch import Tensor, nn
from torch.nn import functional

from tts_ds.models.gradtts.config import GradTTSConfig
from tts_ds.nn.attention import position_angles

_NORM_GROUPS = 8
_TIME_SCALE = 1000
_TIME_WAVES = 32


class UNet(nn.Module):
    """Grad-TTS's U-Net, which predicts the diffusion's direction from noisy and prior mels, speaker and time."""

    def __init__(self, config: GradTTSConfig, n_mels: int) -> None:
        super().__init__()
        widths = config.unet_widths
        # Each side of its image must be a multiple of this.
        self.stride: int = 2 ** (len(widths) - 1)
        self.time = _mlp(config, 2 * _TIME_WAVES, 4 * widths[0], widths[0])
        self.speaker = _mlp(config, config.speaker_width, 4 * config.speaker_width, n_mels)
        self.down = nn.ModuleList(Level(config, *pair) for pair in itertools.pairwise((3, *widths)))
        self.shrink = nn.ModuleList(nn.Conv2d(width, width, 3, stride=2, padding=1) for width in widths[:-1])
        self.middle = Level(config, widths[-1], widths[-1])
        self.up = nn.ModuleList(Level(config, 2 * wide, narrow) for wide, narrow in itertools.pairwise(widths[::-1]))
        self.grow = nn.ModuleList(nn.ConvTranspose2d(width, width, 4, stride=2, padding=1) for width in widths[-2::-1])
        self.out = nn.Sequential(_conv_block(config, widths[0], widths[0]), nn.Conv2d(widths[0], 1, 1))

    def forward(self, noisy: Tensor, prior_mean: Tensor, voices: Tensor, time: Tensor) -> Tensor:
        """Return the prediction as float32 (clips, frames, n_mels). `frames` must be a multiple of `stride`."""
        if self.training and len(noisy) == 1:
            # The compiler treats a size of one as a case of its own, and would stall the job to compile it.
            return self.forward(*(torch.cat([tensor, tensor]) for tensor in (noisy, prior_mean, voices, time)))[:1]
        voices = voices.to(self.middle.attention.gain.dtype)
        angles, n_mels = position_angles(time * _TIME_SCALE, _TIME_WAVES), noisy.shape[2]
        when = self.time(torch.cat([angles.sin(), angles.cos()], dim=1).to(voices.dtype))
        planes = [noisy.to(voices.dtype), prior_mean.to(voices.dtype), self.speaker(voices)[:, None].expand_as(noisy)]
        # Channels last, which suits both tensor cores and CPUs.
        x = functional.pad(torch.stack(planes, dim=3), (0, 0, 0, -n_mels % self.stride)).permute(0, 3, 1, 2)
        skips = []
        for level, shrink in itertools.zip_longest(self.down, self.shrink):
            skips.append(x := level(x, when))
            x = x if shrink is None else shrink(x)
        x = self.middle(x, when)
        for level, grow in zip(self.up, self.grow, strict=True):
            x = grow(level(torch.cat([x, skips.pop()], dim=1), when))
        return self.out(x)[:, 0, :, :n_mels].float()


class Level(nn.Module):
    """The layers of the U-Net at one resolution: two residual blocks and linear attention."""

    def __init__(self, config: GradTTSConfig, inputs: int, width: int) -> None:
        super().__init__()
        self.first = _Residual(config, inputs, width)
        self.second = _Residual(config, width, width)
        self.attention = _LinearAttention(width, config.attention_heads, config.attention_head_width)

    def forward(self, x: Tensor, when: Tensor) -> Tensor:
        return self.attention(self.second(self.first(x, when), when))


class _Residual(nn.Module):
    def __init__(self, config: GradTTSConfig, inputs: int, width: int) -> None:
        super().__init__()
        self.first = _conv_block(config, inputs, width)
        self.time = nn.Sequential(_activation(config), nn.Linear(config.unet_widths[0], width))
        self.second = _conv_block(config, width, width)
        self.shortcut = nn.Conv2d(inputs, width, 1) if inputs != width else nn.Identity()

    def forward(self, x: Tensor, when: Tensor) -> Tensor:
        return self.second(self.first(x) + self.time(when)[:, :, None, None]) + self.shortcut(x)


class _LinearAttention(nn.Module):
    """Attention in which each head pools the image into a small matrix that all pixels read (Shen et al., 2021)."""

    def __init__(self, width: int, heads: int, head_width: int) -> None:
        super().__init__()
        self._heads = heads
        self.query, self.key, self.value = (nn.Linear(width, heads * head_width, bias=False) for _ in range(3))
        self.out = nn.Linear(heads * head_width, width)
        self.gain = nn.Parameter(torch.zeros(1))

    def forward(self, x: Tensor) -> Tensor:
        pixels = x.permute(0, 2, 3, 1).flatten(1, 2)
        query, key, value = (
            layer(pixels).unflatten(2, (self._heads, -1)).transpose(1, 2)
            for layer in (self.query, self.key, self.value)
        )
        attended = self.out((query @ (key.mT.softmax(dim=3) @ value)).transpose(1, 2).flatten(2))
        return x + (self.gain * attended).unflatten(1, x.shape[2:]).permute(0, 3, 1, 2)


def _conv_block(config: GradTTSConfig, inputs: int, width: int) -> nn.Module:
    norm = nn.GroupNorm(math.gcd(_NORM_GROUPS, width), width)
    return nn.Sequential(nn.Conv2d(inputs, width, 3, padding=1), norm, _activation(config))


def _mlp(config: GradTTSConfig, inputs: int, inner_width: int, outputs: int) -> nn.Module:
    return nn.Sequential(nn.Linear(inputs, inner_width), _activation(config), nn.Linear(inner_width, outputs))


def _activation(config: GradTTSConfig) -> nn.Module:
    return nn.Mish() if config.activation == "mish" else nn.SiLU()
