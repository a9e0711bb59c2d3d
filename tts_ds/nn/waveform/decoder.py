"""The waveform generator of HiFi-GAN (Kong et al., 2020) and of iSTFTNet (Kaneko et al., 2022)."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional

from tts_ds.audio import spectra
from tts_ds.errors import UserError
from tts_ds.nn.waveform.config import WaveformConfig
from tts_ds.nn.waveform.normed import NormedConv1d, Upsample
from tts_ds.nn.waveform.styled import StyledSnake

SLOPE = 0.1
_KERNEL = 7
# Spectra with more bins than this come from a single step, which spans many samples already.
_FEW_BINS = 65
# About those of speech's log magnitudes. Normalised weights would take long to grow that far.
_LOG_MEAN, _LOG_SPREAD = -2.0, 4.0
_LOUDEST_LOG_MAGNITUDE = 6.0


class WaveformDecoder(nn.Module):
    """A convolutional network that upsamples frames to samples, directly or through spectra."""

    def __init__(self, config: WaveformConfig, inputs: int, hop_length: int, style_width: int = 0) -> None:
        """Build the decoder. A `style_width` makes it StyleTTS 2's, which takes styles and shapes a harmonic source."""
        super().__init__()
        rates = config.upsample_rates
        self._hop = _hop_left(config, hop_length)
        self._makes_spectra = config.decoder == "istft"
        bins = spectra.OVERLAP * self._hop // 2 + 1 if self._makes_spectra else 1
        widths = [max(1, config.decoder_width >> stage) for stage in range(len(rates) + 1)]
        self.into = (
            NormedConv1d(inputs, widths[0], _KERNEL) if inputs != widths[0] or not style_width else nn.Identity()
        )
        self.stages = nn.ModuleList(
            _Stage(config, widths[stage], widths[stage + 1], rate, style_width, bins, math.prod(rates[stage + 1 :]))
            for stage, rate in enumerate(rates)
        )
        self.out = NormedConv1d(
            widths[-1], 2 * bins if self._makes_spectra else bins, _KERNEL if bins <= _FEW_BINS else 1
        )

    def forward(
        self, x: Tensor, offset: Tensor | None = None, style: Tensor | None = None, source: Tensor | None = None
    ) -> Tensor:
        """Decode (clips, inputs, frames) to (clips, frames * hop_length) samples in float32.

        `offset` is (clips, decoder_width), `style` (clips, style_width), and `source` shaped like the result.
        """
        x = self.into(x) if offset is None else self.into(x) + offset[:, :, None]
        heard, base = (None, None) if source is None else self._heard(source)
        for stage in self.stages:
            x = stage(x, style, heard)
        x = self.out(functional.leaky_relu(x, SLOPE)).float()
        if not self._makes_spectra:
            return x[:, 0].tanh()
        level, turn = x.transpose(1, 2).contiguous().chunk(2, dim=2)
        magnitude = (_LOG_MEAN + _LOG_SPREAD * level).clamp_max(_LOUDEST_LOG_MAGNITUDE).exp()
        # With no source, a turn of zero is a pulse in the middle of the window. At its edge the window would wipe
        # the pulse out, and the gradient would be mostly noise.
        phase = turn + (math.pi * (torch.arange(turn.shape[2], device=x.device) % 2) if base is None else base)
        return spectra.synthesised(magnitude * phase.cos(), magnitude * phase.sin(), self._hop)

    def _heard(self, source: Tensor) -> tuple[Tensor, Tensor | None]:
        """Return the harmonic excitation as (clips, bins, steps) for the upsampling stages, and its phase for iSTFT."""
        if not self._makes_spectra:
            return source[:, None], None
        spectrum = spectra.analysed(source, self._hop)[:, :-1]
        return spectra.magnitudes(spectrum).log1p().mT, spectrum.angle()


class _Stage(nn.Module):
    def __init__(
        self, config: WaveformConfig, inputs: int, width: int, rate: int, style_width: int, bins: int, later_rate: int
    ) -> None:
        super().__init__()
        self.upsample = Upsample(inputs, width, rate)
        self.blocks = nn.ModuleList(_Residual(config, width, kernel, style_width) for kernel in config.residual_kernels)
        if style_width:
            self.source = NormedConv1d(bins, width, 2 * later_rate - 1, stride=later_rate)
            self.source_block = _Residual(config, width, config.residual_kernels[-1], style_width)

    def forward(self, x: Tensor, style: Tensor | None, source: Tensor | None) -> Tensor:
        x = self.upsample(functional.leaky_relu(x, SLOPE))
        if source is not None:
            x = x + self.source_block(self.source(source), style)
        first, *others = (block(x, style) for block in self.blocks)
        return sum(others, first) / len(self.blocks)


class _Residual(nn.Module):
    def __init__(self, config: WaveformConfig, width: int, kernel: int, style_width: int) -> None:
        super().__init__()
        dilations = [step for dilation in config.residual_dilations for step in (dilation, 1)]
        self.convs = nn.ModuleList(NormedConv1d(width, width, kernel, dilation) for dilation in dilations)
        self.snakes = nn.ModuleList(StyledSnake(width, style_width) for _ in dilations if style_width)

    def forward(self, x: Tensor, style: Tensor | None) -> Tensor:
        def layer(index: int, inner: Tensor) -> Tensor:
            return self.convs[index](
                self.snakes[index](inner, style) if self.snakes else functional.leaky_relu(inner, SLOPE)
            )

        for first in range(0, len(self.convs), 2):
            x = x + layer(first + 1, layer(first, x))
        return x


def _hop_left(config: WaveformConfig, hop_length: int) -> int:
    """Return how many samples each step of the decoder's last stage stands for, or raise UserError if none fits."""
    product = math.prod(config.upsample_rates)
    if hop_length % product or (config.decoder == "hifigan" and product != hop_length):
        wanted = "equal" if config.decoder == "hifigan" else "divide"
        raise UserError(
            f"model.upsample_rates multiply to {product}, and audio.hop_length is {hop_length}. "
            f"For model.decoder={config.decoder}, choose rates whose product will {wanted} it."
        )
    return hop_length // product
