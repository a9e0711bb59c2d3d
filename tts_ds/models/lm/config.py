"""The keys of the lm family."""

import json
from dataclasses import dataclass, field
from typing import Any, Literal

from tts_ds.config import bounded, flatten, nested
from tts_ds.config.validation import require_multiple
from tts_ds.errors import UserError
from tts_ds.utils.files import user_path


@dataclass(frozen=True)
class LMConfig:
    """The settings of an lm model. The comment above each field describes its key."""

    # Hub name or folder of a transformers decoder to build on. Unset: `model.architecture` defines one.
    backbone: str | None = None
    # Overrides of the backbone's transformers configuration, such as `model.architecture.hidden_size`.
    architecture: dict[str, Any] = field(default_factory=dict)
    # Start the backbone from its published weights, not random ones.
    pretrained: bool = True
    # Use the backbone's tokenizer, not one made from the `text` keys.
    keeps_tokenizer: bool = True
    # How codes are predicted: `flat` takes a backbone step per code; `depth` takes one per frame, and small layers add
    # the other codebooks.
    layout: Literal["flat", "depth"] = "flat"
    # Number of the codec's stored codebooks that the model learns. Unset: all.
    codebooks: int | None = bounded(None, at_least=1)
    # Loss weight of every codebook after the first, which has 1.
    other_codebooks_weight: float = bounded(1.0, above=0)
    # With `model.layout=depth`, width of the small transformer that predicts a frame's later codebooks.
    depth_width: int = bounded(512, at_least=1)
    # With `model.layout=depth`, layers of the small transformer that predicts a frame's later codebooks.
    depth_layers: int = bounded(3, at_least=1)
    # With `model.layout=depth`, attention heads of the small transformer that predicts a frame's later codebooks.
    depth_heads: int = bounded(8, at_least=1)
    # Rank of LoRA adapters, which train while the backbone is frozen. 0 means none.
    lora_rank: int = bounded(0, at_least=0)
    # Scale of the LoRA adapters, divided by their rank.
    lora_alpha: float = bounded(32.0, above=0)
    # Chance that a clip trains without its text, for guidance.
    drop_text: float = bounded(0.1, at_least=0, at_most=1)
    # Chance that a clip trains without its language tag.
    drop_language: float = bounded(0.2, at_least=0, at_most=1)
    # Chance that a frame's codes are hidden from later frames in training, against overfitting.
    drop_frames: float = bounded(0.0, at_least=0, at_most=1)
    # Default sampling temperature in synthesis.
    temperature: float = bounded(0.8, at_least=0)
    # Number of likeliest codes that synthesis samples from. 0 means all.
    top_k: int = bounded(50, at_least=0)
    # Default share of probability that synthesis samples from.
    top_p: float = bounded(0.95, at_least=0, at_most=1)
    # Default divisor of the chance of repeating a code from the last second.
    repetition_penalty: float = bounded(1.0, at_least=1)
    # Default strength of classifier-free guidance in synthesis.
    guidance: float = bounded(0.0, at_least=0)
    # Limit of speech length: one second, plus this for each text token.
    max_seconds_per_token: float = bounded(0.8, above=0, at_most=10)

    def __post_init__(self) -> None:
        require_multiple(self, "depth_width", self.depth_heads, "model.depth_heads")
        if self.backbone and "model_type" in self.architecture:
            raise UserError(
                "model.backbone and model.architecture.model_type are both set. "
                "For a pretrained backbone, start from the recipe lm-small."
            )
        if self.backbone and (folder := user_path(self.backbone)).is_dir():
            # So that no export takes it for a name on the hub, and tells it.
            object.__setattr__(self, "backbone", str(folder.resolve()))
        typed = {key: _typed(value) for key, value in flatten(self.architecture).items()}
        object.__setattr__(self, "architecture", nested(typed))

    @property
    def loads_weights(self) -> bool:
        """True if a new run starts from the backbone's published weights."""
        return bool(self.backbone and self.pretrained)


def _typed(value: Any) -> Any:
    """Parse a value as JSON if it is a string that holds JSON, since the command line gives only strings."""
    try:
        return json.loads(value) if isinstance(value, str) else value
    except ValueError:
        return value
