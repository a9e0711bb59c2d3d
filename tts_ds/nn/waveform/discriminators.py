"""Discriminators of waveforms. Each gives its layers' outputs as (clips, values), and the last are its scores."""

import itertools
import math
from collections.abc import Iterable, Sequence

from torch import Tensor, nn
from torch.nn import functional

from tts_ds.audio import spectra
from tts_ds.nn.waveform.decoder import SLOPE
from tts_ds.nn.waveform.normed import NormedConv1d, NormedConv2d

_HOPS_A_WINDOW = 5


class Discriminator(nn.Module):
    """A stack of layers that scores a signal as real or generated, and also returns every layer's output."""

    def __init__(self, layers: Iterable[nn.Module]) -> None:
        super().__init__()
        self.layers = nn.ModuleList(layers)

    def view(self, x: Tensor) -> Tensor:
        """Rearrange the input as the first layer takes it. The rows of one clip must stay together."""
        return x

    def forward(self, heard: Tensor) -> list[Tensor]:
        x, outputs = self.view(heard), []
        for layer in self.layers:
            x = layer(x) if layer is self.layers[-1] else functional.leaky_relu(layer(x), SLOPE)
            outputs.append(x.reshape(len(heard), -1))
        return outputs


class PeriodDiscriminator(Discriminator):
    """A discriminator that hears every n-th sample, from each of the n starts (Kong et al., 2020)."""

    def __init__(self, period: int, widths: Sequence[int]) -> None:
        strided = [NormedConv1d(*pair, 5, stride=3) for pair in itertools.pairwise((1, *widths))]
        super().__init__([*strided, *_ending(widths[-1])])
        self._period = period

    def view(self, x: Tensor) -> Tensor:
        whole_periods = functional.pad(x, (0, -x.shape[1] % self._period))
        return whole_periods.unflatten(1, (-1, self._period)).mT.flatten(0, 1)[:, None]


class ScaleDiscriminator(Discriminator):
    """A discriminator that hears the samples in order, through long, grouped kernels (Kumar et al., 2019)."""

    def __init__(self, widths: Sequence[int]) -> None:
        strided = [
            NormedConv1d(inputs, outputs, 41, stride=4, groups=math.gcd(inputs, outputs, max(1, inputs // 4)))
            for inputs, outputs in itertools.pairwise(widths)
        ]
        super().__init__([NormedConv1d(1, widths[0], 15), *strided, *_ending(widths[-1])])

    def view(self, x: Tensor) -> Tensor:
        return x[:, None]


class ResolutionDiscriminator(Discriminator):
    """A discriminator that sees a spectrogram with windows of a given length (Jang et al., 2021)."""

    def __init__(self, window: int, width: int) -> None:
        narrowing = [NormedConv2d(width, width, (3, 9), (1, 2)) for _ in range(3)]
        ending = [NormedConv2d(width, width, (3, 3)), NormedConv2d(width, 1, (3, 3))]
        super().__init__([NormedConv2d(1, width, (3, 9)), *narrowing, *ending])
        self._window = max(window, _HOPS_A_WINDOW)

    def view(self, x: Tensor) -> Tensor:
        n_fft = 1 << self._window.bit_length()
        return spectra.magnitudes(spectra.analysed(x, self._window // _HOPS_A_WINDOW, self._window, n_fft))[:, None]


def _ending(width: int) -> list[nn.Module]:
    return [NormedConv1d(width, width, 5), NormedConv1d(width, 1, 3)]
