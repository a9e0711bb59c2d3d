"""Chooses what of a run goes into its bundle: only what the model needs, and no path or secret."""

import dataclasses
import os
import re
from collections.abc import Mapping
from typing import Any

from tts_ds import config
from tts_ds.audio.vocoders import portable_name
from tts_ds.config.schema import Recipe
from tts_ds.contract import ModelSetup, TrainableModel
from tts_ds.models import FAMILIES
from tts_ds.runs.redact import LOCATION, Redactor, is_secret_key, opaque
from tts_ds.text.tokenizer import Tokenizer
from tts_ds.utils.console import log
from tts_ds.utils.files import user_path

# A list of what to keep, so that a key that is added later stays behind until it is known to be harmless.
_KEPT = (
    "model.", "audio.", "optimizer.", "text.phonemes", "text.normalizer", "text.kind", "text.vocabulary_size",
    "text.tags", "vocoder.name",
    "data.batch_seconds", "data.min_seconds", "data.max_seconds", "train.updates", "train.seed", "train.ema_decay",
)  # fmt: skip
# Older shards have a recording's path for a speaker's name, as in talks/monday.mp4#2.
_SPEAKER_OF_FILE = re.compile(r"(?P<file>.+\.\w{2,4})#(?P<number>\d+)")
# These name a path that need not exist where the export runs. A hub's name has one slash too, but no such ending.
_FILE_PATH = re.compile(
    r"\$\{?\w+\}?/.*|[A-Za-z]:\\.*|.+/.+\.(pth?|ckpt|bin|safetensors|np[yz]|jsonl?|ya?ml|txt|[ct]sv)"
)
# Under a name such as github_token, this tells a service's secret from a tokenizer's pad_token.
_RANDOM_RUN = re.compile(r"[A-Za-z0-9]{16}")
_TOKENIZER_RECORDS = ("input", "model_prefix", "seed_sentencepieces_file", "normalization_rule_tsv", "self_test_data")


def kept_keys(recipe: Recipe) -> dict[str, Any]:
    """Return the keys of a recipe that a bundle may hold."""
    flat = config.flatten(recipe.to_dict())
    return config.nested({key: value for key, value in flat.items() if key.startswith(_KEPT)})


def recipe_keys(recipe: Recipe, model: TrainableModel) -> dict[str, Any]:
    """Return the recipe that is written into a bundle, with every model key spelled out and nothing private."""
    keys = kept_keys(recipe)
    keys["vocoder"]["name"] = portable_name(recipe.vocoder.name)
    # With its defaults, which a later release may change.
    model_keys = config.flatten({"family": recipe.model["family"], **dataclasses.asdict(model.config)})
    for key, value in list(model_keys.items()):
        if _is_private(f"model.{key}", value):
            log.warning(f"model.{key} is a path, an address or a secret, so the bundle leaves it at its default.")
            del model_keys[key]
    if model_keys["family"] not in FAMILIES:
        # The module that defines it, which can be checked without running it.
        model_keys["family"] = f"{type(model).__module__}:{type(model).__name__}"
    return keys | {"model": config.nested(model_keys)}


def _is_private(key: str, value: Any) -> bool:
    """Return True if a key's value is a path, an address or a secret. The model may need any other value."""
    if isinstance(value, list | tuple):
        return any(_is_private(key, item) for item in value)
    if not isinstance(value, str) or not value:
        return False
    # A choice such as `flat` stays a choice, even beside a folder of that name.
    is_relative_path = value.count("/") > 1 or (not value.isalpha() and os.path.exists(user_path(value)))  # noqa: PTH110
    is_secret = is_secret_key(key) or (key.lower().endswith(("token", "key")) and _RANDOM_RUN.search(value))
    return bool(is_secret or is_relative_path or LOCATION.search(value) or _FILE_PATH.fullmatch(value))


def without_paths_as_speakers(setup: ModelSetup) -> ModelSetup:
    """Return the `ModelSetup` with an opaque name for each speaker who is named after a recording or a path."""
    names = []
    for name in setup.speaker_names:
        if found := _SPEAKER_OF_FILE.fullmatch(name):
            name = f"{opaque(found['file'])}#{found['number']}"
        elif LOCATION.match(name):
            name = opaque(name)
        names.append(name)
    return dataclasses.replace(setup, speaker_names=tuple(names))


def verdict_fields(verdict: Mapping[str, Any], recipe: Recipe) -> dict[str, Any]:
    """Return the monitor's verdict on a model's use of its text, for export: without its advice or any path."""
    redactor = Redactor(config.flatten(recipe.to_dict()))
    return {
        "state": verdict["state"],
        "cause": verdict["cause"],
        "summary": redactor.sentence(verdict["summary"]),
        "evidence": [redactor.sentence(sentence) for sentence in verdict["evidence"]],
    }


def tokenizer_model(tokenizer: Tokenizer) -> bytes:
    """Return a tokenizer's file without SentencePiece's record of the paths and sentences that it was trained on."""
    from sentencepiece.sentencepiece_model_pb2 import ModelProto  # type: ignore[attr-defined]

    if not tokenizer.is_sentencepiece:
        return tokenizer.model
    proto = ModelProto.FromString(tokenizer.model)
    whole = proto.SerializeToString()
    # Newer releases no longer know the field that holds the sentences.
    proto.DiscardUnknownFields()
    for section in (proto, proto.trainer_spec, proto.normalizer_spec, proto.denormalizer_spec):
        for field, _ in section.ListFields():
            if field.name in _TOKENIZER_RECORDS:
                section.ClearField(field.name)
    cleared = proto.SerializeToString()
    return tokenizer.model if cleared == whole else cleared
