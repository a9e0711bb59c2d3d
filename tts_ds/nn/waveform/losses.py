"""The losses between a real and a generated waveform. Each is a mean within its clip, and is averaged over clips."""

from collections.abc import Iterable, Mapping

import torch
from torch import Tensor, nn

from tts_ds.audio.mel import MelSettings, MelSpectrogram
from tts_ds.batch import Batch, Draws
from tts_ds.contract import Loss, Output
from tts_ds.nn.waveform.config import AdversarialConfig
from tts_ds.transfer import to_device

DISCRIMINATOR = "discriminator"
_DITHER = 2.0**-15
# The relativistic loss stops growing here (Li et al., 2022).
_TRUNCATION = 0.04


class WaveformLosses:
    """The mel, adversarial and feature-matching losses of a waveform decoder. Waveforms are (clips, samples)."""

    def __init__(self, config: AdversarialConfig, mel: MelSettings, is_relativistic: bool = False) -> None:
        self._config = config
        self._mel = MelSpectrogram(mel)
        self._is_relativistic = is_relativistic

    def of_generator(self, real: Tensor, made: Tensor, draws: Draws, discriminators: Iterable[nn.Module]) -> Output:
        """Return the decoder's losses, and both waveforms for the discriminators' turn.

        With no discriminators, there is only the mel loss.
        """
        config, real, made = self._config, dithered(real, draws), dithered(made, draws)
        losses = {"mel": Loss(self._mel_error(real, made), "clips", config.mel_weight)}
        real, made = self._judged(real, draws), self._judged(made, draws)
        fooled, features = [], []
        for discriminator in discriminators:
            with torch.no_grad():
                of_real = discriminator(real)
            of_made = discriminator(made)
            fooled.append(squared_miss(of_made[-1], 1) + self._relativistic(of_made[-1], of_real[-1]))
            features += [(found - wanted).abs().float().mean(1) for found, wanted in zip(of_made, of_real, strict=True)]
        if fooled:
            losses["adversarial"] = Loss(torch.stack(fooled).sum(0), "clips", config.adversarial_weight)
            losses["features"] = Loss(torch.stack(features).sum(0), "clips", config.feature_weight)
        return Output(losses, {"real": real, "made": made})

    def of_discriminators(self, handover: Mapping[str, Tensor], discriminators: Iterable[nn.Module]) -> Output:
        """Return the discriminators' loss on the real and the generated waveforms that `of_generator` handed over."""
        both, errors = torch.cat([handover["real"], handover["made"]]), []
        for discriminator in discriminators:
            real, made = discriminator(both)[-1].chunk(2)
            errors.append(squared_miss(real, 1) + squared_miss(made, 0) + self._relativistic(real, made))
        return Output({"discrimination": Loss(torch.stack(errors).sum(0), "clips")})

    def whole_clip_errors(self, batch: Batch, made: Iterable[Tensor], draws: Draws) -> Tensor:
        """Return the (clips,) mel loss between each whole recording and a (samples,) waveform that was made for it."""
        dither, errors = dithered(torch.zeros_like(batch.waveform), draws), []
        for index, waveform in enumerate(made):
            span = slice(index, index + 1), slice(min(len(waveform), int(batch.sample_lengths[index])))
            errors.append(self._mel_error(batch.waveform[span] + dither[span], waveform[span[1]] + dither[span]))
        return torch.cat(errors)

    def _mel_error(self, real: Tensor, made: Tensor) -> Tensor:
        lengths = torch.full((len(real),), real.shape[1])
        return (self._mel(made, lengths) - self._mel(real, lengths)).abs().mean((1, 2))

    def _judged(self, waveform: Tensor, draws: Draws) -> Tensor:
        """Return the random stretch of each waveform that the discriminators hear."""
        seconds, samples = self._config.judged_seconds, waveform.shape[1]
        if seconds is None or (judged := max(1, round(seconds * self._mel.settings.sample_rate))) >= samples:
            return waveform
        starts = to_device((draws.uniform("judged") * (samples - judged)).long(), waveform.device)
        return waveform.gather(1, starts[:, None] + torch.arange(judged, device=waveform.device))

    def _relativistic(self, higher: Tensor, lower: Tensor) -> Tensor | float:
        """Return the relativistic loss: the squared shortfall of `higher - lower` below its median in each clip."""
        if not self._is_relativistic:
            return 0.0
        lead = higher.float() - lower.float()
        shortfall = (lead - lead.sort(dim=1).values[:, (lead.shape[1] - 1) // 2, None]).clamp_max(0)
        return (2 * shortfall.square().mean(1)).clamp_max(_TRUNCATION)


def dithered(waveform: Tensor, draws: Draws) -> Tensor:
    """Add noise as faint as the rounding to 16 bits. A clip's real and generated waveforms get the same noise.

    Digital silence would be a bottomless target for the mel loss, and an easy win for a discriminator.
    """
    return waveform + _DITHER * draws.normal("dither", waveform.shape[1])


def squared_miss(scores: Tensor, wanted: float) -> Tensor:
    """Return each clip's least-squares adversarial loss: the mean squared distance of its scores from `wanted`."""
    return (scores.float() - wanted).square().mean(1)
