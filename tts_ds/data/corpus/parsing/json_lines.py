"""The reader of lists that hold a JSON object a line."""

import json
from collections.abc import Iterator
from functools import lru_cache
from pathlib import Path
from typing import Any

from tts_ds.data.corpus.entry import Entry, entry_of
from tts_ds.data.corpus.parsing.columns import TEXT_ROLES, Columns, plain_name, roles_by_name
from tts_ds.data.corpus.parsing.lines import Line, is_filler, read_lines
from tts_ds.data.corpus.parsing.shape import not_a_list

Record = dict[str, Any]


def is_json_lines(head: list[Line]) -> bool:
    starts = [line.lstrip()[:1] for _, line in head if not _is_comment(line)]
    return bool(starts) and starts.count("{") * 2 >= len(starts)


def read_json_lines(path: Path, encoding: str | None) -> Iterator[Entry]:
    """Yield an entry for each object of a JSON Lines list."""
    folder = path.parent
    for number, record in read_records(path, encoding):
        if isinstance(record, str):
            yield entry_of(number, folder, {"problem": record})
        else:
            columns = _columns(tuple(record))
            yield entry_of(
                number, folder, _fields(record, columns), columns, {key: record.get(key) for key in columns.unused}
            )


def read_records(path: Path, encoding: str | None) -> Iterator[tuple[int, Record | str]]:
    """Yield each line's number with its object, or with a phrase that says what is wrong with the line."""
    for number, line in read_lines(path, encoding):
        if number <= 2 and line.strip() == "{":
            raise not_a_list(path, [(number, line)])
        if not is_filler(line) and not _is_comment(line) and line.strip() not in ("[", "]"):
            yield number, _record(line)


def keys_in(head: list[Line]) -> set[str]:
    """Return the plain names of all keys in the first lines, or none if those are not JSON Lines."""
    records = (_record(line) for _, line in head) if is_json_lines(head) else ()
    return {plain_name(key) for record in records if isinstance(record, dict) for key in record}


def _is_comment(line: str) -> bool:
    return line.lstrip().startswith(("#", "//"))


def _record(line: str) -> Record | str:
    try:
        # Numbers stay as written: a speaker 7 is "7", and a text 1.50 is not 1.5.
        record = json.loads(line.strip().removesuffix(","), strict=False, parse_int=str, parse_float=str)
    except (ValueError, RecursionError) as error:
        return f"it is not JSON ({getattr(error, 'msg', 'nested too deeply')})"
    return record if isinstance(record, dict) else "it is not a JSON object"


@lru_cache(maxsize=64)
def _columns(keys: tuple[str, ...]) -> Columns:
    roles = roles_by_name(keys)
    return Columns({role: keys[index] for role, index in roles.items()}, Columns.of(keys, roles).unused)


def _fields(record: Record, columns: Columns) -> dict[str, str]:
    if "audio" not in columns.used or not columns.used.keys() & TEXT_ROLES:
        return {"problem": f"it needs the keys file_name and text, and has {ascii(list(record))[:200]}"}
    return as_strings({role: record[key] for role, key in columns.used.items()})


def as_strings(fields: Record) -> dict[str, str]:
    """Return the fields as strings, with an empty one for a missing value.

    If one is not text, return only a `problem`.
    """
    # The only floats left are infinity, and the NaN that pandas writes where a value is missing.
    fields = {role: str(v).removesuffix("nan") if isinstance(v, float) else v for role, v in fields.items()}
    fields = {role: "" if value is None else value for role, value in fields.items()}
    for role, value in fields.items():
        if not isinstance(value, str):
            return {"problem": f"its {role} is not a string"}
        if not value.isascii() and value.encode(errors="ignore").decode() != value:
            return {"problem": f"its {role} holds half of a surrogate pair"}
    return fields
