"""Reads a recipe from its file and its command-line overrides. The shipped ones are recipes/FAMILY-SIZE.yaml.

Values are laid over one another in this order: the defaults, the recipe named by `extends`, the recipe's own keys, and
KEY=VALUE arguments.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import yaml

from tts_ds import config
from tts_ds.config.schema import Given, Recipe
from tts_ds.errors import UserError, suggest
from tts_ds.utils import documents
from tts_ds.utils.files import user_path

_FOLDER = Path(__file__).parents[1] / "recipes"
# Earlier releases had these keys, so stored recipes may hold them.
REMOVED_KEYS = ("checkpoint.spare_memory",)
_MOST_KEYS = 5000
# By default a job may stall for this much longer than a read is retried, so that it has time to save.
_SECONDS_TO_SAVE = 600


def shipped_recipes() -> list[str]:
    """Return the names of the recipes that come with the package."""
    return sorted(path.stem for path in _FOLDER.glob("*.yaml"))


def load_recipe(name: str | Path, overrides: Sequence[str] = ()) -> Recipe:
    """Load the recipe with this shipped name, or in this file, and apply the KEY=VALUE overrides."""
    given = given_keys(name, overrides)
    return recipe_of(given.by_key(), given)


def given_keys(name: str | Path, overrides: Sequence[str]) -> Given:
    """Read the keys of a recipe and of its overrides, unchecked, keeping apart where each was given."""
    typed = {}
    for override in overrides:
        key, equals, value = override.partition("=")
        if not (equals and key.strip()):
            raise UserError(f"{override!r} is not KEY=VALUE. Write it without spaces, as in train.updates=1000.")
        typed[key.strip().lstrip("-")] = value
    return replace(_read(_locate(str(name), Path()), ()), typed=typed)


def recipe_of(keys: Mapping[str, Any], given: Given) -> Recipe:
    """Parse and check dotted keys as a recipe, and record in it where they came from."""
    for key in REMOVED_KEYS:
        if key in keys:
            raise UserError(f"{key} is no longer a recipe key, as tts_ds decides it. Leave it out.")
    try:
        recipe = replace(config.parse(Recipe, config.nested(keys)), given=given)
    except config.UnknownKeyError as error:
        model_keys = [key for key in keys if key.startswith("model.")]
        raise config.UnknownKeyError(error.key, [*error.known, *config.dotted_keys(Recipe), *model_keys]) from None
    # A job that stalls is ended unsaved, so by default it waits for as long as a read is tried.
    if "cluster.stall_seconds" not in given.by_key() and recipe.cluster.stall_seconds <= recipe.data.retry_seconds:
        stall_seconds = min(recipe.data.retry_seconds + _SECONDS_TO_SAVE, 1e6)
        recipe = replace(recipe, cluster=replace(recipe.cluster, stall_seconds=stall_seconds))
    return recipe


def _locate(name: str, beside: Path) -> Path:
    """Return the file of a shipped recipe, or of a user's recipe whose path is relative to the folder `beside`."""
    if name in shipped_recipes():
        return _FOLDER / f"{name}.yaml"
    path = beside / user_path(name)
    if not path.is_file():
        raise UserError(f"The recipe {name!r} is neither a file nor a shipped name. {suggest(name, shipped_recipes())}")
    return path


def _read(path: Path, extended_by: tuple[Path, ...]) -> Given:
    """Read a recipe file and the recipes that it extends. `extended_by` lists the files that led to this one."""
    if path.resolve() in extended_by:
        raise UserError(f"{path} extends itself, directly or through another recipe. Remove one `extends`.")
    if len(extended_by) > documents.DEEPEST:
        raise UserError(f"{extended_by[0]} extends a chain of more than {documents.DEEPEST} recipes. Merge some.")
    try:
        values = documents.read_yaml(path, _TextLoader) or {}
    except (ValueError, OSError) as error:
        raise UserError(f"{path} cannot be read as YAML. Fix it, and save it as UTF-8.\n{error}") from error
    if not isinstance(values, dict):
        raise UserError(f"{path} is not a recipe. It should hold sections such as `model:` and `train:`.")
    parent = values.pop("extends", None)
    base = _read(_locate(str(parent), path.parent), (*extended_by, path.resolve())) if parent else Given()
    # A section whose keys are all commented out changes nothing.
    keys = config.flatten({key: value for key, value in values.items() if value != ""})
    if len(keys) > _MOST_KEYS:
        raise UserError(f"{path} has {len(keys):,} keys, and the limit is {_MOST_KEYS:,}. Is it a recipe?")
    if path.parent == _FOLDER:
        return Given(path.stem, {**base.shipped, **keys})
    return replace(base, written={**base.written, **keys})


class _TextLoader(yaml.BaseLoader):
    """A YAML loader that leaves every value as text, since YAML would read `no` as false and `1e-4` as text."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        seen = set()
        for key, _ in node.value:
            if str(key.value) in seen:
                raise yaml.YAMLError(f"`{key.value}` is given a second time on line {key.start_mark.line + 1}.")
            seen.add(str(key.value))
        mapping = super().construct_mapping(node, deep=True)
        merged = mapping.pop("<<", [])
        for other in merged if isinstance(merged, list) else [merged]:
            if not isinstance(other, dict):
                raise yaml.YAMLError(f"`<<` takes an alias of a section, near line {node.start_mark.line + 1}.")
            mapping = other | mapping
        return mapping
