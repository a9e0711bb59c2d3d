"""The keys under `model.` for the vits family, beside those of nn/waveform/config.py. The defaults are the paper's."""

from dataclasses import dataclass

from tts_ds.config.validation import bounded, require_multiple
from tts_ds.nn.waveform.config import WaveformConfig


@dataclass(frozen=True)
class VITSConfig(WaveformConfig):
    """The settings of a vits model. The comment above each field describes its key."""

    # Width of the encoders and flows.
    width: int = bounded(192, at_least=2)
    # Channels of the latent frames.
    latent_width: int = bounded(192, at_least=2)
    # Width of a speaker's embedding.
    speaker_width: int = bounded(256, at_least=1)
    # Feed-forward width of the text encoder.
    text_inner_width: int = bounded(768, at_least=1)
    # Layers of the text encoder.
    text_layers: int = bounded(6, at_least=0)
    # Attention heads of the text encoder.
    text_heads: int = bounded(2, at_least=1)
    # Dropout rate of the text encoder. Above 0, results depend on the number of ranks.
    dropout: float = bounded(0.0, at_least=0, below=1)
    # Layers of the encoder from spectrograms to latents.
    posterior_layers: int = bounded(16, at_least=1)
    # Coupling steps of the flow between latents and text.
    flows: int = bounded(4, at_least=1)
    # WaveNet layers in each coupling step.
    flow_layers: int = bounded(4, at_least=1)
    # Width of the duration predictor.
    duration_width: int = bounded(192, at_least=1)
    # Spline steps in the duration predictor's flows.
    duration_flows: int = bounded(4, at_least=1)
    # Convolutions in each block of the duration predictor.
    duration_layers: int = bounded(3, at_least=1)
    # Channels of each layer of the scale discriminator.
    scale_widths: tuple[int, ...] = bounded((16, 64, 256, 1024, 1024), at_least=1)
    # Put a blank token between any two tokens. A clip then needs two frames for each of its tokens.
    blanks: bool = True
    # Updates over which the alignment search's diagonal prior fades out.
    prior_updates: int = bounded(2000, at_least=0)
    # Weight of the KL loss.
    kl_weight: float = bounded(1.0, at_least=0)

    # Default scale of the latents' noise in synthesis.
    temperature: float = bounded(0.667, at_least=0)
    # Scale of the durations' noise in synthesis.
    duration_temperature: float = bounded(0.8, at_least=0)

    def __post_init__(self) -> None:
        super().__post_init__()
        require_multiple(self, "width", 2 * self.text_heads, "twice model.text_heads")
        require_multiple(self, "latent_width", 2, "each flow changes half of it")
