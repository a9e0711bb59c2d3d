"""The stochastic duration predictor: a flow over each token's log duration and a spare dimension."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from tts_ds.batch import Draws
from tts_ds.models.vits import spline
from tts_ds.models.vits.config import VITSConfig
from tts_ds.nn.convolution import PackedConv
from tts_ds.nn.durations import from_log_frames
from tts_ds.nn.packing import Packing
from tts_ds.utils.torch_private import untraced

_KERNEL = 3
# The values of its noise that a token's mean duration is taken over.
_COPIES = 16
# That noise repeats after so many tokens.
_NOISE_POSITIONS = 512


class StochasticDurations(nn.Module):
    """VITS's stochastic duration predictor, from which each token's number of frames is sampled.

    In its methods, `text` is (tokens, width), `voices` is (clips, speaker_width) and `noise` is (tokens, 2).
    """

    def __init__(self, config: VITSConfig) -> None:
        super().__init__()
        width = config.duration_width
        self.speaker = nn.Linear(config.speaker_width, width)
        self.text = _Separable(config, config.width, width)
        self.flow = _PairFlow(config)
        # Durations are whole numbers. These learn which fraction to take off them, and the spare dimension.
        self.durations = _Separable(config, 1, width)
        self.posterior = _PairFlow(config)

    def bound(self, durations: Tensor, text: Tensor, voices: Tensor, tokens: Packing, noise: Tensor) -> Tensor:
        """Return each token's loss: the variational bound on the negative log-likelihood of its duration."""
        condition, frames = self._condition(text, voices, tokens), durations.clamp_min(1).float()
        heard = condition + self.durations(frames.log()[:, None].to(text.dtype), tokens)
        (logit, spare), posterior_stretch = self.posterior(noise.unbind(1), heard, tokens)
        log_posterior = (
            -noise.square().sum(1) / 2
            - posterior_stretch
            - functional.logsigmoid(logit)
            - functional.logsigmoid(-logit)
        )
        log_frames = (frames - 1 + torch.sigmoid(-logit)).clamp_min(1e-5).log()
        (first, second), stretch = self.flow((log_frames, spare), condition, tokens)
        return (first.square() + second.square()) / 2 - stretch + log_frames + log_posterior

    def sample(
        self, text: Tensor, voices: Tensor, tokens: Packing, noise: Tensor, temperature: float | Tensor
    ) -> Tensor:
        """Sample each token's frames, in float32. The temperature changes their variety, and not the pace."""
        condition = self._condition(text, voices, tokens)
        frames = self._frames(noise * temperature, condition, tokens)
        if not isinstance(temperature, Tensor) and temperature == 1:
            return frames
        # Less noise in the log of a duration lowers its mean, so each text is stretched back to its mean length.
        natural, tempered = (tokens.sum(self._mean_frames(condition, tokens, scale)) for scale in (1.0, temperature))
        return frames * (natural / tempered)[tokens.clip]

    def mean(self, text: Tensor, voices: Tensor, tokens: Packing) -> Tensor:
        """Return each token's mean number of frames, over what `sample` gives at temperature 1."""
        return self._mean_frames(self._condition(text, voices, tokens), tokens, 1.0)

    def _frames(self, noise: Tensor, condition: Tensor, tokens: Packing) -> Tensor:
        log_frames, _ = self.flow.invert(noise.unbind(1), condition, tokens)
        return from_log_frames(log_frames).ceil().clamp_min(1)

    def _mean_frames(self, condition: Tensor, tokens: Packing, temperature: float | Tensor) -> Tensor:
        """Return each token's mean number of frames over fixed noise, from one pass over copies of the texts."""
        copies = tokens.copies(_COPIES)
        with untraced():
            even = _even_noise(_NOISE_POSITIONS, tokens.device)
        noise = even[:, tokens.position % _NOISE_POSITIONS].flatten(0, 1)
        frames = self._frames(noise * temperature, condition.repeat(_COPIES, 1), copies)
        return frames.view(_COPIES, -1).mean(0)

    def _condition(self, text: Tensor, voices: Tensor, tokens: Packing) -> Tensor:
        return self.text(text.detach(), tokens, tokens.spread(self.speaker(voices.detach())))


