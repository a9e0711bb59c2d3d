"""The keys under `model.` for the gradtts family. The defaults are the published model's."""

from dataclasses import dataclass
from typing import Literal

from tts_ds.config.validation import bounded, require_multiple
from tts_ds.errors import UserError


@dataclass(frozen=True)
class GradTTSConfig:
    """The settings of a gradtts model. The comment above each field describes its key."""

    # Width of the text encoder.
    text_width: int = bounded(192, at_least=2)
    # Feed-forward width of the text encoder.
    text_inner_width: int = bounded(768, at_least=1)
    # Layers of the text encoder.
    text_layers: int = bounded(6, at_least=0)
    # Attention heads of the text encoder.
    text_heads: int = bounded(2, at_least=1)
    # Convolutions before the text encoder.
    prenet_layers: int = bounded(3, at_least=0)
    # Width of the duration predictor.
    duration_width: int = bounded(256, at_least=1)
    # Width of a speaker's embedding.
    speaker_width: int = bounded(64, at_least=1)
    # Dropout rate. Above 0, results depend on the number of ranks.
    dropout: float = bounded(0.0, at_least=0, below=1)
    # Put a blank token between any two tokens. A clip then needs two frames for each of its tokens.
    blanks: bool = True
    # Updates over which the alignment search's diagonal prior fades out.
    prior_updates: int = bounded(2000, at_least=0)

    # Channels of the U-Net at each resolution, from the finest.
    unet_widths: tuple[int, ...] = bounded((64, 128, 256), at_least=1)
    # Attention heads of the U-Net.
    attention_heads: int = bounded(4, at_least=1)
    # Width of each attention head of the U-Net.
    attention_head_width: int = bounded(32, at_least=1)
    # Activation function of the U-Net: `mish`, or `silu`, which is faster on a CPU.
    activation: Literal["mish", "silu"] = "mish"
    # Seconds of each clip that the decoder trains on.
    segment_seconds: float = bounded(2.0, above=0, at_most=60)
    # Rate at which the diffusion adds noise at its start.
    beta_start: float = bounded(0.05, above=0)
    # Rate at which the diffusion adds noise at its end.
    beta_end: float = bounded(20.0, above=0)
    # Value subtracted from log mels, to centre them.
    mel_mean: float = -5.0

    # Default number of solver steps in synthesis.
    steps: int = bounded(10, at_least=1)
    # Default scale of the starting noise in synthesis: the inverse of the paper's temperature.
    temperature: float = bounded(0.667, at_least=0)

    def __post_init__(self) -> None:
        require_multiple(self, "text_width", 2 * self.text_heads, "twice model.text_heads")
        if self.beta_end <= self.beta_start:
            raise UserError(f"model.beta_end is {self.beta_end:g}. Set it above model.beta_start.")
