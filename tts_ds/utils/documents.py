"""Reads JSON and YAML from users' files, within limits on size and depth. Any fault is raised as a ValueError."""

import json
from pathlib import Path
from typing import Any

import yaml

DEEPEST = 32
LARGEST_YAML_BYTES = 1 << 20
# The values behind an alias count each time that it is used.
MOST_YAML_VALUES = 50_000
# Room for the names of a million speakers.
LARGEST_JSON_BYTES = 64 << 20
_TOO_DEEP = f"it is nested more than {DEEPEST} levels deep"


def read_json(path: Path) -> Any:
    """Read a JSON file, refusing one that is too large or too deeply nested."""
    return parse_json(_within(path, LARGEST_JSON_BYTES))


def parse_json(content: bytes | str) -> Any:
    """Parse JSON, refusing a document that is too deeply nested."""
    try:
        document = json.loads(content)
    except RecursionError:
        raise ValueError(_TOO_DEEP) from None
    level = [document]
    for _ in range(DEEPEST + 1):
        sections = (value.values() if type(value) is dict else value for value in level if type(value) in (dict, list))
        if not (level := [item for section in sections for item in section]):
            return document
    raise ValueError(_TOO_DEEP)


def read_yaml(path: Path, loader: Any = yaml.SafeLoader) -> Any:
    """Read a YAML file, refusing one that is too large or too deep once its aliases are written out."""
    content = _within(path, LARGEST_YAML_BYTES)
    try:
        _check_yaml(content)
        return yaml.load(content, loader)
    except yaml.YAMLError as error:
        raise ValueError(str(error)) from error


def _within(path: Path, limit: int) -> bytes:
    """Return a file's bytes, refusing a file that has more than `limit`."""
    with path.open("rb") as file:
        content = file.read(limit + 1)
    if len(content) > limit:
        raise ValueError(f"it is larger than the limit of {limit >> 20} MB")
    return content


def _check_yaml(content: bytes) -> None:
    """Check a document's depth and number of values from the parser's events, before anything is built."""
    # For each anchor: the number of values that it stands for, and their depth.
    named: dict[str | None, tuple[int, int]] = {}
    # For each open collection: its anchor, the values before it, and the greatest depth within it.
    path: list[list[Any]] = []
    values = 0
    for event in yaml.parse(content, yaml.BaseLoader):
        depth = len(path)
        if isinstance(event, yaml.CollectionStartEvent):
            path.append([event.anchor, values, depth := depth + 1])
            # Until it ends, an alias to it is a loop.
            named[event.anchor], values = (0, DEEPEST), values + 1
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, before, depth = path.pop()
            named[anchor] = values - before, depth - len(path)
        elif isinstance(event, yaml.NodeEvent):
            size, height = named.get(event.anchor, (1, 0)) if isinstance(event, yaml.AliasEvent) else (1, 0)
            values, depth = values + size, depth + height
        if path:
            path[-1][2] = max(path[-1][2], depth)
        if depth > DEEPEST:
            raise ValueError(_TOO_DEEP)
        if values > MOST_YAML_VALUES:
            raise ValueError(f"it has over {MOST_YAML_VALUES:,} values, with its aliases written out")
