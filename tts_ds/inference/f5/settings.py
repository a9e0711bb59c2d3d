"""Converts between a recipe's keys and f5-tts's config.

Sizes are read off the weights, so a config need not have them.
"""

import dataclasses
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from torch import Tensor

from tts_ds import config
from tts_ds.audio.mel import MelSettings
from tts_ds.errors import UserError, suggest
from tts_ds.inference.f5.names import FREQUENCIES, TEXT_TABLE
from tts_ds.models.flow.config import FlowConfig
from tts_ds.utils import documents
from tts_ds.utils.files import user_path

FILE = "config.yaml"
_FIRST_DESIGN = {"text_mask_padding": False, "pe_attn_head": 1}
# What the configs that come with f5-tts say beyond sizes and defaults.
PUBLISHED: dict[str, dict[str, Any]] = {
    "F5TTS_v1_Base": {},
    "F5TTS_v1_Small": {},
    "F5TTS_Base": _FIRST_DESIGN,
    "F5TTS_Small": _FIRST_DESIGN,
    "E2TTS_Base": _FIRST_DESIGN,
    "E2TTS_Small": _FIRST_DESIGN,
}
_MEL_KEYS = {
    "target_sample_rate": "sample_rate",
    "n_mel_channels": "n_mels",
    "hop_length": "hop_length",
    "n_fft": "n_fft",
    "mel_spec_type": "convention",
}
# f5-tts has no setting for these.
_FIXED = {
    "alignment": "filler",
    "activation": "published",
    "position_kernel": 31,
    "position_groups": 16,
    "mel_mean": 0,
    "mel_scale": 1,
    "voice_width": 0,
}


def read_config(name: str) -> dict[str, Any]:
    """Return the `arch` and `mel_spec` sections of one of f5-tts's published configs, or of a YAML file."""
    if name in PUBLISHED:
        return {"arch": PUBLISHED[name], "mel_spec": {}}
    path = user_path(name)
    if not path.is_file():
        raise UserError(f"--config {name} is neither a file nor one of f5-tts's. {suggest(name, PUBLISHED)}")
    try:
        model = documents.read_yaml(path)["model"]
        found = {"arch": dict(model["arch"]), "mel_spec": dict(model.get("mel_spec") or {})}
    except (OSError, LookupError, TypeError, ValueError) as error:
        raise UserError(
            f"{path} is not an f5-tts config, which is YAML with `arch:` under `model:`. Give another as --config."
        ) from error
    if found["arch"].get("text_embedding_average_upsampling"):
        raise UserError(f"{path} sets text_embedding_average_upsampling, which tts_ds lacks. It cannot be imported.")
    return found


def is_unet(weights: Mapping[str, Tensor]) -> bool:
    """Return True if a checkpoint's weights are those of E2 TTS's U-Net transformer, and not of a DiT."""
    return "norm_out.g" in weights


def recipe_keys(weights: Mapping[str, Tensor], theirs: Mapping[str, Any]) -> dict[str, Any]:
    """Return the dotted keys that make the recipe flow-f5 match a checkpoint.

    Raise LookupError if it lacks a weight.
    """

    def count(stack: str) -> int:
        return len({found[1] for name in weights if (found := re.match(rf"{stack}\.(\d+)\.", name))})

    arch, mel = theirs["arch"], theirs["mel_spec"]
    n_mels, width = weights["proj_out.weight"].shape[0], weights["proj_out.weight"].shape[1]
    inner = weights["layers.0.4.ff.2.weight" if is_unet(weights) else "transformer_blocks.0.ff.ff.2.weight"].shape[1]
    head_width = 2 * weights[FREQUENCIES].shape[0] if FREQUENCIES in weights else 64
    model = {
        "backbone": "unett" if is_unet(weights) else "dit",
        "width": width,
        "layers": count("layers" if is_unet(weights) else "transformer_blocks"),
        "heads": width // max(head_width, 1),
        "feed_forward_factor": inner // max(width, 1),
        "text_width": weights[TEXT_TABLE].shape[1],
        "text_layers": count("text_embed.text_blocks"),
        "rotary_heads": arch.get("pe_attn_head"),
        "mask_filler": arch.get("text_mask_padding", True),
    }
    audio = {"n_mels": n_mels} | {ours: mel[key] for key, ours in _MEL_KEYS.items() if key in mel}
    if str(mel.get("win_length", 1024)) != str(mel.get("n_fft", 1024)):
        raise UserError("The config's win_length differs from its n_fft, and tts_ds has no such mel. Check --config.")
    return config.flatten({"model": model, "audio": audio})


def their_config(model: FlowConfig, mel: MelSettings) -> dict[str, Any]:
    """Return f5-tts's config for a flow model, or raise UserError if f5-tts cannot compute that model."""
    keys = dataclasses.asdict(model)
    unlike = [f"model.{key} is {keys[key]}, not {value}" for key, value in _FIXED.items() if keys[key] != value]
    if model.backbone == "multirate":
        unlike.append("model.backbone is multirate, not dit or unett")
    if mel.f_max:
        unlike.append(f"audio.f_max is {mel.f_max:g}, not unset")
    if unlike:
        problem = "f5-tts cannot run this model. Export one that was imported, or trained with flow-f5 or flow-e2."
        raise UserError("\n  ".join([problem, *unlike]))
    arch = {
        "dim": model.width,
        "depth": model.layers,
        "heads": model.heads,
        "dim_head": model.width // model.heads,
        "ff_mult": model.feed_forward_factor,
        "text_dim": model.text_width,
        "conv_layers": model.text_layers,
        "text_mask_padding": model.mask_filler,
        "pe_attn_head": model.rotary_heads,
    }
    mel_spec = {key: getattr(mel, ours) for key, ours in _MEL_KEYS.items()} | {"win_length": mel.n_fft}
    return {"model": {"backbone": "DiT" if model.backbone == "dit" else "UNetT", "arch": arch, "mel_spec": mel_spec}}


def config_beside(checkpoint: Path) -> str | None:
    return str(path) if (path := checkpoint.with_name(FILE)).is_file() else None
