"""The keys under `model.` for the vocoder family. The defaults are those of Vocos."""

from dataclasses import dataclass
from typing import Literal

from tts_ds.config.validation import bounded
from tts_ds.errors import UserError
from tts_ds.nn.waveform.config import AdversarialConfig


@dataclass(frozen=True)
class VocoderModelConfig(AdversarialConfig):
    """The settings of a vocoder. The comment above each field describes its key."""

    # The generator: `vocos` predicts spectra and trains against discriminators; `source_filter` shapes pulses and
    # noise, and needs none.
    generator: Literal["vocos", "source_filter"] = "vocos"
    # Published weights for the `vocos` generator to start from: vocos, a folder or a hub name.
    pretrained: str | None = None
    # Width of the generator's ConvNeXt blocks.
    width: int = bounded(512, at_least=1)
    # Inner width of those blocks.
    inner_width: int = bounded(1536, at_least=1)
    # Number of those blocks.
    layers: int = bounded(8, at_least=1)
    # Frequency bands of the filters of `source_filter`.
    bands: int = bounded(64, at_least=2)
    # How much `source_filter` deepens its filters' peaks and valleys in synthesis, which training leaves too smooth.
    postfilter: float = bounded(0.15, at_least=0, at_most=1)
    # Chance that a training mel is blurred and noised, as an acoustic model's are.
    blur: float = bounded(0.0, at_least=0, at_most=1)

    # Window length, in samples, of each spectrogram discriminator.
    resolution_windows: tuple[int, ...] = bounded((512, 1024, 2048), at_least=1)
    # Channels of a spectrogram discriminator.
    resolution_width: int = bounded(32, at_least=1)
    segment_seconds: float = bounded(0.68, above=0, at_most=60)

    def __post_init__(self) -> None:
        if self.pretrained and self.generator != "vocos":
            raise UserError("model.pretrained is for Vocos's generator. Unset it, or add model.generator=vocos.")
