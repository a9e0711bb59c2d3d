"""An aligner and a duration predictor that learn from tokens and mels alone."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from tts_ds.batch import Batch
from tts_ds.contract import Alignment, Loss
from tts_ds.nn.convolution import ConvStack
from tts_ds.nn.durations import search
from tts_ds.nn.packing import Packing
from tts_ds.nn.tokens import Tokens

# About the standard deviation of log mels around a clip's mean.
_MEL_SPREAD = 2.0
_INITIAL_DURATION = 4.0
_LONGEST_DURATION = 1000.0


@dataclass(frozen=True)
class Aligned:
    """What the aligner found. Its tokens include the blank at each end of a text."""

    tokens: Tokens
    durations: Tensor  # (tokens,) int64 frames
    predicted: Tensor  # (tokens,) float32 frames, from the text alone
    log_likelihood: Tensor  # (clips, tokens, frames)
    losses: dict[str, Loss]

    def report(self) -> Alignment:
        """For the text's own tokens. The first and the last of them take the frames of the blanks."""
        packing = self.tokens.packing
        last = packing.device_lengths[:, None] - 3
        owner = torch.minimum(torch.arange(packing.longest, device=packing.device) - 1, last).clamp_min(0)

        def folded(values: Tensor) -> Tensor:
            padded = packing.pad(values)
            return torch.zeros_like(padded).scatter_add(1, owner, padded)[:, :-2]

        error = self.losses["alignment"].per_clip / packing.sum(self.durations)
        return Alignment(folded(self.durations), folded(self.predicted), self.log_likelihood[:, 1:-1], error)


class Aligner(nn.Module):
    """Predicts a spectrum for each token, finds the path on which they fit best, and learns its durations."""

    def __init__(self, vocabulary_size: int, n_mels: int, width: int = 64, layers: int = 2) -> None:
        super().__init__()
        self.embedding = nn.Embedding(vocabulary_size + 1, width)
        # A narrow view keeps each token on its own sound.
        self.encoder = ConvStack(width, layers, kernel=3)
        self.spectrum = nn.Linear(width, n_mels)
        self.duration_encoder = ConvStack(width, layers, kernel=5)
        self.log_duration = nn.Linear(width, 1)
        for head, start in ((self.spectrum, 0.0), (self.log_duration, math.log(_INITIAL_DURATION))):
            nn.init.normal_(head.weight, std=0.01 / math.sqrt(width))
            nn.init.constant_(head.bias, start)

    def fit(self, text: Tokens, mel: Tensor, frames: Packing, prior: float = 0.0) -> Aligned:
        """Align `text` with the packed (frames, n_mels) log mels.

        `prior`, from 0 to 1, pulls the path towards an even pace. Fade it out over the first few hundred updates.
        """
        tokens = text.with_edges()
        spectra, predicted = self._read(tokens)
        # A clip's mean holds its voice and its microphone, of which the text says nothing.
        target = (mel - frames.spread(frames.mean(mel))) / _MEL_SPREAD
        log_likelihood = _log_likelihood(tokens.packing.pad(spectra.detach()), frames.pad(target))
        scores = log_likelihood + prior * _diagonal_prior(tokens.packing, frames) if prior else log_likelihood
        durations = tokens.packing.pack(search(scores, tokens.packing.lengths, frames.lengths))

        error = (spectra.repeat_interleave(durations, dim=0, output_size=frames.rows) - target).square().mean(1)
        # The gamma deviance is least at the mean duration. A squared error of logs would make speech too fast.
        ratio = durations.clamp_min(1) / predicted
        losses = {
            "alignment": Loss(frames.sum(error), "frames"),
            "duration": Loss(tokens.packing.sum(ratio - ratio.log() - 1), "tokens"),
        }
        return Aligned(tokens, durations, predicted.detach(), log_likelihood, losses)

    def align(self, batch: Batch) -> Alignment:
        frames = Packing(batch.frame_lengths, batch.device)
        return self.fit(Tokens.of_batch(batch), frames.pack(batch.mel), frames).report()

    def predict(self, text: Tokens) -> tuple[Tensor, ...]:
        """For each text, (tokens + 2,) float32 frames: a blank, its tokens, and a blank."""
        tokens = text.with_edges()
        return tokens.packing.split(self._read(tokens)[1])

    def _read(self, tokens: Tokens) -> tuple[Tensor, Tensor]:
        hidden = self.encoder(self.embedding(tokens.ids), tokens.packing)
        log_duration = self.log_duration(self.duration_encoder(hidden.detach(), tokens.packing)).float().squeeze(1)
        return self.spectrum(hidden).float(), log_duration.clamp_max(math.log(_LONGEST_DURATION)).exp()


def _log_likelihood(spectra: Tensor, target: Tensor) -> Tensor:
    """(clips, tokens, frames) under unit Gaussians, per mel bin and up to a constant."""
    squares = spectra.square().sum(2)[:, :, None] + target.square().sum(2)[:, None, :]
    return torch.baddbmm(squares, spectra, target.transpose(1, 2), beta=-0.5) / target.shape[2]


def _diagonal_prior(tokens: Packing, frames: Packing) -> Tensor:
    """(clips, tokens, frames) a Gaussian around the diagonal, as wide as a binomial over the tokens."""

    def progress(packing: Packing) -> Tensor:
        return (torch.arange(packing.longest, device=packing.device) + 0.5) / packing.device_lengths[:, None]

    distance = progress(tokens)[:, :, None] - progress(frames)[:, None, :]
    return distance.square() * (-2 * tokens.device_lengths[:, None, None])