def _even_noise(positions: int, device: torch.device) -> Tensor:
    """Return (copies, positions, 2): evenly spaced quantiles of the normal, in another order at each position."""
    quantiles = torch.special.ndtri((torch.arange(_COPIES, device=device) + 0.5) / _COPIES)
    orders = Draws([0], 0, device).uniforms("order", positions, 2, _COPIES)[0].argsort(dim=2, stable=True)
    return (quantiles / quantiles.std(correction=0))[orders].permute(2, 0, 1)


class _PairFlow(nn.Module):
    """A normalising flow of splines over two numbers for each token."""

    def __init__(self, config: VITSConfig) -> None:
        super().__init__()
        self.affine = _Affine()
        self.splines = nn.ModuleList(_Separable(config, 1, spline.PARAMETERS) for _ in range(config.duration_flows))
        for layer in self.splines:
            for parameter in layer.get_submodule("out").parameters():
                nn.init.zeros_(parameter)
        self._scale = 1 / math.sqrt(config.duration_width)

    def forward(self, pair: Sequence[Tensor], condition: Tensor, tokens: Packing) -> tuple[list[Tensor], Tensor]:
        """Transform a pair of (tokens,) values. Return the new pair, and the log of the Jacobian's determinant."""
        *values, stretch = self.affine(*pair, inverse=False)
        for index in range(len(self.splines)):
            changed, parameters = self._step(index, values, condition, tokens)
            values[changed], log_slope = spline.transform(values[changed], parameters)
            stretch = stretch + log_slope
        return values, stretch

    def invert(self, pair: Sequence[Tensor], condition: Tensor, tokens: Packing) -> Sequence[Tensor]:
        values = list(pair)
        for index in reversed(range(len(self.splines))):
            changed, parameters = self._step(index, values, condition, tokens)
            values[changed] = spline.invert(values[changed], parameters)
        return self.affine(*values, inverse=True)[:2]

    def _step(self, index: int, values: Sequence[Tensor], condition: Tensor, tokens: Packing) -> tuple[int, Tensor]:
        """Return which of the two values a step of the flow changes, and the parameters of its spline.

        The last step changes the first value, so that a flow of one step is enough.
        """
        changed = (len(self.splines) - 1 - index) % 2
        kept = values[1 - changed][:, None].to(condition.dtype)
        return changed, self.splines[index](kept, tokens, condition).float() * self._scale


class _Affine(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.offset = nn.Parameter(torch.zeros(2))
        self.log_scale = nn.Parameter(torch.zeros(2))

    def forward(self, first: Tensor, second: Tensor, inverse: bool) -> tuple[Tensor, ...]:
        x, scale = torch.stack([first, second], dim=1), self.log_scale.float().exp()
        x = (x - self.offset) / scale if inverse else x * scale + self.offset
        return *x.unbind(1), self.log_scale.float().sum()


class _Separable(nn.Module):
    """Dilated, depth-separable convolutions between two projections."""

    def __init__(self, config: VITSConfig, inputs: int, outputs: int) -> None:
        super().__init__()
        width, layers = config.duration_width, range(config.duration_layers)
        self.into = nn.Linear(inputs, width)
        self.convs = nn.ModuleList(PackedConv(width, _KERNEL, width, dilation=_KERNEL**layer) for layer in layers)
        self.mixers = nn.ModuleList(
            nn.Sequential(nn.LayerNorm(width), nn.GELU(), nn.Linear(width, width), nn.LayerNorm(width), nn.GELU())
            for _ in layers
        )
        self.out = nn.Linear(width, outputs)

    def forward(self, x: Tensor, tokens: Packing, condition: Tensor | float = 0.0) -> Tensor:
        x = self.into(x) + condition
        for conv, mixer in zip(self.convs, self.mixers, strict=True):
            x = x + mixer(conv(x, tokens))
        return self.out(x)
