"""An aligner and a duration predictor that learn from tokens and mels alone."""

import math
from dataclasses import dataclass

from torch import Tensor, nn

from tts_ds.batch import Batch
from tts_ds.contract import Alignment, Loss
from tts_ds.nn.alignment import MEL_SPREAD, best_durations, log_likelihood, without_blanks
from tts_ds.nn.convolution import ConvStack
from tts_ds.nn.durations import INITIAL_FRAMES, duration_deviance, from_log_frames
from tts_ds.nn.packing import Packing
from tts_ds.nn.stacks import stack
from tts_ds.nn.tokens import LanguageEmbedding, Tokens
from tts_ds.utils.buckets import with_rows


@dataclass(frozen=True)
class Aligned:
    """The durations and losses that the aligner found for a batch.

    Each text has a blank token for silence at each end.
    """

    tokens: Tokens
    durations: Tensor  # (tokens,) int64 frames
    predicted: Tensor  # (tokens,) float32 frames, from the text alone
    log_likelihood: Tensor  # (clips, tokens, frames)
    losses: dict[str, Loss]

    def report(self) -> Alignment:
        """Return the alignment in the form that the monitor reads, without the blank tokens that take the silence."""
        error = self.losses["alignment"].per_clip / self.tokens.packing.sum(self.durations)
        return without_blanks(self.tokens, self.durations, self.predicted, self.log_likelihood, error)


class Aligner(nn.Module):
    """A network that predicts a spectrum for each token, finds the path on which those fit best, and learns its
    durations.
    """

    def __init__(self, vocabulary_size: int, n_mels: int, width: int = 64, layers: int = 2, languages: int = 0) -> None:
        super().__init__()
        self.embedding = nn.Embedding(vocabulary_size + 1, width)
        self.language = LanguageEmbedding(languages, width) if languages else None
        # A narrow view keeps each token on its own sound.
        self.encoder = ConvStack(width, layers, kernel=3)
        self.spectrum = nn.Linear(width, n_mels)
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
        # A clip's mean holds its voice and its microphone, of which the text says nothing.
        target = (mel - frames.spread(frames.mean(mel))) / MEL_SPREAD
        scores = log_likelihood(tokens.packing.pad(spectra), frames.pad(target))
        durations = best_durations(scores, tokens.packing, frames, prior)

        error = (spectra.repeat_interleave(durations, dim=0, output_size=frames.rows) - target).square().mean(1)
        losses = {
            "alignment": Loss(frames.sum(error), "frames"),
            "duration": Loss(tokens.packing.sum(duration_deviance(durations, predicted)), "tokens"),
        }
        return Aligned(tokens, durations, predicted.detach(), scores, losses)

    def fit_batch(self, batch: Batch, prior: float = 0.0) -> Aligned:
        """Align a batch's tokens with its mels."""
        frames = Packing(batch.frame_lengths, batch.device)
        return self.fit(Tokens.of_batch(batch), frames.pack(batch.mel), frames, prior)

    def align(self, batch: Batch) -> Alignment:
        """Align a batch, and return the result in the form that the monitor reads."""
        return self.fit_batch(batch).report()

    def predict(self, text: Tokens) -> tuple[Tensor, ...]:
        """Predict each text's durations, as (tokens + 2,) float32 frames, with the silence before and after it."""
        tokens = text.with_edges()
        return tokens.packing.split(self._read(tokens)[1])

    def _read(self, tokens: Tokens) -> tuple[Tensor, Tensor]:
        x = self.embedding(tokens.ids)
        if self.language is not None:
            x = x + self.language(tokens.languages, tokens.packing)
        return self._spectra_and_durations(tokens.packing, x)

    @stack()
    def _spectra_and_durations(self, tokens: Packing, x: Tensor) -> tuple[Tensor, Tensor]:
        rows = tokens.bucketed()
        hidden = self.encoder(with_rows(x, rows.rows), rows)
        log_duration = self.log_duration(self.duration_encoder(hidden.detach(), rows))[: tokens.rows, 0].float()
        return self.spectrum(hidden)[: tokens.rows].float(), from_log_frames(log_duration)
