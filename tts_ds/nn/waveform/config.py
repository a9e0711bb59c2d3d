"""The keys under `model.` that families which make their own waveforms share. The defaults are HiFi-GAN V1's."""

from dataclasses import dataclass
from typing import Literal

from tts_ds.config.validation import bounded, require_odd


@dataclass(frozen=True)
class AdversarialConfig:
    """The settings of the discriminators and the losses that train a generator of waveforms."""

    # Seconds of each clip that the decoder trains on.
    segment_seconds: float = bounded(0.37, above=0, at_most=60)
    # Seconds of each training segment that the discriminators hear. Unset: all.
    judged_seconds: float | None = bounded(None, above=0)
    # Period, in samples, of each period discriminator.
    periods: tuple[int, ...] = bounded((2, 3, 5, 7, 11), at_least=1)
    # Channels of each layer of a period discriminator.
    period_widths: tuple[int, ...] = bounded((32, 128, 512, 1024), at_least=1)

    # Weight of the mel loss.
    mel_weight: float = bounded(45.0, at_least=0)
    # Weight of the adversarial loss.
    adversarial_weight: float = bounded(1.0, at_least=0)
    # Weight of the feature-matching loss.
    feature_weight: float = bounded(2.0, at_least=0)


@dataclass(frozen=True)
class WaveformConfig(AdversarialConfig):
    """The settings of a waveform decoder, its discriminators and its losses."""

    # The waveform decoder: `hifigan` upsamples to samples; `istft` predicts spectra, and is faster.
    decoder: Literal["hifigan", "istft"] = "hifigan"
    # Channels at the waveform decoder's input. Each upsampling halves them.
    decoder_width: int = bounded(512, at_least=1)
    # The decoder's upsampling factors. Their product equals `audio.hop_length`, or for `istft` divides it.
    upsample_rates: tuple[int, ...] = bounded((8, 8, 2, 2), at_least=1)
    # Kernel sizes of the residual blocks after each upsampling.
    residual_kernels: tuple[int, ...] = bounded((3, 7, 11), at_least=1)
    # Dilations within each residual block of the decoder.
    residual_dilations: tuple[int, ...] = bounded((1, 3, 5), at_least=1)

    def __post_init__(self) -> None:
        require_odd(self, "residual_kernels")
