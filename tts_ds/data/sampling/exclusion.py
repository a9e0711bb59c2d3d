"""The list of clips that `data.exclude` names, as `tts-ds audit` writes it.

A line is a clip's audio path, as its corpus gave it. `NAME<tab>PATH` applies to the source NAME alone.
Blank lines, and lines that start with `# `, are passed over. A name or path may be in double quotes, as a JSON
string: that is how one is written that holds a tab or a line break, or looks like a comment or a formula.
"""

import json
import posixpath
import unicodedata
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from tts_ds.data.corpus.parsing.lines import read_lines
from tts_ds.utils import rng
from tts_ds.utils.files import user_path


def read_exclusions(path: str | None, source: str, as_spelled: bool = False) -> NDArray[np.uint64]:
    """The sorted `source_hash` values that the list excludes from one source."""
    listed = (audio for name, audio in _listed(path) if name in ("", source))
    hashes = (key for audio in listed for key in ([rng.key_of(audio)] if as_spelled else _keys(audio)))
    return np.unique(np.fromiter(hashes, np.uint64))


def unmatched_exclusions(path: str | None, matched: Mapping[str, NDArray[np.uint64]]) -> list[str]:
    """The paths that name no clip. `matched` has the values that do, by source."""
    found = {name: set(hashes.tolist()) for name, hashes in matched.items()}
    found[""] = set().union(*found.values())
    return [audio for name, audio in _listed(path) if found.get(name, set()).isdisjoint(_keys(audio))]


def _listed(path: str | None) -> Iterator[tuple[str, str]]:
    for _, line in read_lines(user_path(path)) if path else ():
        name, _, audio = line.strip().rpartition("\t")
        if audio and not line.startswith(("# ", '"# ')):
            yield _unquoted(name), _unquoted(audio)


def _keys(audio: str) -> list[int]:
    """As written, and as `prepare` would have stored that path."""
    stored = unicodedata.normalize("NFC", audio.replace("\\", "/")).removeprefix("./")
    return [rng.key_of(spelling) for spelling in {audio, stored, posixpath.normpath(stored)}]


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
