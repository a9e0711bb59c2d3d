"""The keys under `model.` for the gradtts family. The defaults are the published model's."""

from dataclasses import dataclass
from typing import Literal

from tts_ds.config.validation import bounded, require_multiple
from tts_ds.errors import UserError


@dataclass(frozen=True)
class GradTTSConfig:
    text_width: int = bounded(192, at_least=2)
    # The text encoder: the width of its feed-forward layers, its layers and its heads.
    text_inner_width: int = bounded(768, at_least=1)
    text_layers: int = bounded(6, at_least=0)
    text_heads: int = bounded(2, at_least=1)
    # Convolutions before that encoder, the duration predictor's width, and that of a speaker's embedding.
    prenet_layers: int = bounded(3, at_least=0)
    duration_width: int = bounded(256, at_least=1)
    speaker_width: int = bounded(64, at_least=1)
    # Its random numbers do not follow from the clip, so with dropout a run depends on its ranks.
    dropout: float = bounded(0.0, at_least=0, below=1)
    # Whether a blank lies between any two tokens. Each takes a frame, which leaves too few below some 80 a second.
    blanks: bool = True
    # The alignment's pull towards an even pace fades out over this many updates.
    prior_updates: int = bounded(2000, at_least=0)

    # The U-Net's channels at each resolution, from the finest.
    unet_widths: tuple[int, ...] = bounded((64, 128, 256), at_least=1)
    attention_heads: int = bounded(4, at_least=1)
    attention_head_width: int = bounded(32, at_least=1)
    # SiLU is faster on a CPU.
    activation: Literal["mish", "silu"] = "mish"
    # The decoder trains on this much of each clip.
    segment_seconds: float = bounded(2.0, above=0, at_most=60)
    # The rate at which noise is added rises from the one to the other.
    beta_start: float = bounded(0.05, above=0)
    beta_end: float = bounded(20.0, above=0)
    # The model works on log mels less this.
    mel_mean: float = -5.0

    # Defaults for synthesis. The temperature scales the first noise, so it is the inverse of the paper's.
    steps: int = bounded(10, at_least=1)
    temperature: float = bounded(0.667, at_least=0)

    def __post_init__(self) -> None:
        require_multiple(self, "text_width", 2 * self.text_heads, "twice model.text_heads")
        if self.beta_end <= self.beta_start:
            raise UserError(f"model.beta_end is {self.beta_end:g}. Set it above model.beta_start.")
