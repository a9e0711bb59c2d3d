"""An aligner and a duration predictor that learn from tokens and mels alone."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from tts_ds.batch import Batch
from tts_ds.contract import Alignment, Loss
from tts_ds.nn.alignment import MEL_SPREAD, best_durations, log_likelihood, without_blanks
from tts_ds.nn.convolution import ConvStack
from tts_ds.nn.durations import INITIAL_FRAMES, duration_deviance, from_log_frames
from tts_ds.nn.packing import Packing
from tts_ds.nn.tokens import LanguageEmbedding, Tokens

_LEAST_VARIANCE = 1.0


@dataclass(frozen=True)
class Aligned:
    """What the aligner found. Its tokens include the blank at each end of a text."""

    tokens: Tokens
    durations: Tensor  # (tokens,) int64 frames
    predicted: Tensor  # (tokens,) float32 frames, from the text alone
    log_likelihood: Tensor  # (clips, tokens, frames)
    losses: dict[str, Loss]

    def report(self) -> Alignment:
        error = self.losses["alignment"].per_clip / self.tokens.packing.sum(self.durations)
        return without_blanks(self.tokens, self.durations, self.predicted, self.log_likelihood, error)


class Aligner(nn.Module):
    """Predicts a spectrum for each token, finds the path on which they fit best, and learns its durations."""

    def __init__(
        self,
        vocabulary_size: int,
        n_mels: int,
        width: int = 64,
        layers: int = 2,
        languages: int = 0,
        kernel: int = 3,
        cepstra: int = 0,
    ) -> None:
        """It sees `kernel` tokens in each layer. Above 0, it fits so many `cepstra` in place of the mel bins."""
        super().__init__()
        self._cepstra = min(cepstra, n_mels)
        self.embedding = nn.Embedding(vocabulary_size + 1, width)
        self.language = LanguageEmbedding(languages, width) if languages else None
        # A narrow view keeps each token on its own sound.
        self.encoder = ConvStack(width, layers, kernel)
        self.spectrum = nn.Linear(width, self._cepstra or n_mels)
        self.duration_encoder = ConvStack(width, layers, kernel=5)
        self.log_duration = nn.Linear(width, 1)
        for head, start in ((self.spectrum, 0.0), (self.log_duration, math.log(INITIAL_FRAMES))):
            nn.init.normal_(head.weight, std=0.01 / math.sqrt(width))
            nn.init.constant_(head.bias, start)

    def fit(self, text: Tokens, mel: Tensor, frames: Packing, prior: float = 0.0) -> Aligned:
        """Align `text` with the packed (frames, n_mels) log mels.

        `prior`, from 0 to 1, pulls the path towards an even pace. Fade it out over the first few hundred updates.
        """
        tokens = text.with_edges()
        spectra, predicted = self._read(tokens)
        target = self._target(mel, frames)
        scores = log_likelihood(tokens.packing.pad(spectra), frames.pad(target))
        durations = best_durations(scores, tokens.packing, frames, prior)

        error = (spectra.repeat_interleave(durations, dim=0, output_size=frames.rows) - target).square().mean(1)
        losses = {
            "alignment": Loss(frames.sum(error), "frames"),
            "duration": Loss(tokens.packing.sum(duration_deviance(durations, predicted)), "tokens"),
        }
        return Aligned(tokens, durations, predicted.detach(), scores, losses)

    def fit_batch(self, batch: Batch, prior: float = 0.0) -> Aligned:
        frames = Packing(batch.frame_lengths, batch.device)
        return self.fit(Tokens.of_batch(batch), frames.pack(batch.mel), frames, prior)

    def align(self, batch: Batch) -> Alignment:
        return self.fit_batch(batch).report()

    def predict(self, text: Tokens) -> tuple[Tensor, ...]:
        """For each text, (tokens + 2,) float32 frames: a blank, its tokens, and a blank."""
        tokens = text.with_edges()
        return tokens.packing.split(self._read(tokens)[1])

    def _target(self, mel: Tensor, frames: Packing) -> Tensor:
        # A clip's mean holds its voice and its microphone, of which the text says nothing.
        centred = mel - frames.spread(frames.mean(mel))
        if not self._cepstra:
            return centred / MEL_SPREAD
        # With equal variances, the shape of a sound counts for more than its loudness.
        bins = (torch.arange(mel.shape[1], device=mel.device) + 0.5) * (math.pi / mel.shape[1])
        cepstra = centred @ torch.cos(bins[:, None] * torch.arange(self._cepstra, device=mel.device))
        return cepstra * frames.spread((frames.mean(cepstra.square()) + _LEAST_VARIANCE).rsqrt())

    def _read(self, tokens: Tokens) -> tuple[Tensor, Tensor]:
        x = self.embedding(tokens.ids)
        if self.language is not None:
            x = x + self.language(tokens.languages, tokens.packing)
        hidden = self.encoder(x, tokens.packing)
        log_duration = self.log_duration(self.duration_encoder(hidden.detach(), tokens.packing)).float().squeeze(1)
        return self.spectrum(hidden).float(), from_log_frames(log_duration)
