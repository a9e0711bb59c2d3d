"""The configuration of an lm's backbone. A run keeps it as JSON, so that it never depends on the hub again."""

import json
from typing import Any

from tts_ds.errors import UserError, suggest
from tts_ds.models.lm.config import LMConfig
from tts_ds.utils.imports import import_extra
from tts_ds.utils.pretrained import Pretrained

_WANTED = "a decoder of transformers, by hub name or folder, such as Qwen/Qwen3-0.6B"
# They name code to fetch, a path, or ids of a tokenizer that may be gone.
_NOT_KEPT = (
    "auto_map", "architectures", "attn_implementation", "experts_implementation", "dtype", "torch_dtype",
    "transformers_version", "transformers_weights", "custom_pipelines", "id2label", "label2id",
)  # fmt: skip
_TOKEN_IDS = dict.fromkeys(("pad_token_id", "bos_token_id", "eos_token_id"))
# Randomness that would not come from the Draws.
_RANDOM = ("dropout", "pdrop", "layerdrop", "jitter_noise")


def transformers() -> Any:
    """Import and return the transformers package, or say how to install it."""
    return import_extra("transformers", "lm", "The lm family")


def source_of(config: LMConfig) -> Pretrained:
    """Return the hub repository or the folder that `model.backbone` names."""
    return Pretrained(str(config.backbone), "model.backbone", _WANTED, "lm", also_needs="transformers", way_round="")


def described(config: LMConfig, inherited: str = "") -> str:
    """Return the backbone's whole configuration as JSON, with `model.architecture` applied and dropout turned off.

    `inherited` is the same JSON of the model that a run fine-tunes, if there is one.
    """
    overrides, source = dict(config.architecture), source_of(config)
    if inherited:
        keys, base = json.loads(inherited), parsed(inherited, 2)
        overrides.pop("model_type", None)
    elif config.backbone:
        base = source.part("AutoConfig")
        if hasattr(base, "quantization_config"):
            raise source.refusal("is quantized, and cannot be trained")
        keys = json.loads(source.file("config.json").read_bytes())  # type: ignore[union-attr]
    else:
        keys = {"model_type": overrides.pop("model_type", "llama")}
        base = parsed(json.dumps(keys), 2)
    known = {*base.to_dict(), *base.attribute_map} - {"vocab_size"}
    if unknown := overrides.keys() - known:
        key = min(unknown)
        raise UserError(f"model.architecture.{key} is not a key of {base.model_type}. {suggest(key, known)}")
    whole = parsed(json.dumps(keys | overrides), 2).to_dict()
    rates = {key: 0.0 for key, value in whole.items() if isinstance(value, float) and key.endswith(_RANDOM)}
    return json.dumps(_kept(whole | rates), sort_keys=True)


def parsed(description: str, vocabulary_size: int) -> Any:
    """Return the transformers configuration for a backbone's JSON, or raise UserError if it is no plain decoder.

    The JSON may come from a stranger's bundle, so keys that name code are dropped.
    """
    from transformers.models.auto.modeling_auto import MODEL_FOR_CAUSAL_LM_MAPPING_NAMES as DECODERS
    from transformers.models.auto.modeling_auto import MODEL_FOR_MASKED_LM_MAPPING_NAMES as ENCODERS

    keys = _kept(json.loads(description)) | _TOKEN_IDS | {"vocab_size": vocabulary_size, "tie_word_embeddings": False}
    if (kind := keys.pop("model_type")) not in DECODERS:
        fix = "Choose one such as llama or qwen3, or upgrade transformers."
        raise UserError(f"The backbone is of the type {kind!r}, which is no decoder that transformers has. {fix}")
    try:
        config = transformers().AutoConfig.for_model(kind, **keys)
    except Exception as error:  # each configuration has checks of its own
        raise UserError(f"transformers refuses model.architecture: {' '.join(str(error).split())}") from error
    if config.sub_configs or config.is_encoder_decoder or kind in ENCODERS:
        raise UserError(
            f"The backbone is of the type {kind}, which is more than a decoder of text. Choose a plain one."
        )
    heads, shared = (getattr(config, key, None) for key in ("num_attention_heads", "num_key_value_heads"))
    if heads and shared and heads % shared:
        raise UserError(
            f"The backbone has {heads} attention heads and {shared} of keys and values. "
            f"Set model.architecture.num_key_value_heads to a divisor of {heads}."
        )
    return config


def _kept(keys: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in keys.items() if not key.startswith("_") and key not in _NOT_KEPT}
