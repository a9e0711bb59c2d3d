"""The keys that a fine-tuning run takes from its source."""

import dataclasses
from typing import Any

from tts_ds.audio.mel import MelSettings
from tts_ds.config.schema import Recipe
from tts_ds.errors import UserError
from tts_ds.models import family_class, parse_model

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
    text = dataclasses.replace(source.text, tokenizer=None, language=None)
    merged = _over(recipe, dataclasses.replace(source, audio=audio, text=text))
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
    family = recipe.model.get("family") or base.model["family"]
    kind, own = family_class(str(family)), {**recipe.given.written, **recipe.given.typed}
    known = {field.name for field in dataclasses.fields(kind.Config)}
    model = {key: value for key, value in base.model.items() if key in known} | recipe.model | {"family": family}
    model |= {key: value for key, value in kind.keys_after_pretraining.items() if f"model.{key}" not in own}
    sections = {name: _filled(recipe, name, getattr(base, name)) for name in ("audio", "vocoder", "text")}
    return dataclasses.replace(recipe, model=model, **sections)


def _filled(recipe: Recipe, name: str, base: Any) -> Any:
    """The section `base`, but for the keys that the recipe gives."""
    given = recipe.given.by_key()
    own = {key: value for key, value in vars(getattr(recipe, name)).items() if f"{name}.{key}" in given}
    return dataclasses.replace(base, **own)
