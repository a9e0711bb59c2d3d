"""The model families, and how a recipe finds one."""

from collections.abc import Mapping
from typing import Any

import torch

from tts_ds import config
from tts_ds.contract import ModelSetup, TrainableModel
from tts_ds.errors import UserError, suggest
from tts_ds.utils.imports import import_class

FAMILIES = {
    "flow": "tts_ds.models.flow:Flow",
    "gradtts": "tts_ds.models.gradtts:GradTTS",
    "gpt": "tts_ds.models.gpt:GPT",
    "lm": "tts_ds.models.lm:LM",
    "vits": "tts_ds.models.vits:VITS",
    "styletts2": "tts_ds.models.styletts2:StyleTTS2",
    "vocoder": "tts_ds.models.vocoder:VocoderModel",
    "distill": "tts_ds.models.flow.distilled:DistilledFlow",
}


def family_class(name: str) -> Any:
    """Return the model class for a shipped family's name, or for `package.module:Class`."""
    if ":" not in (path := FAMILIES.get(name, name)):
        raise UserError(f"model.family is {name!r}. {suggest(name, FAMILIES)} Give your own as package.module:Class.")
    return import_class(path, "model.family", TrainableModel)


def parse_model(keys: Mapping[str, Any]) -> tuple[type[TrainableModel], Any]:
    """Return the model class and its checked settings, from a recipe's `model` section."""
    family = family_class(str(keys.get("family", "")))
    family_keys = {name: value for name, value in keys.items() if name != "family"}
    return family, config.parse(family.Config, family_keys, "model")


def build_model(keys: Mapping[str, Any], setup: ModelSetup, seed: int = 0) -> TrainableModel:
    """Build the model of a recipe's `model` section on the host. Its initial weights follow from `seed`."""
    family, settings = parse_model(keys)
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        return family(settings, setup)
