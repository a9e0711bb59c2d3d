"""Extra losses that teach text-to-audio alignment to a model whose text is only padded, as F5-TTS's is.

They leave the network itself unchanged.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional

from tts_ds.batch import Draws
from tts_ds.contract import Loss
from tts_ds.models.flow.backbones import Tap
from tts_ds.models.flow.config import FlowConfig
from tts_ds.nn.aligner import Aligned, Aligner
from tts_ds.nn.alignment import prior_strength
from tts_ds.nn.packing import Packing, repeated
from tts_ds.transfer import to_device

# Fused attention keeps no scores, so one head's are computed again, for this many frames of each clip.
_FRAMES_SCORED = 128


class AlignmentAid(nn.Module):
    """Two losses that teach a flow model with padded text, like F5-TTS, the alignment that a small aligner has found.

    One attention head must attend to each frame's token, and the output of that head's block must name the token.
    """

    def __init__(self, config: FlowConfig, aligner: Aligner, vocabulary_size: int) -> None:
        super().__init__()
        self._config, self.aligner = config, aligner
        self.token = nn.Linear(config.width, vocabulary_size + 1)

    def prior(self, update: int) -> float:
        """Return the strength, at this update, of the aligner's diagonal prior, which favours equal durations."""
        return prior_strength(update - self._config.aid_after, self._config.prior_updates)

    def strength(self, update: int) -> float:
        """Return the weight of the extra alignment losses: 1 for the first half of `aid_updates`, then falling to 0."""
        return min(1.0, max(0.0, 2 - 2 * (update - self._config.aid_after) / self._config.aid_updates))

    def losses(
        self, tap: Tap, aligned: Aligned, frames: Packing, dropped: Tensor, draws: Draws, update: int
    ) -> dict[str, Loss]:
        """Return the two extra losses that teach the model to align text with audio.

        They leave out clips whose text is `dropped`, a (clips,) bool on the host.
        """
        counted = to_device(frames.lengths * ~dropped, frames.device)
        errors = zip(("aid_attention", "aid_token"), self(tap, aligned, frames, draws), strict=True)
        return {name: Loss(error * counted, "frames", self.strength(update)) for name, error in errors}

    def forward(self, tap: Tap, aligned: Aligned, frames: Packing, draws: Draws) -> tuple[Tensor, Tensor]:
        """Return two (clips,) mean cross-entropies: of attending to each frame's aligned token, and of naming it."""
        steps = (torch.arange(_FRAMES_SCORED) + draws.uniform("aided frames")[:, None].double()) / _FRAMES_SCORED
        chosen = to_device((steps * frames.lengths[:, None]).long(), frames.device) + frames.offsets[:-1, None]
        token = torch.repeat_interleave(aligned.durations, output_size=frames.rows)[chosen]
        # The silence before a text goes to its first token, and that after it to the first filler.
        token_frame = (
            (aligned.tokens.packing.position[token] - 1).clamp_min(0).minimum(frames.device_lengths[:, None] - 1)
        )

        scores = _rows(tap.query, chosen).float() @ frames.pad(tap.key).float().mT * tap.key.shape[1] ** -0.5
        scores = scores.masked_fill(~frames.is_real[:, None], -torch.inf)
        logits = self.token(functional.layer_norm(_rows(tap.output, chosen), tap.output.shape[1:])).float()
        return _cross_entropy(scores, token_frame), _cross_entropy(logits, aligned.tokens.ids[token])


def _rows(rows: Tensor, chosen: Tensor) -> Tensor:
    return repeated(rows, chosen.flatten()).unflatten(0, chosen.shape)


def _cross_entropy(logits: Tensor, wanted: Tensor) -> Tensor:
    """Return each clip's mean cross-entropy, from (clips, frames, classes) logits and (clips, frames) targets."""
    return functional.cross_entropy(logits.flatten(0, 1), wanted.flatten(), reduction="none").view_as(wanted).mean(1)
