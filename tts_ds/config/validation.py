"""Checks nested mappings against dataclasses with pydantic, and words each error with the key as it was typed."""

import dataclasses
import difflib
import re
import types
import typing
from collections.abc import Iterator, Mapping
from functools import cache
from typing import Annotated, Any, TypeVar

from pydantic import AfterValidator, BeforeValidator, ConfigDict, Field, TypeAdapter, ValidationError, with_config
from typing_extensions import TypedDict

from tts_ds.config.keys import dotted, flatten, number_or_text
from tts_ds.errors import UserError, suggest

T = TypeVar("T")

_NULLS = ("null", "none", "~", "")
_RULES = ConfigDict(extra="forbid", allow_inf_nan=False, coerce_numbers_to_str=True, arbitrary_types_allowed=True)
_LIMITS = {"ge": "at least", "gt": "above", "le": "at most", "lt": "below"}
# What to ask the user for, by the first word of pydantic's name for an error.
_WANTED = {
    "int": "a whole number",
    "float": "a number",
    "finite": "a number",
    "bool": "true or false",
    "string": "text",
}
# Names that other trainers use, and the key here that a user who types one probably wants.
_OTHER_TRAINERS_WORDS = {
    "lr": "learning_rate",
    "steps": "updates",
    "max_steps": "updates",
    "epochs": "updates",
    "accumulation": "micro_batch_seconds",
    "gradient_accumulation_steps": "micro_batch_seconds",
    "zero_stage": "deepspeed",
}


def bounded(default: Any, *, at_least: float | None = None, above: float | None = None,
            at_most: float | None = None, below: float | None = None) -> Any:  # fmt: skip
    """Return a dataclass field for a number, or a tuple of one or more numbers, whose range `parse` checks."""
    limits = zip(_LIMITS, (at_least, above, at_most, below), strict=True)
    return dataclasses.field(default=default, metadata={"limits": {k: v for k, v in limits if v is not None}})


def run_state(default: Any) -> Any:
    """Return a dataclass field that a run sets for itself. It is stored with the keys, but a user cannot give it."""
    return dataclasses.field(default=default, metadata={"is_state": True, "is_documented": False})


def require_multiple(settings: Any, name: str, factor: int, reason: str) -> None:
    """Refuse a model key whose value is not a multiple of `factor`. A family's config calls this in `__post_init__`."""
    if getattr(settings, name) % factor:
        raise UserError(f"model.{name} is {getattr(settings, name)}. Set it to a multiple of {factor} ({reason}).")


def require_odd(settings: Any, *names: str) -> None:
    """Refuse an even number in any of the named model keys, such as the sizes of kernels."""
    for name in names:
        value = getattr(settings, name)
        if any(number % 2 == 0 for number in (value if isinstance(value, tuple) else [value])):
            raise UserError(f"model.{name} is {value}. Use only odd numbers there.")


def parse(schema: type[T], values: Any, key: str = "") -> T:
    """Build the dataclass `schema` from `values`, found under the dotted `key`.

    Scalars may come as text, which takes the type of its field: `run.dir=007` stays text, and `1e-4` is a number.
    """
    try:
        return _adapter(schema).validate_python(values)  # type: ignore[arg-type]
    except ValidationError as failure:
        error = failure.errors()[0]
    known, value, kind, context = list(dotted_keys(schema, key)), error["input"], error["type"], error.get("ctx", {})
    for part in error["loc"]:
        # A union adds the name of its branch to the location, which is no part of the key.
        if not str(part).startswith("function-"):
            key = f"{key}[{part}]" if isinstance(part, int) else dotted(key, part)
    if kind == "extra_forbidden":
        raise UnknownKeyError(next(iter(flatten(value, key)), key) if isinstance(value, Mapping) else key, known)
    if kind == "dict_type":
        example = next((other for other in known if other.startswith(f"{key}.")), f"{key}.NAME")
        raise UserError(f"{key} is {value!r}, but it is a section. Set one of its keys, such as {example}.")
    if kind == "literal_error":
        choices = re.findall("'([^']*)'", context["expected"]) or [context["expected"]]
        raise UserError(f"{key} is {value!r}, which is not a choice. {suggest(str(value), choices)}")
    if kind == "too_short":
        raise UserError(f"{key} is empty. Give it one number or more, with commas between them.")
    limits = [f"a value {words} {context[name]:g}" for name, words in _LIMITS.items() if name in context]
    wanted = limits[0] if limits else _WANTED.get(kind.partition("_")[0])
    raise UserError(f"{key} is {value!r}. {f'Set it to {wanted}' if wanted else error['msg']}.")


