"""The reader of lists that hold a JSON object a line."""

import json
from collections.abc import Iterator
from functools import lru_cache
from pathlib import Path

from tts_ds.data.corpus.columns import roles_by_name
from tts_ds.data.corpus.entry import Entry, entry_of
from tts_ds.data.corpus.lines import Line, is_filler, read_lines

_roles_of_keys = lru_cache(maxsize=64)(roles_by_name)


def is_json_lines(head: list[Line]) -> bool:
    starts = [line.lstrip()[:1] for _, line in head if not _is_comment(line)]
    return bool(starts) and starts.count("{") * 2 >= len(starts)


def read_json_lines(path: Path, encoding: str | None) -> Iterator[Entry]:
    folder = path.parent
    for number, line in read_lines(path, encoding):
        if not is_filler(line) and not _is_comment(line) and line.strip() not in ("[", "]"):
            yield entry_of(number, folder, _fields(line))


def _is_comment(line: str) -> bool:
    return line.lstrip().startswith(("#", "//"))


def _fields(line: str) -> dict[str, str]:
    try:
        # Numbers stay as written: a speaker 7 is "7", and a text 1.50 is not 1.5.
        record = json.loads(line.strip().removesuffix(","), strict=False, parse_int=str, parse_float=str)
    except (ValueError, RecursionError) as error:
        return {"problem": f"it is not JSON ({getattr(error, 'msg', 'nested too deeply')})"}
    if not isinstance(record, dict):
        return {"problem": "it is not a JSON object"}
    values = list(record.values())
    fields = {role: values[place] for role, place in _roles_of_keys(tuple(record)).items()}
    if "audio" not in fields or "text" not in fields:
        return {"problem": f"it needs the keys file_name and text, and has {ascii(list(record))[:200]}"}
    # pandas writes NaN where a value is missing, and that is the only float left.
    fields = {role: value for role, value in fields.items() if value is not None and not isinstance(value, float)}
    for role, value in fields.items():
        if not isinstance(value, str):
            return {"problem": f"its {role} is not a string"}
        if not value.isascii() and value.encode(errors="ignore").decode() != value:
            return {"problem": f"its {role} holds half of a surrogate pair"}
    return fields
