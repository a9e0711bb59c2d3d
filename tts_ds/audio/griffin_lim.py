"""From a mel to sound with no trained vocoder: intelligible, but metallic."""

import math

import torch
from torch import Tensor
from torch.nn import functional
from torchaudio.functional import griffinlim

from tts_ds.audio.mel import MelSettings


class GriffinLim:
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
        """(frames, n_mels) to (frames * hop_length,) float32 on the host, turned down if it would clip."""
        n_fft, hop = self.settings.n_fft, self.settings.hop_length
        magnitude = (mel.float().cpu().clamp_max(self._loudest).exp() @ self._unfilter).clamp_min(0)
        # Silent frames at the end make even the shortest clip as long as the transform needs.
        magnitude = functional.pad(magnitude.T, (0, n_fft // hop + 1))
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(seed)
            waveform = griffinlim(
                magnitude, self._window, n_fft, hop, n_fft,
                power=1.0, n_iter=self.iterations, momentum=0.99, length=None, rand_init=True,
            )  # fmt: skip
        # The transform centres its first frame on the first sample, and BigVGAN's lies half a hop later.
        waveform = functional.pad(waveform, (n_fft // 2 - self.settings.margin, 0))[: len(mel) * hop]
        return waveform / waveform.abs().max().clamp_min(1.0)
