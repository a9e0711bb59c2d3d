"""The keys under `model.` for the vits family, beside those of nn/waveform/config.py. The defaults are published."""

from dataclasses import dataclass

from tts_ds.config.validation import bounded, require_multiple
from tts_ds.nn.waveform.config import WaveformConfig


@dataclass(frozen=True)
class VITSConfig(WaveformConfig):
    # The widths of the encoders and flows, of the latents, and of a speaker's embedding.
    width: int = bounded(192, at_least=2)
    latent_width: int = bounded(192, at_least=2)
    speaker_width: int = bounded(256, at_least=1)
    # The text encoder: the width of its feed-forward layers, its layers and its heads.
    text_inner_width: int = bounded(768, at_least=1)
    text_layers: int = bounded(6, at_least=0)
    text_heads: int = bounded(2, at_least=1)
    # In the text encoder. Its random numbers do not follow from the clip, so with it a run depends on its ranks.
    dropout: float = bounded(0.0, at_least=0, below=1)
    # The sizes of the posterior encoder, the flows, the duration predictor and the scale discriminator.
    posterior_layers: int = bounded(16, at_least=1)
    flows: int = bounded(4, at_least=1)
    flow_layers: int = bounded(4, at_least=1)
    duration_width: int = bounded(192, at_least=1)
    duration_flows: int = bounded(4, at_least=1)
    duration_layers: int = bounded(3, at_least=1)
    scale_widths: tuple[int, ...] = bounded((16, 64, 256, 1024, 1024), at_least=1)
    # Whether a blank lies between any two tokens. Each takes a frame, which leaves too few below some 80 a second.
    blanks: bool = True
    # The alignment's pull towards an even pace fades out over this many updates.
    prior_updates: int = bounded(2000, at_least=0)
    # Of the KL loss.
    kl_weight: float = bounded(1.0, at_least=0)

    # Defaults for synthesis: the scales of the noise in the latents and in the durations.
    temperature: float = bounded(0.667, at_least=0)
    duration_temperature: float = bounded(0.8, at_least=0)

    def __post_init__(self) -> None:
        super().__post_init__()
        require_multiple(self, "width", 2 * self.text_heads, "twice model.text_heads")
        require_multiple(self, "latent_width", 2, "each flow changes half of it")
