"""The keys under `model.` for the flow family."""

from dataclasses import dataclass
from typing import Literal

from tts_ds.config import run_state
from tts_ds.config.validation import bounded, require_multiple, require_odd
from tts_ds.errors import UserError


@dataclass(frozen=True)
class FlowConfig:
    """The settings of a flow model. The comment above each field describes its key."""

    # How text reaches the frames: `monotonic` learns an alignment, `filler` pads the text, `stretch` spreads it evenly.
    alignment: Literal["monotonic", "filler", "stretch"] = "monotonic"
    # The transformer: `multirate`, whose core runs at about 23 rows a second, F5-TTS's `dit`, or E2 TTS's `unett`.
    backbone: Literal["multirate", "dit", "unett"] = "dit"

    # Width of the transformer.
    width: int = bounded(512, at_least=2)
    # Layers of the transformer.
    layers: int = bounded(12, at_least=1)
    # Layers of `multirate` that run at twice its core's rate, half before the core and the rest after it. Unset: a
    # third of `model.layers`, and at most 4.
    outer_layers: int | None = bounded(None, at_least=0)
    # Attention heads of the transformer.
    heads: int = bounded(8, at_least=1)
    # Inner width of the feed-forward layers, as a multiple of `model.width`.
    feed_forward_factor: int = bounded(2, at_least=1)
    # Activation function: `published` is GELU and Mish; `silu` is faster on a CPU.
    activation: Literal["published", "silu"] = "published"
    # Attention heads that get rotary positions. Unset: all.
    rotary_heads: int | None = bounded(None, at_least=0)
    # Kernel size of the position convolutions before the transformer.
    position_kernel: int = bounded(31, at_least=1)
    # Channel groups of the position convolutions before the transformer.
    position_groups: int = bounded(16, at_least=1)
    # Dropout rate. Above 0, results depend on the number of ranks.
    dropout: float = bounded(0.0, at_least=0, below=1)

    # Width of the text encoder.
    text_width: int = bounded(256, at_least=2)
    # ConvNeXt blocks of the text encoder.
    text_layers: int = bounded(4, at_least=0)
    # Hide the padding tokens after the text from the text encoder, as F5-TTS v1 does.
    mask_filler: bool = True
    # With `model.alignment=filler`, updates for which extra losses teach attention to align text with audio. A resume
    # may set it.
    aid_updates: int = bounded(0, at_least=0)
    # The update from which `aid_updates` are counted. A resume that turns the aid on sets it.
    aid_after: int = run_state(0)
    # Width of the text-to-mel aligner and its duration predictor.
    aligner_width: int = bounded(192, at_least=1)
    # Layers of the text-to-mel aligner, and of its duration predictor.
    aligner_layers: int = bounded(2, at_least=1)
    # Updates over which the alignment search's diagonal prior fades out.
    prior_updates: int = bounded(300, at_least=0)
    # With `model.alignment=monotonic`: `drawn` gives each take its own rhythm, and `mean` gives all the same.
    durations: Literal["drawn", "mean"] = "mean"
    # Factor on the variety of drawn durations. A small model's words are clearer with less.
    rhythm_variety: float = bounded(1.0, at_least=0, at_most=1)
    # Width of the model that draws durations.
    rhythm_width: int = bounded(128, at_least=4)
    # Transformer layers of the model that draws durations.
    rhythm_layers: int = bounded(2, at_least=1)
    # Width of a network that sums up the prompt's voice for every frame. At 0 the model has none.
    voice_width: int = bounded(0, at_least=0)

    # Value subtracted from log mels, to centre them.
    mel_mean: float = -2.0
    # Value by which centred log mels are divided.
    mel_scale: float = bounded(2.0, above=0)
    # Smallest share of a training clip that is masked and predicted. The rest is its prompt.
    min_hidden_share: float = bounded(0.7, above=0, at_most=1)
    # Chance that a clip trains without its audio prompt.
    drop_prompt: float = bounded(0.3, at_least=0, at_most=1)
    # Chance that a clip's prompt is another clip of its speaker, and not a part of itself. That adds to the work.
    reference_prompts: float = bounded(0.0, at_least=0, at_most=1)
    # Chance that a clip trains without text or prompt, for guidance.
    drop_text: float = bounded(0.2, at_least=0, at_most=1)
    # Chance that a clip trains without its language embedding. At 1 the model has none.
    drop_language: float = bounded(0.2, at_least=0, at_most=1)
    # Chance that a clip trains without its `data.quality_score`.
    drop_quality: float = bounded(0.3, at_least=0, at_most=1)
    # Shift of training's flow times: a factor on the odds of high noise, where only the text helps.
    time_shift: float = bounded(1.0, above=0)

    # Default number of solver steps in synthesis.
    steps: int = bounded(32, at_least=1)
    # Default strength of classifier-free guidance in synthesis.
    guidance: float = bounded(2.0, at_least=0)
    # The grid of the synthesis steps: `even`, or `pruned`, which spends most of a few steps at high noise.
    time_grid: Literal["even", "pruned"] = "even"
    # Spacing of the synthesis steps. Negative values put more at high noise.
    sway: float = bounded(-1.0, at_least=-1, at_most=1)
    # Default scale of the starting noise in synthesis, and up to 1 of the durations' variety. Lower is less varied.
    temperature: float = bounded(1.0, at_least=0)

    @property
    def is_aided(self) -> bool:
        return self.alignment == "filler" and self.aid_updates > 0

    @property
    def outer_blocks(self) -> int:
        """The number of the multi-rate backbone's blocks that lie outside its core."""
        return min(4, self.layers // 3) if self.outer_layers is None else self.outer_layers

    def __post_init__(self) -> None:
        if self.outer_layers is not None and self.backbone != "multirate":
            raise UserError("model.outer_layers can have no effect. Unset it, or add model.backbone=multirate.")
        if self.outer_blocks >= self.layers:
            raise UserError(
                f"model.outer_layers is {self.outer_layers}, which leaves none of model.layers for the core. "
                f"Set it to {self.layers - 1} or less."
            )
        require_multiple(self, "width", 2 * self.heads, "twice model.heads")
        require_multiple(self, "width", self.position_groups, "model.position_groups")
        require_multiple(self, "text_width", 2, "positions take a sine and a cosine")
        if self.backbone == "unett":
            require_multiple(self, "layers", 2, "unett joins its layers in pairs")
        require_multiple(self, "rhythm_width", 4, "it has two heads with rotary positions")
        require_odd(self, "position_kernel")
