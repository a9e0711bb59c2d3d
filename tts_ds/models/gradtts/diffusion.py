"""The process that carries a mel to noise around its rough version, and the ODE that leads back.

It is written for the residual, the mel less the rough mel. At time t that is `signal * residual + sigma * noise`.
The U-Net gives `signal * noise - sigma * residual`, from which the score follows with no division by a small number.
"""

import math

import torch
from torch import Tensor, nn

from tts_ds.models.gradtts.config import GradTTSConfig
from tts_ds.models.gradtts.unet import UNet

_EARLIEST = 1e-5


class Diffusion(nn.Module):
    """Grad-TTS's diffusion decoder.

    Its mels are (clips, frames, n_mels), and its times (clips,) from 0 (clean) to 1.
    """

    def __init__(self, config: GradTTSConfig, n_mels: int) -> None:
        super().__init__()
        self._start, self._rise = config.beta_start, config.beta_end - config.beta_start
        self.unet = UNet(config, n_mels)

    def errors(
        self, mel: Tensor, prior_mean: Tensor, voices: Tensor, noise: Tensor, time: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Return two (clips, frames) squared errors: the U-Net's, and the score's as the paper weights it."""
        signal, sigma = self._scales(time)
        residual = mel - prior_mean
        predicted = self.unet(signal * residual + sigma * noise, prior_mean, voices, time)
        error = (predicted - (signal * noise - sigma * residual)).square().mean(2)
        return error, error * signal[:, 0].square()

    def reverse(self, prior_mean: Tensor, voices: Tensor, noise: Tensor, steps: int) -> Tensor:
        """Turn noise into a mel by Euler steps along the reverse ODE, each with the slope at its middle time."""
        residual = noise
        for step in range(steps):
            time = torch.full((len(prior_mean),), 1 - (step + 0.5) / steps, device=prior_mean.device)
            signal, sigma = self._scales(time)
            beta = self._start + self._rise * time[:, None, None]
            residual = residual - beta * signal / (2 * sigma * steps) * self.unet(residual, prior_mean, voices, time)
        return prior_mean + residual

    def time_at(self, noise: float) -> float:
        """Return the diffusion's time at which the noise's scale is this fraction of the signal's plus the noise's."""
        integral = math.log1p((noise / max(1 - noise, 1e-6)) ** 2)
        return min(1.0, (math.sqrt(self._start**2 + 2 * self._rise * integral) - self._start) / self._rise)

    def _scales(self, time: Tensor) -> tuple[Tensor, Tensor]:
        """Return the scales of the signal and of the noise at each time, as (clips, 1, 1)."""
        time = time.clamp_min(_EARLIEST)[:, None, None]
        integral = self._start * time + self._rise / 2 * time.square()
        return torch.exp(-integral / 2), torch.sqrt(-torch.expm1(-integral))