class UnknownKeyError(UserError):
    """The error for a key that no recipe has. Its message suggests the nearest key that exists."""

    def __init__(self, key: str, known: list[str]) -> None:
        self.key, self.known = key, known
        super().__init__(f"{key} is not a recipe key. Did you mean {_nearest_key(key, known)}?")


def dotted_keys(schema: type, key: str = "") -> Iterator[str]:
    """Yield every dotted key of a dataclass of settings, and of the sections inside it."""
    for name in _key_fields(schema):
        hint, full_key = _hint(schema, name), dotted(key, name)
        if typing.get_origin(hint) is dict and dataclasses.is_dataclass(typing.get_args(hint)[1]):
            hint, full_key = typing.get_args(hint)[1], f"{full_key}.NAME"
        yield from (
            dotted_keys(hint, full_key) if isinstance(hint, type) and dataclasses.is_dataclass(hint) else [full_key]
        )


@cache
def _adapter(schema: type) -> TypeAdapter[Any]:
    return TypeAdapter(_from_text(schema, {}))


def _from_text(hint: Any, limits: Mapping[str, Any]) -> Any:
    """Return a version of the type `hint` that accepts what people type on a command line.

    Every number in it must keep within `limits`.
    """
    origin, arguments = typing.get_origin(hint), typing.get_args(hint)
    if isinstance(hint, type) and dataclasses.is_dataclass(hint):
        fields = {k: _from_text(_hint(hint, k), f.metadata.get("limits", {})) for k, f in _key_fields(hint).items()}
        section = with_config(_RULES)(TypedDict(hint.__name__, fields, total=False))  # type: ignore[operator]
        return Annotated[section, BeforeValidator(lambda v: {} if v == "" else v), AfterValidator(lambda v: hint(**v))]
    if origin in (types.UnionType, typing.Union):
        options = typing.Union[tuple(_from_text(option, limits) for option in arguments)]  # type: ignore[valid-type]  # noqa: UP007
        return Annotated[options, BeforeValidator(lambda v: None if isinstance(v, str) and v.lower() in _NULLS else v)]
    if origin in (tuple, list, dict):
        if origin is tuple and len(arguments) == 1:
            arguments += (...,)
        typed = origin[tuple(item if item is ... else _from_text(item, limits) for item in arguments)]
        return typed if origin is dict else Annotated[typed, Field(min_length=bool(limits)), BeforeValidator(_items)]
    if hint in (int, float):
        return Annotated[hint, Field(**limits), BeforeValidator(lambda v: number_or_text(str(v)))]
    return hint


def _hint(schema: type, name: str) -> Any:
    """Return the type of one field of a dataclass.

    The class's other annotations are not evaluated, as they may name what is imported only for type checkers.
    """
    owner = next(base for base in schema.__mro__ if name in vars(base).get("__annotations__", {}))
    field = type("", (), {"__module__": owner.__module__, "__annotations__": {name: owner.__annotations__[name]}})
    return typing.get_type_hints(field)[name]


def _items(value: Any) -> Any:
    """Split text such as `[a,b]` or `a,b` into its items. A list or a tuple is returned unchanged."""
    return value if isinstance(value, list | tuple) else re.findall(r"[^\[\],\s][^\[\],]*", str(value))


def _key_fields(schema: Any) -> dict[str, dataclasses.Field[Any]]:
    """Return the fields of a dataclass that are recipe keys, by name."""
    return {field.name: field for field in dataclasses.fields(schema) if field.metadata.get("is_key", True)}


def _nearest_key(key: str, known: list[str]) -> str:
    """Return the known key that a mistyped key most resembles."""
    # The last word counts most, so that a right name in a wrong section is found.
    key = key[-200:]
    last_word = key.rpartition(".")[2]
    last_word = _OTHER_TRAINERS_WORDS.get(last_word, last_word)

    def likeness(candidate: str) -> float:
        last_words = difflib.SequenceMatcher(None, last_word, candidate.rpartition(".")[2])
        return 2 * last_words.ratio() + difflib.SequenceMatcher(None, key, candidate).ratio()

    return max(known, key=likeness)
