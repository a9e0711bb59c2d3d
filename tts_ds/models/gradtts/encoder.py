"""Grad-TTS's text encoder."""

import math

from torch import Tensor, nn

from tts_ds.contract import ModelSetup
from tts_ds.models.gradtts.config import GradTTSConfig
from tts_ds.nn.convolution import ConvStack
from tts_ds.nn.durations import INITIAL_FRAMES, from_log_frames
from tts_ds.nn.text_encoder import TextTransformer, TokenEmbedding
from tts_ds.nn.tokens import Tokens


class Encoder(nn.Module):
    """A network that predicts a spectrum and a duration for each token, from the text and its speaker."""

    def __init__(self, config: GradTTSConfig, setup: ModelSetup) -> None:
        super().__init__()
        width = config.text_width
        self.embedding = TokenEmbedding(setup.vocabulary_size, width)
        self.prenet = ConvStack(width, config.prenet_layers, kernel=5)
        self.speaker = nn.Linear(config.speaker_width, width)
        self.transformer = TextTransformer(
            width, config.text_inner_width, config.text_layers, config.text_heads, config.dropout
        )
        self.spectrum = nn.Linear(width, setup.mel.n_mels)
        self.duration_input = nn.Linear(width, config.duration_width)
        self.duration_encoder = ConvStack(config.duration_width, layers=2, kernel=3)
        self.log_duration = nn.Linear(config.duration_width, 1)
        # Tokens that start alike leave the first alignments to the prior.
        for head, start in ((self.spectrum, 0.0), (self.log_duration, math.log(INITIAL_FRAMES / 2))):
            nn.init.normal_(head.weight, std=0.01 / math.sqrt(head.in_features))
            nn.init.constant_(head.bias, start)

    def forward(self, tokens: Tokens, voices: Tensor) -> tuple[Tensor, Tensor]:
        """Return (tokens, n_mels) spectra and (tokens,) frames, in float32. `voices` is (clips, speaker_width)."""
        packing = tokens.packing
        x = self.prenet(self.embedding(tokens), packing) + packing.spread(self.speaker(voices))
        x = self.transformer(x, packing)
        timing = self.duration_encoder(self.duration_input(x.detach()), packing)
        return self.spectrum(x).float(), from_log_frames(self.log_duration(timing).squeeze(1))
