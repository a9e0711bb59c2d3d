"""The networks of StyleTTS 2's first stage: the text encoder, the style encoder and the decoder."""

import itertools
import math

import torch
from torch import Tensor, nn
from torch.nn import functional

from tts_ds.audio.mel import MelSettings
from tts_ds.models.styletts2.config import StyleTTS2Config
from tts_ds.models.styletts2.contours import Contours
from tts_ds.models.styletts2.layers import SLOPE, AdaINBlock, BiLSTM
from tts_ds.nn.convolution import ConvStack
from tts_ds.nn.tokens import Tokens
from tts_ds.nn.waveform.decoder import WaveformDecoder
from tts_ds.nn.waveform.normed import NormedConv1d, NormedConv2d


class AcousticTextEncoder(nn.Module):
    """Convolutions and an LSTM that encode the tokens for the decoder."""

    def __init__(self, config: StyleTTS2Config, vocabulary_size: int) -> None:
        super().__init__()
        self.embedding = nn.Embedding(vocabulary_size + 1, config.width)
        self.convs = ConvStack(config.width, config.text_layers, kernel=5)
        self.lstm = BiLSTM(config.width, config.width)

    def forward(self, tokens: Tokens) -> Tensor:
        """Encode the tokens as (tokens, width)."""
        return self.lstm(self.convs(self.embedding(tokens.ids), tokens.packing), tokens.packing)


class StyleEncoder(nn.Module):
    """A convolutional network that sums up a stretch of a mel as one style vector."""

    def __init__(self, config: StyleTTS2Config) -> None:
        super().__init__()
        widths = config.style_encoder_widths
        self.into = NormedConv2d(1, widths[0], (3, 3))
        self.blocks = nn.Sequential(*(_Halving(*pair) for pair in itertools.pairwise(widths)))
        self.last = NormedConv2d(widths[-1], widths[-1], (5, 5))
        self.out = nn.Linear(widths[-1], config.style_width)

    def forward(self, mels: Tensor) -> Tensor:
        """Encode (clips, frames, n_mels) mels as (clips, style_width) styles."""
        x = self.into(mels[:, None]).contiguous(memory_format=torch.channels_last)
        x = self.last(functional.leaky_relu(self.blocks(x), SLOPE))
        return self.out(functional.leaky_relu(x.mean((2, 3)), SLOPE))


class _Halving(nn.Module):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.first = NormedConv2d(inputs, inputs, (3, 3), stride=(2, 2))
        self.second = NormedConv2d(inputs, outputs, (3, 3))
        self.shortcut = NormedConv2d(inputs, outputs, (1, 1)) if inputs != outputs else nn.Identity()

    def forward(self, x: Tensor) -> Tensor:
        inner = self.second(functional.leaky_relu(self.first(functional.leaky_relu(x, SLOPE)), SLOPE))
        return (inner + self.shortcut(functional.avg_pool2d(x, 2, ceil_mode=True))) / math.sqrt(2)


class StyledDecoder(nn.Module):
    """The network that makes a waveform from aligned text, pitch, energy and a style."""

    def __init__(self, config: StyleTTS2Config, mel: MelSettings) -> None:
        super().__init__()
        self._mel, self._harmonics = mel, config.harmonics
        width, style_width, reminder_width = config.frame_width, config.style_width, max(1, config.width // 8)
        self.contours = NormedConv1d(3, 3, 3, groups=3)
        self.first = AdaINBlock(config.width + 3, width, style_width)
        self.reminder = NormedConv1d(config.width, reminder_width, 1)
        outputs = [*[width] * (config.frame_blocks - 1), config.decoder_width]
        self.blocks = nn.ModuleList(AdaINBlock(width + reminder_width + 3, output, style_width) for output in outputs)
        self.waveform = WaveformDecoder(config, config.decoder_width, mel.hop_length, style_width)

    def forward(
        self, text: Tensor, contours: Contours, styles: Tensor, noise: Tensor, tune: Contours | None = None
    ) -> Tensor:
        """Decode (clips, frames, width) aligned text to (clips, samples), which is also the shape of `noise`.

        The harmonic source follows the pitch of `tune` if that is given, and else that of `contours`.
        """
        text, channels = text.mT, self.contours(contours.channels())
        x, reminder = self.first(torch.cat([text, channels], dim=1), styles), self.reminder(text)
        for block in self.blocks:
            x = block(torch.cat([x, reminder, channels], dim=1), styles)
        return self.waveform(x, style=styles, source=(tune or contours).source(self._harmonics, self._mel, noise))
