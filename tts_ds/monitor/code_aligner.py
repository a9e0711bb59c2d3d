"""The small aligner that the monitor trains to check transcripts, for a model that reads codec codes and no audio."""

import torch
from torch import Tensor

from tts_ds.contract import Loss
from tts_ds.nn.aligner import Aligned, Aligner
from tts_ds.nn.alignment import best_durations
from tts_ds.nn.durations import duration_deviance
from tts_ds.nn.packing import Packing
from tts_ds.nn.tokens import Tokens

# This brings log-probabilities to the size of the mel aligner's scores, for which the prior was made.
_SCORE_SCALE = 0.25
# The usual codes. The reference aligner's minimum number of updates was found to be enough for these.
_CODEBOOK_SIZE, _FRAME_RATE = 2048, 12.5


def slowness(codebook_size: int, frame_rate: float) -> float:
    """Return by what factor the monitor's aligner needs more updates with this codec, to meet each code as often."""
    return max(1.0, codebook_size / _CODEBOOK_SIZE * _FRAME_RATE / frame_rate)


class CodeAligner(Aligner):
    """An aligner in which each symbol predicts the codes of the first codebook, in place of a spectrum."""

    def fit(self, text: Tokens, codes: Tensor, frames: Packing, prior: float = 0.0) -> Aligned:
        """Align texts with their packed codes, which are (frames,) int64.

        The caller repeats the codes up to the frame rate of a mel, since a clip can have fewer codes than symbols.
        """
        tokens = text.with_edges()
        logits, predicted = self._read(tokens)
        chances = logits.log_softmax(1)
        with torch.no_grad():
            padded = tokens.packing.pad(chances)
            scores = _SCORE_SCALE * padded.gather(2, frames.pad(codes)[:, None].expand(-1, padded.shape[1], -1))
        durations = best_durations(scores, tokens.packing, frames, prior)
        error = -chances[torch.repeat_interleave(durations, output_size=frames.rows), codes]
        losses = {
            "alignment": Loss(frames.sum(error), "frames"),
            "duration": Loss(tokens.packing.sum(duration_deviance(durations, predicted)), "tokens"),
        }
        return Aligned(tokens, durations, predicted.detach(), scores, losses)
