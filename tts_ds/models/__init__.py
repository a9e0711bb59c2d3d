"""The model families, and how a recipe finds one."""

import importlib
from collections.abc import Mapping
from typing import Any

import torch

from tts_ds import config
from tts_ds.contract import Family, ModelSetup
from tts_ds.errors import UserError, suggest

FAMILIES = {
    "flow": "tts_ds.models.flow:Flow",
    "gradtts": "tts_ds.models.gradtts:GradTTS",
    "gpt": "tts_ds.models.gpt:GPT",
    "vits": "tts_ds.models.vits:VITS",
    "styletts2": "tts_ds.models.styletts2:StyleTTS2",
}


def family_class(name: str) -> type[Family]:
    """The class for a shipped name or for `package.module:Class`."""
    module_name, colon, class_name = FAMILIES.get(name, name).partition(":")
    if not (module_name and colon):
        raise UserError(f"model.family is {name!r}. {suggest(name, FAMILIES)} Give your own as package.module:Class.")
    try:
        found = getattr(importlib.import_module(module_name), class_name)
    except (ImportError, AttributeError) as error:
        raise UserError(
            f"model.family is {name!r}, which cannot be imported: {error}. Install it or add its folder to PYTHONPATH."
        ) from error
    if not (isinstance(found, type) and issubclass(found, Family)):
        raise UserError(f"model.family is {name!r}, which is not a family. Derive it from tts_ds.contract.Family.")
    return found


def parse_model(keys: Mapping[str, Any]) -> tuple[type[Family], Any]:
    """The family and its checked settings, from a recipe's `model` section."""
    family = family_class(str(keys.get("family", "")))
    own_keys = {name: value for name, value in keys.items() if name != "family"}
    return family, config.parse(family.Config, own_keys, "model")


def build_model(keys: Mapping[str, Any], setup: ModelSetup, seed: int = 0) -> Family:
    """A model on the host, whose initial weights follow from `seed`."""
    family, settings = parse_model(keys)
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        return family(settings, setup)
