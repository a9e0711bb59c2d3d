"""The keys that a fine-tuning run takes from its source, or on a resume from its own checkpoint."""

import dataclasses
from typing import Any, TypeVar

from tts_ds.audio.mel import MelSettings
from tts_ds.errors import UserError
from tts_ds.models import family_class, parse_model
from tts_ds.recipe import FinetuneConfig, Recipe

T = TypeVar("T")

USE_FINETUNE = "Unset them, or use the recipe `finetune`, which takes them from the source."


def with_every_model_key(recipe: Recipe) -> Recipe:
    """Defaults are written out, so that a stored run does not depend on them."""
    if not recipe.model.get("family"):
        raise UserError("The recipe names no model. Add finetune.source=RUN_OR_BUNDLE, or set model.family.")
    if recipe.finetune.freeze and not recipe.finetune.source:
        raise UserError("finetune.freeze would keep weights at random values. Add finetune.source=RUN_OR_BUNDLE.")
    settings = parse_model(recipe.model)[1]
    return dataclasses.replace(recipe, model={"family": recipe.model["family"], **dataclasses.asdict(settings)})


def from_source(recipe: Recipe, source: Recipe, mel: MelSettings) -> Recipe:
    """Refuses keys under which the source's weights would mean something else. `mel` is the source's."""
    if recipe.text.tokenizer:
        raise UserError("text.tokenizer is set, but a fine-tuning run extends its source's tokenizer. Unset it.")
    audio = dataclasses.replace(source.audio, sample_rate=mel.sample_rate)
    text = dataclasses.replace(source.text, tokenizer=None)
    merged = _over(recipe, dataclasses.replace(source, audio=audio, text=text))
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


def from_checkpoint(recipe: Recipe, saved: Recipe) -> Recipe:
    """The source is not opened again, and need not even be named."""
    if not saved.finetune.source:
        return recipe
    finetune = saved.finetune if recipe.finetune == FinetuneConfig() else recipe.finetune
    source = finetune.source or saved.finetune.source
    return dataclasses.replace(_over(recipe, saved), finetune=dataclasses.replace(finetune, source=source))


def _over(recipe: Recipe, base: Recipe) -> Recipe:
    family = recipe.model.get("family") or base.model["family"]
    known = {field.name for field in dataclasses.fields(family_class(str(family)).Config)}
    model = {key: value for key, value in base.model.items() if key in known} | recipe.model | {"family": family}
    sections = {name: _filled(getattr(recipe, name), getattr(base, name)) for name in ("audio", "vocoder", "text")}
    return dataclasses.replace(recipe, model=model, **sections)


def _filled(section: T, base: Any) -> T:
    """`base`, but for the keys of `section` that are not at their defaults."""
    defaults = vars(type(section)())
    return dataclasses.replace(base, **{key: value for key, value in vars(section).items() if value != defaults[key]})
