"""The lm's sampling of codes for several texts at once, frame by frame."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from tts_ds.models.lm.backbone import Decoder
from tts_ds.models.lm.layouts import Layout

# A first code that has filled most of the last second is a loop, and is drawn again without it.
_LOOP_SECONDS, _LOOP_SHARE = 1.0, 0.7
# A draw for each code, and one more for each frame's second try.
SPARE_DRAWS = 1


@dataclass(frozen=True)
class Sampling:
    """The settings with which codes are sampled."""

    temperature: float
    top_k: int
    top_p: float
    repetition_penalty: float
    guidance: float

    def draw(self, scores: Tensor, uniforms: Tensor) -> Tensor:
        """Sample one code for each clip from its (clips, codes) scores, using (clips,) uniform numbers in (0, 1)."""
        if not self.temperature:
            return scores.argmax(1)
        best, order = scores.topk(min(self.top_k or scores.shape[1], scores.shape[1]))
        totals = (best / self.temperature).softmax(1).cumsum(1)
        last_kept = (totals[:, :-1] < self.top_p * totals[:, -1:]).sum(1, keepdim=True)
        return order.gather(1, (totals < uniforms[:, None] * totals.gather(1, last_kept)).sum(1, keepdim=True))[:, 0]


class Sampled(NamedTuple):
    """The (frames, codebooks) codes of one clip so far."""

    codes: Tensor
    has_ended: bool
    is_cut_short: bool


class Generation:
    """The state of a batch while its codes are sampled.

    With guidance, the decoder holds each clip twice: first all with their texts, and then all without.
    """

    def __init__(
        self, layout: Layout, decoder: Decoder, sampling: Sampling, limits: Sequence[int], uniforms: Tensor, rate: float
    ) -> None:
        """Prepare to sample clips of at most `limits` frames, at `rate` frames a second.

        `uniforms` is (clips, more frames than any limit, codebooks + SPARE_DRAWS).
        """
        self._layout, self._decoder, self._sampling, self._uniforms = layout, decoder, sampling, uniforms
        self._window, self._frame = round(_LOOP_SECONDS * rate), 0
        clips, device = len(limits), uniforms.device
        self._limits = torch.tensor(limits, device=device)
        self._codes = torch.zeros(clips, max(limits) + 1, layout.codebooks, dtype=torch.int64, device=device)
        # A clip that has not ended counts one frame more than its limit.
        self._lengths = self._limits + 1

    def is_finished(self) -> bool:
        return not (self._lengths > self._frame).any()

    def run(self, frames: int | None = None) -> list[Sampled]:
        """Sample so many more frames, or else until all clips end, and return all that each clip has by then."""
        stop, hidden = math.inf if frames is None else self._frame + frames, self._decoder.hidden
        while self._frame < stop and not self.is_finished():
            hidden = self._layout.next_frame(hidden, self._choose, self._advance)
            self._frame += 1
        return [
            Sampled(codes[: min(length, limit, self._frame)], length <= self._frame, limit < length <= self._frame)
            for codes, length, limit in zip(self._codes, self._lengths.tolist(), self._limits.tolist(), strict=True)
        ]

    def _advance(self, x: Tensor) -> Tensor:
        self._decoder.step(x)
        return self._decoder.hidden

    def _choose(self, book: int, log_probabilities: Tensor) -> Tensor:
        """Sample and record each clip's code for one codebook of the current frame, with guidance and penalties."""
        sampling, frame, end = self._sampling, self._frame, self._layout.size
        scores, *without_text = log_probabilities.split(len(self._codes))
        scores = scores + sampling.guidance * (scores - without_text[0]) if without_text else scores.clone()
        said = self._codes[:, max(0, frame - self._window) : frame, book]
        # These are logarithms, so the penalty is a factor on the chance of a code from the last second.
        scores.scatter_(1, said, scores.gather(1, said) - torch.tensor(sampling.repetition_penalty).log())
        if not (book or frame):
            scores[:, end] = -torch.inf
        code = sampling.draw(scores, self._uniforms[:, frame, book])
        if not book:
            if sampling.temperature:
                is_looping = (said == code[:, None]).sum(1) >= _LOOP_SHARE * self._window
                other = sampling.draw(scores.scatter(1, code[:, None], -torch.inf), self._uniforms[:, frame, -1])
                code = other.where(is_looping, code)
            self._lengths = self._lengths.where(code != end, self._lengths.clamp_max(frame))
            code = code % end
        self._codes[:, frame, book] = code
        return code.repeat(1 + len(without_text))
