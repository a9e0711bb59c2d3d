"""Completes a recipe's keys from the family's defaults, and from the base model of a fine-tuning run."""

import dataclasses
from typing import Any

from tts_ds.audio.mel import MelSettings
from tts_ds.config.schema import Recipe
from tts_ds.errors import UserError
from tts_ds.models import family_class, parse_model

USE_FINETUNE = "Unset them, or use the recipe `finetune`, which takes them from the source."


def with_every_model_key(recipe: Recipe) -> Recipe:
    """Return the recipe with the family's defaults written out, so that a stored run does not depend on them."""
    if not recipe.model.get("family"):
        raise UserError("The recipe names no model. Add finetune.source=RUN_OR_BUNDLE, or set model.family.")
    if recipe.finetune.freeze and not recipe.finetune.source:
        raise UserError("finetune.freeze would keep weights at random values. Add finetune.source=RUN_OR_BUNDLE.")
    settings = parse_model(recipe.model)[1]
    return dataclasses.replace(recipe, model={"family": recipe.model["family"], **dataclasses.asdict(settings)})


def from_base_model(recipe: Recipe, base: Recipe, mel: MelSettings) -> Recipe:
    """Fill a fine-tuning recipe with its base model's keys. `base` and `mel` are that model's recipe and mel settings.

    Keys under which the base model's weights would mean something else are refused.
    """
    if recipe.text.tokenizer:
        raise UserError("text.tokenizer is set, but a fine-tuning run extends its source's tokenizer. Unset it.")
    audio = dataclasses.replace(base.audio, sample_rate=mel.sample_rate)
    text = dataclasses.replace(base.text, tokenizer=None, language=None)
    merged = _over(recipe, dataclasses.replace(base, audio=audio, text=text))
    if merged.audio.sample_rate is None:
        merged = dataclasses.replace(merged, audio=dataclasses.replace(merged.audio, sample_rate=mel.sample_rate))
    wanted = dataclasses.asdict(MelSettings.of(merged.audio, mel.sample_rate))
    differences = [
        f"audio.{key} is {wanted[key]}, and {value} in the source"
        for key, value in dataclasses.asdict(mel).items()
        if wanted[key] != value
    ] + [
        f"text.{key} is {getattr(merged.text, key)}, and {getattr(text, key)} in the source"
        for key in ("kind", "vocabulary_size")
        if getattr(merged.text, key) != getattr(text, key)
    ]
    if differences:
        problem = f"{recipe.finetune.source} cannot be fine-tuned with these keys. {USE_FINETUNE}"
        raise UserError("\n  ".join([problem, *differences]))
    return merged


def _over(recipe: Recipe, base: Recipe) -> Recipe:
    """Return the recipe with the base's model, audio, vocoder and text keys wherever it gives none itself."""
    name = recipe.model.get("family") or base.model["family"]
    family, by_user = family_class(str(name)), recipe.given.by_user()
    known = {field.name for field in dataclasses.fields(family.Config)}
    model = {key: value for key, value in base.model.items() if key in known} | recipe.model | {"family": name}
    # A key that is newer than the base model had its default then.
    kept = {key: base.model.get(key, getattr(family.Config, key)) for key in family.keys_of_base_model}
    for key, value in (kept | dict(family.keys_after_pretraining)).items():
        if f"model.{key}" not in by_user:
            model[key] = value
    sections = {name: _filled(recipe, name, getattr(base, name)) for name in ("audio", "vocoder", "text")}
    return dataclasses.replace(recipe, model=model, **sections)


def _filled(recipe: Recipe, section: str, base: Any) -> Any:
    """Return the base's version of a section, with the keys that the recipe gives laid over it."""
    given = recipe.given.by_key()
    changes = {key: value for key, value in vars(getattr(recipe, section)).items() if f"{section}.{key}" in given}
    return dataclasses.replace(base, **changes)
