"""Writes the two reference pages that come from the code, cli.md and recipe-keys.md. Run it with `make docs`."""

import argparse
import dataclasses
import inspect
import re
import sys
import typing
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from tts_ds import config
from tts_ds.cli import build_parser
from tts_ds.config.schema import Recipe
from tts_ds.models import FAMILIES, family_class

FOLDER = Path(__file__).parent / "reference"
NOTE = "`make docs` generates this page from the code."
# A flag that means the same in this many commands is described only once.
FEWEST_COMMANDS_TO_SHARE = 3


@dataclasses.dataclass(frozen=True)
class Argument:
    """A flag or a positional argument of a command."""

    # The flag with its placeholder, such as `--nproc N`.
    usage: str
    meaning: str


@dataclasses.dataclass(frozen=True)
class Key:
    """A recipe key, described by the comment above its field."""

    name: str
    # Empty if the key is unset by default.
    default: str
    meaning: str
    choices: tuple[str, ...]
    # The dataclass that has the comment, which may be a base class of several families' configurations.
    described_in: type


def pages() -> dict[Path, str]:
    """Return the text of each generated page, by its path."""
    return {FOLDER / "cli.md": _page(_commands_page()), FOLDER / "recipe-keys.md": _page(_keys_page())}


def keys_of(schema: type, prefix: str = "") -> Iterator[Key]:
    """Yield the documented keys of a configuration dataclass, and those of the sections within it."""
    types = typing.get_type_hints(schema)
    fields = {field.name: field for field in dataclasses.fields(schema)}
    for name, (comment, owner) in _comments(schema).items():
        field, dotted = fields[name], prefix + name
        # `model` holds the family's keys, and `given` is a record of which keys the user set.
        if dotted in ("model", "given") or not field.metadata.get("is_documented", True):
            continue
        if dataclasses.is_dataclass(types[name]):
            yield from keys_of(types[name], f"{dotted}.")
            continue
        default = "" if field.default is dataclasses.MISSING else config.as_text(field.default)
        choices = typing.get_args(types[name]) if typing.get_origin(types[name]) is typing.Literal else ()
        yield Key(dotted, default, comment, choices, owner)


def _comments(schema: type) -> dict[str, tuple[str, type]]:
    """Return the comment above each field and the class that has it, with the schema's own fields first."""
    found: dict[str, tuple[str, type]] = {}
    for owner in filter(dataclasses.is_dataclass, schema.__mro__):
        for lines, name in re.findall(r"((?:^    #.*\n)*)^    (\w+): ", inspect.getsource(owner), re.MULTILINE):
            if name not in schema.__dataclass_fields__:
                continue
            # A field that only changes an inherited default keeps its base class's comment.
            if name not in found or not found[name][0]:
                found[name] = (" ".join(line.strip().removeprefix("# ") for line in lines.splitlines()), owner)
    return found


def _keys_page() -> Iterator[str]:
    yield "# Recipe keys"
    yield f"{NOTE} A default applies where the recipe does not set the key. An empty default means unset."
    yield "`model.family` is a shipped name or `package.module:Class`. The other `model.` keys are that family's."
    yield "## Every family"
    yield _key_table(keys_of(Recipe))
    first_family: dict[type, str] = {}
    for family in FAMILIES:
        described, inherited = [], {}
        for key in keys_of(family_class(family).Config, "model."):
            first = first_family.setdefault(key.described_in, family)
            if first == family:
                described.append(key)
            else:
                inherited.setdefault(first, []).append(f"`{key.name}={key.default}`")
        yield f"## The {family} family"
        yield _key_table(described)
        for first, defaults in inherited.items():
            link = f"[{first}](#the-{first}-family)"
            yield f"This family shares more keys with {link}. Its defaults are {', '.join(defaults)}."


def _key_table(keys: Iterable[Key]) -> str:
    rows = []
    for key in keys:
        meaning = key.meaning
        if not all(f"`{choice}`" in meaning for choice in key.choices):
            meaning += f" One of {', '.join(f'`{choice}`' for choice in key.choices)}."
        rows.append((f"`{key.name}`", f"`{key.default}`" if key.default else "", meaning.strip()))
    return _table(("Key", "Default", "Meaning"), rows)


def _commands_page() -> Iterator[str]:
    commands = {parser: list(_arguments(parser)) for parser in _commands(build_parser())}
    uses = Counter(argument for arguments in commands.values() for argument in arguments)
    # Only the commonest meaning of a flag is shared, so that its name leads to one row.
    by_flag: dict[str, Argument] = {}
    for argument, count in uses.most_common():
        if count >= FEWEST_COMMANDS_TO_SHARE and argument.usage.startswith("--"):
            by_flag.setdefault(argument.usage.split()[0], argument)
    shared = {argument: flag for flag, argument in by_flag.items()}
    yield "# Commands"
    yield NOTE
    yield "## Shared flags"
    yield _argument_table(shared)
    for parser, arguments in commands.items():
        yield f"## {parser.prog}"
        yield parser.description or ""
        yield _argument_table(argument for argument in arguments if argument not in shared)
        if flags := [f"`{shared[argument]}`" for argument in arguments if argument in shared]:
            yield f"[Shared](#shared-flags): {', '.join(flags)}."


def _commands(parser: argparse.ArgumentParser) -> Iterator[argparse.ArgumentParser]:
    """Yield the parser of each command that can be run, such as `tts-ds f5 import`."""
    for action in parser._actions:
        if isinstance(action, argparse._SubParsersAction):
            for command in action.choices.values():
                yield from _commands(command)
            return
    yield parser


def _arguments(parser: argparse.ArgumentParser) -> Iterator[Argument]:
    for action in parser._actions:
        if action.dest == "help" or action.help == argparse.SUPPRESS:
            continue
        words = action.option_strings[-1:]
        if action.nargs != 0:
            words.append(str(action.metavar or "|".join(action.choices or [action.dest.upper()])))
        yield Argument(" ".join(words), (action.help or "") % vars(action))


def _argument_table(arguments: Iterable[Argument]) -> str:
    return _table(("Argument", "Meaning"), [(f"`{argument.usage}`", argument.meaning) for argument in arguments])


def _table(heading: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [heading, ["---"] * len(heading), *rows]
    return "\n".join("|" + "|".join(cell.replace("|", "\\|") for cell in line) + "|" for line in lines)


def _page(paragraphs: Iterable[str]) -> str:
    return "\n\n".join(paragraphs) + "\n"


if __name__ == "__main__":
    for path, text in pages().items():
        path.write_text(text, encoding="utf-8")
        print(path, file=sys.stderr)
