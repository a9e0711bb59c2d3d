"""The keys under `model.` for the flow family."""

from dataclasses import dataclass
from typing import Literal

from tts_ds.config import run_state
from tts_ds.config.validation import bounded, require_multiple, require_odd


@dataclass(frozen=True)
class FlowConfig:
    # How text reaches the frames: by a learned alignment, padded with filler tokens, or stretched evenly.
    alignment: Literal["monotonic", "filler", "stretch"] = "monotonic"
    # F5-TTS's diffusion transformer, or E2 TTS's transformer with U-Net skips.
    backbone: Literal["dit", "unett"] = "dit"

    width: int = bounded(512, at_least=2)
    layers: int = bounded(12, at_least=1)
    heads: int = bounded(8, at_least=1)
    # The inner width of the feed-forward layers, as a multiple of `width`.
    feed_forward_factor: int = bounded(2, at_least=1)
    # `published` is GELU, and Mish after the convolutions. SiLU for both is faster on a CPU.
    activation: Literal["published", "silu"] = "published"
    # How many heads get rotary positions. Unset: all.
    rotary_heads: int | None = bounded(None, at_least=0)
    # The two convolutions that give each frame its neighbourhood before the first layer.
    position_kernel: int = bounded(31, at_least=1)
    position_groups: int = bounded(16, at_least=1)
    # Its random numbers do not follow from the clip, so with dropout a run depends on its ranks.
    dropout: float = bounded(0.0, at_least=0, below=1)

    text_width: int = bounded(256, at_least=2)
    # ConvNeXt V2 blocks over the text.
    text_layers: int = bounded(4, at_least=0)
    # For `filler`: whether those blocks see zeros after the text, as from F5-TTS v1 on, or the filler's embedding.
    mask_filler: bool = True
    # For `filler`: losses that show attention where the text is fade out over this many updates. A resume may set it.
    aid_updates: int = bounded(0, at_least=0)
    # They count from this update. A resume that turns them on sets it.
    aid_after: int = run_state(0)
    # For `monotonic` and the aid: the aligner and its duration predictor.
    aligner_width: int = bounded(192, at_least=1)
    aligner_layers: int = bounded(2, at_least=1)
    # The aligner's pull towards an even pace fades out over this many updates.
    prior_updates: int = bounded(300, at_least=0)

    # The model works on (log mel - mel_mean) / mel_scale.
    mel_mean: float = -2.0
    mel_scale: float = bounded(2.0, above=0)
    # A span of at least this fraction of each clip is hidden and learned. The rest is its prompt.
    min_hidden_share: float = bounded(0.7, above=0, at_most=1)
    # The chance that a clip loses its prompt, and the chance that it loses both prompt and text.
    drop_prompt: float = bounded(0.3, at_least=0, at_most=1)
    drop_text: float = bounded(0.2, at_least=0, at_most=1)
    # The chance that a clip loses its language, so that synthesis can do without. At 1 the model takes none.
    drop_language: float = bounded(0.2, at_least=0, at_most=1)
    # Above 1, more of training is at high noise, where only the text can help. It multiplies the odds of noise.
    time_shift: float = bounded(1.0, above=0)

    # Defaults for synthesis. A negative `sway` spends more of the steps at high noise.
    steps: int = bounded(32, at_least=1)
    guidance: float = bounded(2.0, at_least=0)
    sway: float = bounded(-1.0, at_least=-1, at_most=1)
    # The scale of the noise that synthesis starts from. Below 1, speech is plainer and less varied.
    temperature: float = bounded(1.0, at_least=0)

    @property
    def is_aided(self) -> bool:
        return self.alignment == "filler" and self.aid_updates > 0

    def __post_init__(self) -> None:
        require_multiple(self, "width", 2 * self.heads, "twice model.heads")
        require_multiple(self, "width", self.position_groups, "model.position_groups")
        require_multiple(self, "text_width", 2, "positions take a sine and a cosine")
        if self.backbone == "unett":
            require_multiple(self, "layers", 2, "unett joins its layers in pairs")
        require_odd(self, "position_kernel")
