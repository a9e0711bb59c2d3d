"""The gpt family's discrete VAE, which turns every four frames of a mel into a code, and back."""

from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor, nn
from torch.nn import functional

from tts_ds.batch import Draws
from tts_ds.models.gpt.codebook import Codebook
from tts_ds.models.gpt.config import GPTConfig
from tts_ds.nn.convolution import PackedConv
from tts_ds.nn.packing import Packing
from tts_ds.transfer import to_device

FRAMES_A_CODE = 4


@dataclass(frozen=True)
class Grid:
    """The division of each clip into groups of four frames.

    The first and last frames repeat to fill the outer groups.
    """

    frame_lengths: Tensor  # (clips,) on the host
    leads: Tensor  # (clips,) frames added before each, on the host
    codes: Packing

    @classmethod
    def drawn(cls, frame_lengths: Tensor, draws: Draws, device: torch.device) -> Self:
        """Divide each clip at a random offset, so that the GPT cannot learn its codes by heart as soon."""
        leads = (draws.uniform("lead") * FRAMES_A_CODE).long()
        return cls(frame_lengths, leads, Packing(-(-(frame_lengths + leads) // FRAMES_A_CODE), device))

    def filled(self, mel: Tensor) -> Tensor:
        """Pack a batch's (clips, frames, n_mels) mel into whole groups of four frames, as (4 * codes, n_mels)."""
        frames = _finer(self.codes, FRAMES_A_CODE)
        leads, lengths = (
            to_device(per_clip, frames.device)[frames.clip] for per_clip in (self.leads, self.frame_lengths)
        )
        return mel[frames.clip, torch.minimum(frames.position - leads, lengths - 1).clamp_min(0)]


class DiscreteVAE(nn.Module):
    """The encoder, codebook and decoder that turn mels into codes and back."""

    def __init__(self, config: GPTConfig, n_mels: int) -> None:
        super().__init__()
        self.encoder = _Encoder(config, n_mels)
        self.codebook = Codebook(config.codes, config.code_width, config.codebook_decay)
        self.decoder = _Decoder(config, n_mels)


class _Encoder(nn.Module):
    def __init__(self, config: GPTConfig, n_mels: int) -> None:
        super().__init__()
        width = config.vae_width
        self.halve = nn.ModuleList([PackedConv(n_mels, 3, outputs=width), PackedConv(width, 3, outputs=2 * width)])
        self.blocks = nn.ModuleList(_Residual(2 * width) for _ in range(config.vae_blocks))
        self.out = nn.Linear(2 * width, config.code_width)

    def forward(self, mel: Tensor, codes: Packing) -> Tensor:
        """Encode (4 * codes, n_mels) frames as (codes, code_width) latents, in float32."""
        x = mel.to(self.out.weight.dtype)
        # The first keeps even rows and the second odd ones, which centres a code's view on its four frames.
        for first, (conv, factor) in enumerate(zip(self.halve, (4, 2), strict=True)):
            x = functional.relu(conv(x, _finer(codes, factor))[first::2])
        for block in self.blocks:
            x = block(x, codes)
        return self.out(x).float()


class _Decoder(nn.Module):
    def __init__(self, config: GPTConfig, n_mels: int) -> None:
        super().__init__()
        width = config.vae_width
        self.into = nn.Linear(config.code_width, 2 * width)
        self.blocks = nn.ModuleList(_Residual(2 * width) for _ in range(config.vae_blocks))
        self.double_rate = nn.ModuleList([PackedConv(2 * width, 3), PackedConv(2 * width, 3, outputs=width)])
        self.out = nn.Linear(width, n_mels)

    def forward(self, vectors: Tensor, codes: Packing) -> Tensor:
        """Decode (codes, code_width) vectors to (4 * codes, n_mels) frames, in float32."""
        x = self.into(vectors.to(self.into.weight.dtype))
        for block in self.blocks:
            x = block(x, codes)
        for conv, factor in zip(self.double_rate, (2, 4), strict=True):
            x = functional.relu(conv(x[:, None].expand(-1, 2, -1).flatten(0, 1), _finer(codes, factor)))
        return self.out(x).float()


class _Residual(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.first = PackedConv(width, 3)
        self.second = PackedConv(width, 3)
        self.out = nn.Linear(width, width)

    def forward(self, x: Tensor, packing: Packing) -> Tensor:
        return x + self.out(functional.relu(self.second(functional.relu(self.first(x, packing)), packing)))


def _finer(codes: Packing, factor: int) -> Packing:
    """Return the layout of the same packed clips at `factor` times the frame rate of their VAE codes."""
    return Packing(codes.lengths * factor, codes.device)
