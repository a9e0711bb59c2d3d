"""The flow family's model of durations, which reads the whole sentence and its prompt's timing, and draws a rhythm."""

import torch
from torch import Tensor, nn

from tts_ds.batch import Draws
from tts_ds.contract import Loss
from tts_ds.models.flow.config import FlowConfig
from tts_ds.nn.aligner import Aligned
from tts_ds.nn.convolution import ConvStack
from tts_ds.nn.durations import duration_deviance, from_log_frames
from tts_ds.nn.packing import Packing
from tts_ds.nn.stacks import stack
from tts_ds.nn.text_encoder import TextTransformer
from tts_ds.nn.tokens import Tokens
from tts_ds.transfer import to_device
from tts_ds.utils.buckets import with_rows

# A prompt changes predicted durations by at most this factor, in case its text is wrong.
MAX_PROMPT_STRETCH = 2.0
_HEADS, _FLOW_LAYERS, _FLOW_STEPS = 2, 2, 8
# The takes that are drawn to measure the flow's own mean. The first is spoken.
_TAKES = 8
# About the spread of a duration around its mean, as a share of that. Longer ones than the limit are misaligned.
_SPREAD, _LONGEST_RATIO = 0.5, 8.0


class Rhythm(nn.Module):
    """A transformer that corrects the aligner's predicted durations, and a small flow that draws takes around those.

    The flow is over durations relative to their mean, and not over their logarithms. So its noise can be turned down
    to any temperature without changing the pace. In the methods, `predicted` is the aligner's (tokens,) frames, and
    `known` has the true frames of a prompt's tokens, and zeros elsewhere.
    """

    def __init__(self, config: FlowConfig, vocabulary_size: int) -> None:
        super().__init__()
        width = config.rhythm_width
        self.embedding = nn.Embedding(vocabulary_size + 1, width)
        self.timing = nn.Linear(3, width)
        self.encoder = TextTransformer(width, 2 * width, config.rhythm_layers, _HEADS, dropout=0.0)
        self.correction = nn.Linear(width, 1)
        self.noisy = nn.Linear(4, width)
        self.flow = ConvStack(width, _FLOW_LAYERS, kernel=3)
        self.velocity = nn.Linear(width, 1)
        nn.init.zeros_(self.correction.weight)
        nn.init.zeros_(self.correction.bias)

    def losses(self, aligned: Aligned, given_tokens: Tensor, draws: Draws) -> dict[str, Loss]:
        """Return the losses on each clip's durations, of which the first `given_tokens` are shown as a prompt's."""
        rows, found = aligned.tokens.packing, aligned.durations.clamp_min(1).float()
        is_hidden = rows.position >= to_device(given_tokens, rows.device)[rows.clip]
        context, mean = self._read(aligned.tokens, aligned.predicted, found * ~is_hidden)
        target = ((found / mean.detach()).clamp_max(_LONGEST_RATIO) - 1) / _SPREAD
        noise = rows.pack(draws.normal("rhythm", rows.longest))
        time = to_device(draws.uniform("rhythm time"), rows.device)[rows.clip]
        velocity = self._velocity(
            context.detach(), mean.detach(), torch.lerp(noise, target, time), time, is_hidden, rows
        )
        return {
            "rhythm": Loss(rows.sum(duration_deviance(found, mean) * is_hidden), "timed_tokens"),
            "rhythm_flow": Loss(rows.sum((velocity - (target - noise)).square() * is_hidden), "timed_tokens", 0.1),
        }

    def mean(self, tokens: Tokens, predicted: Tensor, known: Tensor | None = None) -> Tensor:
        """Return each token's mean number of frames, from the text and any durations that are known."""
        return self._read(tokens, predicted, torch.zeros_like(predicted) if known is None else known)[1]

    def sample(self, tokens: Tokens, predicted: Tensor, known: Tensor, draws: Draws, variety: float | Tensor) -> Tensor:
        """Draw each token's float32 frames. At a `variety` of 0 they are the means, and at 1 as varied as speech."""
        rows, is_hidden = tokens.packing, known == 0
        context, mean = self._read(tokens, predicted, known)
        copies, hidden = rows.copies(_TAKES), is_hidden.repeat(_TAKES)
        context, means = context.repeat(_TAKES, 1), mean.repeat(_TAKES)
        x = rows.pack(draws.normal("rhythm takes", rows.longest, _TAKES)).transpose(0, 1).flatten()
        for step in range(_FLOW_STEPS):
            time = torch.full_like(x, step / _FLOW_STEPS)
            x = x + self._velocity(context, means, x, time, hidden, copies) / _FLOW_STEPS
        takes = (means * (1 + variety * (_SPREAD * x).clamp_max(_LONGEST_RATIO - 1))).clamp_min(1).reshape(_TAKES, -1)
        # A small flow's draws are a few percent off their mean. So the take is stretched by what all of them lack.
        stretch = rows.sum(mean.clamp_min(1) * is_hidden) / rows.sum(takes.mean(0) * is_hidden)
        return takes[0] * stretch[rows.clip]

    def _read(self, tokens: Tokens, predicted: Tensor, known: Tensor) -> tuple[Tensor, Tensor]:
        """Return the (tokens, width) reading of each token in its sentence, and its mean number of frames."""
        rows, is_known = tokens.packing, (known > 0).float()
        # The prompt's pace is applied as it is, so that a model of one speaker follows it too. Its silence is left out.
        is_counted = is_known * (rows.position > 0)
        pace = (rows.sum(known * is_counted) + 1e-3) / (rows.sum(predicted * is_counted) + 1e-3)
        paced = predicted * pace.clamp(1 / MAX_PROMPT_STRETCH, MAX_PROMPT_STRETCH)[rows.clip]
        timing = torch.stack([predicted.log(), is_known, is_known * (known.clamp_min(1) / paced).log()], dim=1)
        x = self.embedding(tokens.ids)
        context, correction = self._encoded(rows, x + self.timing(timing.to(x.dtype)))
        return context, from_log_frames(paced.log() + correction)

    @stack()
    def _encoded(self, tokens: Packing, x: Tensor) -> tuple[Tensor, Tensor]:
        rows = tokens.bucketed()
        context = self.encoder(with_rows(x, rows.rows), rows)
        return context[: tokens.rows], self.correction(context)[: tokens.rows, 0].float()

    def _velocity(
        self, context: Tensor, mean: Tensor, x: Tensor, time: Tensor, is_hidden: Tensor, rows: Packing
    ) -> Tensor:
        inputs = torch.stack([2 * x * is_hidden, 4 * time - 2, 4 * x * time * is_hidden, mean.log()], dim=1)
        return self._through_flow(rows, context + self.noisy(inputs.to(context.dtype)))

    @stack()
    def _through_flow(self, tokens: Packing, x: Tensor) -> Tensor:
        rows = tokens.bucketed()
        return self.velocity(self.flow(with_rows(x, rows.rows), rows))[: tokens.rows, 0].float()
