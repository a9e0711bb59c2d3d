"""The list of clips that `data.exclude` names, as `tts-ds audit` writes it.

A line is a clip's audio path, as its corpus gave it. `NAME<tab>PATH` applies to the source NAME alone.
Blank lines, and lines that start with `# `, are passed over. A name or path may be in double quotes, as a JSON
string: that is how one is written that holds a tab or a line break, or looks like a comment or a formula.
"""

import json
from collections.abc import Iterable
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from tts_ds import rng
from tts_ds.data.corpus.lines import read_lines
from tts_ds.storage import user_path


def read_exclusions(path: str | None, source: str) -> NDArray[np.uint64]:
    """The sorted `source_hash` values that the list excludes from one source."""

    def hashes() -> Iterable[int]:
        for _, line in read_lines(user_path(path)) if path else ():
            name, _, audio = line.strip().rpartition("\t")
            if audio and not line.startswith(("# ", '"# ')) and _unquoted(name) in ("", source):
                yield rng.key_of(_unquoted(audio))

    return np.unique(np.fromiter(hashes(), np.uint64))


def write_exclusions(path: Path, clips: Iterable[tuple[str | None, str]], notes: Iterable[str] = ()) -> None:
    """Each clip is the name of its source, or None for any, and its audio path. `notes` are a line each."""
    with path.open("w", encoding="utf-8") as file:
        file.writelines(f"# {note}\n" for note in notes)
        file.writelines("\t".join(_quoted(field) for field in clip if field is not None) + "\n" for clip in clips)


def _quoted(field: str) -> str:
    if field.isprintable() and field == field.strip() and not field.startswith(tuple('"#=+-@')):
        return field
    # The first symbol is escaped too, since a spreadsheet drops the quotes before it looks for a formula.
    first = f"\\u{ord(field[0]):04x}" if field[0].isascii() else json.dumps(field[0])[1:-1]
    return f'"{first}{json.dumps(field[1:])[1:]}'


def _unquoted(field: str) -> str:
    field = field.strip()
    if len(field) < 2 or not field[0] == field[-1] == '"':
        return field
    try:
        return json.loads(field)
    except ValueError:
        return field[1:-1].replace('""', '"')
