"""Imports an f5-tts checkpoint as a bundle."""

from collections.abc import Mapping
from pathlib import Path

import torch
from torch import Tensor

from tts_ds.audio.mel import MelSettings
from tts_ds.config.load import load_recipe
from tts_ds.contract import ModelSetup, TrainableModel
from tts_ds.errors import UserError
from tts_ds.inference.bundle import check_free, write_bundle
from tts_ds.inference.f5 import settings, vocabulary
from tts_ds.inference.f5.names import FREQUENCIES, TEXT_TABLE, their_name, their_shape
from tts_ds.inference.f5.weights import read_weights
from tts_ds.models import build_model, parse_model
from tts_ds.utils.console import log
from tts_ds.utils.state_dict import ShapeMismatchError, no_larger_than

_LIMITS = "tts_ds reads DiT and UNetT, without qk_norm, long_skip_connection or skips that are added."


def import_f5(checkpoint: Path, bundle: Path, vocab: Path | None = None, config: str | None = None) -> None:
    """Write an f5-tts checkpoint as a bundle. `vocab` and `config` default to the files beside the checkpoint."""
    check_free(bundle)
    weights = read_weights(checkpoint)
    theirs = settings.read_config(config or settings.config_beside(checkpoint) or _assumed_config(checkpoint, weights))
    try:
        keys = settings.recipe_keys(weights, theirs)
    except LookupError as error:
        raise UserError(f"{checkpoint} lacks a weight or has one of another shape ({error}). {_LIMITS}") from error
    tokenizer = vocabulary.read_vocabulary(vocab or checkpoint.with_name(vocabulary.FILE), len(weights[TEXT_TABLE]) - 1)
    try:
        keys |= {"text.normalizer": "none", "model.aid_updates": 0}
        recipe = load_recipe("flow-f5", [f"{key}={value}" for key, value in keys.items()])
        recipe.model.update(vars(parse_model(recipe.model)[1]))
        with no_larger_than(sum(tensor.numel() for tensor in weights.values())):
            model = build_model(recipe.model, ModelSetup(tokenizer.size, MelSettings.of(recipe.audio, 0)))
    except (UserError, ShapeMismatchError) as error:
        raise UserError(f"{checkpoint} and its config describe no model that tts_ds can build: {error}") from error
    _fill(model, weights, checkpoint)
    write_bundle(bundle, model, recipe, tokenizer)
    count = sum(parameter.numel() for parameter in model.parameters())
    log.info(f"Imported {count:,} parameters and {tokenizer.size:,} symbols. No weight is missing or unused.")


def _assumed_config(checkpoint: Path, weights: Mapping[str, Tensor]) -> str:
    """Return the published config that a checkpoint without one must have, or raise UserError if that is unsure."""
    # The published checkpoints lie in folders that are named after their configs.
    if (folder := checkpoint.absolute().parent.name) in settings.PUBLISHED:
        return folder
    if settings.is_unet(weights):
        log.info("The checkpoint is taken for E2 TTS, whose published configs all have one design.")
        return "E2TTS_Base"
    raise UserError(
        f"{checkpoint} has no {settings.FILE} beside it, and its weights do not show its design. "
        "Give --config F5TTS_v1_Base, or --config F5TTS_Base for the first F5-TTS and models fine-tuned from it."
    )


def _fill(model: TrainableModel, weights: Mapping[str, Tensor], checkpoint: Path) -> None:
    """Copy a checkpoint's weights into the model, or raise UserError with all that are missing, unused or unfit."""
    parameters = {their_name(name, model.config): parameter for name, parameter in model.named_parameters()}
    faults = [f"{name} is unused" for name in weights if name not in parameters and name != FREQUENCIES]
    for name, parameter in parameters.items():
        if name not in weights:
            faults.append(f"{name} is missing")
        elif weights[name].shape != (shape := their_shape(name, tuple(parameter.shape))):
            faults.append(f"{name} is {list(weights[name].shape)}, not {list(shape)}")
        elif not (weights[name].is_floating_point() and weights[name].float().isfinite().all()):
            faults.append(f"{name} is quantised, or not finite")
    if faults:
        raise UserError("\n  ".join([f"{len(faults)} weights of {checkpoint} do not fit. {_LIMITS}", *faults]))
    with torch.no_grad():
        for name, parameter in parameters.items():
            parameter.copy_(weights[name].reshape(parameter.shape))
