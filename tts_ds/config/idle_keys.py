"""Refuses recipe keys that can have no effect in a run, so that a user who sets one is told and not ignored."""

from collections.abc import Callable
from dataclasses import dataclass

from tts_ds import config
from tts_ds.config.schema import Recipe
from tts_ds.errors import UserError


@dataclass(frozen=True)
class _Rule:
    """A group of recipe keys that count only when another key has certain values."""

    keys: tuple[str, ...]
    # The key whose value decides whether the others count.
    switch: str
    have_effect: Callable[[Recipe], object]
    fix: str
    # Whether the switch turns a whole feature off. A user who does that may keep the feature's keys for later.
    is_on_off: bool = False


# The keys under `eval` are checked with the evaluation.
_RULES = (
    _Rule(
        ("optimizer.decay_updates",),
        "optimizer.schedule",
        lambda recipe: recipe.optimizer.schedule == "wsd",
        "add optimizer.schedule=wsd",
    ),
    _Rule(
        ("optimizer.final_share",),
        "optimizer.schedule",
        lambda recipe: recipe.optimizer.schedule != "constant",
        "choose an optimizer.schedule that decays",
    ),
    _Rule(
        ("optimizer.momentum",),
        "optimizer.name",
        lambda recipe: recipe.optimizer.name == "muon",
        "add optimizer.name=muon. AdamW's momentum is optimizer.beta1",
    ),
    _Rule(
        ("text.kind", "text.vocabulary_size"),
        "text.tokenizer",
        lambda recipe: not recipe.text.tokenizer,
        "unset text.tokenizer to have one trained",
    ),
    _Rule(
        ("text.vocabulary_size",),
        "text.kind",
        lambda recipe: recipe.text.kind != "char",
        "add text.kind=bpe or text.kind=unigram",
    ),
    _Rule(
        ("data.temperature",),
        "data.path",
        lambda recipe: len(recipe.data.sources) > 1,
        "give several data.sources. Languages are mixed by data.language_temperature",
    ),
    _Rule(
        ("monitor.on_failure",),
        "monitor.enabled",
        lambda recipe: recipe.monitor.enabled,
        "add monitor.enabled=true, for a family whose text can be probed",
        is_on_off=True,
    ),
    _Rule(
        ("wandb.entity", "wandb.name", "wandb.recordings"),
        "wandb.project",
        lambda recipe: recipe.wandb.project,
        "add wandb.project=NAME",
        is_on_off=True,
    ),
    _Rule(
        ("tensorboard.recordings",),
        "tensorboard.enabled",
        lambda recipe: recipe.tensorboard.enabled,
        "add tensorboard.enabled=true",
        is_on_off=True,
    ),
)


def refuse_idle_keys(recipe: Recipe, stored: Recipe | None) -> None:
    """Refuse a key that the user set and that does nothing. A value that the `stored` run already had may stay."""
    given = recipe.given
    values, defaults = config.flatten(recipe.to_dict()), config.flatten(Recipe().to_dict())
    before = config.flatten(stored.to_dict()) if stored else {}
    by_user = given.by_user()
    for rule in _RULES:
        if rule.have_effect(recipe) or (rule.is_on_off and rule.switch in by_user):
            continue
        for key in rule.keys:
            asks_for_nothing = values[key] in (None, defaults[key], before.get(key))
            # The command line may set aside what a recipe file chose, along with the keys that went with it.
            is_overruled = rule.switch in given.typed and key not in given.typed
            if key in by_user and not (asks_for_nothing or is_overruled):
                raise UserError(
                    f"{key} is {config.as_text(values[key])}, and can have no effect in this run. "
                    f"Unset it, or {rule.fix}."
                )
