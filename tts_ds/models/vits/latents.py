"""The networks that give VITS its latents: an encoder of spectrograms, one of text, and the flow that joins them."""

import torch
from torch import Tensor, nn

from tts_ds.models.vits.config import VITSConfig
from tts_ds.nn.convolution import PackedConv
from tts_ds.nn.packing import Packing
from tts_ds.nn.text_encoder import TextTransformer, TokenEmbedding
from tts_ds.nn.tokens import Tokens

_KERNEL = 5
# Log magnitudes are floored at about the rounding to 16 bits, and brought near to a unit Gaussian.
_MAGNITUDE_FLOOR, _LOG_MEAN, _LOG_SPREAD = 1e-4, -4.0, 3.0


class PriorEncoder(nn.Module):
    """A transformer that predicts a Gaussian over the latents for each token."""

    def __init__(self, config: VITSConfig, vocabulary_size: int) -> None:
        super().__init__()
        self.embedding = TokenEmbedding(vocabulary_size, config.width)
        self.transformer = TextTransformer(
            config.width, config.text_inner_width, config.text_layers, config.text_heads, config.dropout
        )
        self.out = nn.Linear(config.width, 2 * config.latent_width)
        # Tokens that start alike leave the first alignments to the prior.
        nn.init.normal_(self.out.weight, std=0.01 * config.width**-0.5)
        nn.init.zeros_(self.out.bias)

    def forward(self, tokens: Tokens) -> tuple[Tensor, Tensor]:
        """Return (tokens, width) hidden states, and float32 (tokens, 2 * latent_width): means, then log scales."""
        hidden = self.transformer(self.embedding(tokens), tokens.packing)
        return hidden, self.out(hidden).float()


class PosteriorEncoder(nn.Module):
    """A WaveNet that predicts a Gaussian over the latents for each frame of a spectrogram."""

    def __init__(self, config: VITSConfig, bins: int) -> None:
        super().__init__()
        self.into = nn.Linear(bins, config.width)
        self.wavenet = _WaveNet(config, config.posterior_layers)
        self.out = nn.Linear(config.width, 2 * config.latent_width)

    def forward(self, magnitudes: Tensor, voices: Tensor, frames: Packing) -> tuple[Tensor, ...]:
        """Encode (frames, bins) magnitudes as means and log scales, each (frames, latent_width) in float32."""
        scaled = ((magnitudes + _MAGNITUDE_FLOOR).log() - _LOG_MEAN) / _LOG_SPREAD
        return self.out(self.wavenet(self.into(scaled.to(voices.dtype)), voices, frames)).float().chunk(2, dim=1)


class LatentFlow(nn.Module):
    """An invertible map between a recording's latents and the text's. Its couplings only shift, so it keeps volumes."""

    def __init__(self, config: VITSConfig) -> None:
        super().__init__()
        self.shifts = nn.ModuleList(_Shift(config) for _ in range(config.flows))

    def forward(self, latents: Tensor, voices: Tensor, frames: Packing, towards_text: bool) -> Tensor:
        halves = list(latents.chunk(2, dim=1))
        order = range(len(self.shifts))
        for index in order if towards_text else reversed(order):
            kept, changed = index % 2, 1 - index % 2
            shift = self.shifts[index](halves[kept], voices, frames)
            halves[changed] = halves[changed] + shift if towards_text else halves[changed] - shift
        return torch.cat(halves, dim=1)


class _Shift(nn.Module):
    def __init__(self, config: VITSConfig) -> None:
        super().__init__()
        self.into = nn.Linear(config.latent_width // 2, config.width)
        self.wavenet = _WaveNet(config, config.flow_layers)
        self.out = nn.Linear(config.width, config.latent_width // 2)
        nn.init.zeros_(self.out.weight)
        nn.init.zeros_(self.out.bias)

    def forward(self, half: Tensor, voices: Tensor, frames: Packing) -> Tensor:
        return self.out(self.wavenet(self.into(half.to(voices.dtype)), voices, frames)).float()


class _WaveNet(nn.Module):
    """Gated convolutions with residual and skip paths (van den Oord et al., 2016)."""

    def __init__(self, config: VITSConfig, layers: int) -> None:
        super().__init__()
        width = config.width
        self.speaker = nn.Linear(config.speaker_width, 2 * width * layers)
        self.convs = nn.ModuleList(PackedConv(width, _KERNEL, outputs=2 * width) for _ in range(layers))
        self.residuals = nn.ModuleList(nn.Linear(width, width) for _ in range(layers - 1))
        self.skip = nn.Linear(width * layers, width)

    def forward(self, x: Tensor, voices: Tensor, frames: Packing) -> Tensor:
        gated: list[Tensor] = []
        for index, offset in enumerate(self.speaker(voices).chunk(len(self.convs), dim=1)):
            if gated:
                x = x + self.residuals[index - 1](gated[-1])
            signal, gate = (self.convs[index](x, frames) + frames.spread(offset)).chunk(2, dim=1)
            gated.append(signal.tanh() * gate.sigmoid())
        return self.skip(torch.cat(gated, dim=1))
