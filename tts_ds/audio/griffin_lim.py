"""The Griffin-Lim vocoder, which needs no weights. Its speech is intelligible, but metallic."""

import math

import torch
from torch import Tensor
from torch.nn import functional

from tts_ds.audio.mel import MelSettings

# The momentum of the fast algorithm (Perraudin et al., 2013).
_MOMENTUM = 0.99
_TINY = 1e-16


class GriffinLim:
    """A vocoder that estimates a mel's phases by repeated Fourier transforms, with no trained network."""

    name = "griffin-lim"

    def __init__(self, settings: MelSettings, iterations: int = 32) -> None:
        self.settings = settings
        self.iterations = iterations
        filters = settings.filters()
        self._unfilter = torch.linalg.pinv(filters)
        self._window = torch.hann_window(settings.n_fft)
        # No signal within full scale has a higher mel. An untrained model can ask for one that overflows.
        self._loudest = math.log(self._window.sum() * filters.sum(0).max())

    def __call__(self, mel: Tensor, seed: int = 0) -> Tensor:
        """Turn a (frames, n_mels) mel into frames * hop_length samples on the host, turned down if they would clip."""
        n_fft, hop = self.settings.n_fft, self.settings.hop_length
        magnitude = (mel.float().cpu().clamp_max(self._loudest).exp() @ self._unfilter).clamp_min(0)
        # Silent frames at the end make even the shortest clip as long as the transform needs.
        magnitude = functional.pad(magnitude.T, (0, n_fft // hop + 1))
        waveform = self._with_phases(magnitude, seed)
        # The transform centres its first frame on the first sample, and BigVGAN's lies half a hop later.
        waveform = functional.pad(waveform, (n_fft // 2 - self.settings.margin, 0))[: len(mel) * hop]
        return waveform / waveform.abs().max().clamp_min(1.0)

    def _with_phases(self, magnitude: Tensor, seed: int) -> Tensor:
        """Return samples whose spectrogram comes near the (bins, frames) magnitudes.

        torchaudio's `griffinlim` starts from the global generator, which all threads share.
        """
        n_fft, hop = self.settings.n_fft, self.settings.hop_length
        phases = torch.rand(magnitude.shape, dtype=torch.complex64, generator=torch.Generator().manual_seed(seed))
        waveform = torch.istft(magnitude * phases, n_fft, hop, window=self._window)
        earlier = torch.zeros_like(phases)
        for _ in range(self.iterations):
            spectrogram = torch.stft(waveform, n_fft, hop, window=self._window, return_complex=True)
            ahead = spectrogram - _MOMENTUM / (1 + _MOMENTUM) * earlier
            phases = ahead / (ahead.abs() + _TINY)
            waveform = torch.istft(magnitude * phases, n_fft, hop, window=self._window)
            earlier = spectrogram
        return waveform
