"""The list of clips that `data.exclude` names, as `tts-ds audit` writes it.

A line is a clip's audio path, as its corpus gave it. `NAME<tab>PATH` applies to the source NAME alone.
Blank lines, and lines that start with `# `, are passed over. A name or path may be in double quotes, as a JSON
string: that is how one is written that holds a tab or a line break, or looks like a comment or a formula.
"""

import hashlib
import json
import posixpath
import re
import unicodedata
from array import array
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from tts_ds.data.corpus.parsing.lines import read_lines
from tts_ds.utils import rng
from tts_ds.utils.files import user_path

# Most paths have only one spelling: they are ASCII, without backslashes, and no name in them starts with a dot.
_PLAIN_PATH = re.compile(r"/?\w[\w .@#=,-]*+(/\w[\w .@#=,-]*+)*+", re.ASCII)


@dataclass(frozen=True)
class _ParsedList:
    """A list of exclusions as arrays. They have an entry for each spelling of each listed path, sorted by its hash."""

    hashes: NDArray[np.uint64]
    # Which listed path it is a spelling of, counted from 0.
    positions: NDArray[np.uint32]
    is_as_written: NDArray[np.bool_]
    # The source that it applies to, as an index into `names`. The first name is empty, and stands for every source.
    sources: NDArray[np.uint32]
    names: list[str]

    def applies_to(self, source: str) -> NDArray[np.bool_]:
        return np.array([name in ("", source) for name in self.names])[self.sources]


def read_exclusions(path: str | None, source: str, as_spelled: bool = False) -> NDArray[np.uint64]:
    """Return the sorted `source_hash` values that the list at `path` excludes from one source.

    With `as_spelled`, a path matches only as it is written, which is how runs of format 1 read their lists.
    """
    if not path:
        return np.zeros(0, np.uint64)
    listed = _parsed(path)
    applies = listed.applies_to(source) & listed.is_as_written if as_spelled else listed.applies_to(source)
    hashes = listed.hashes[applies]
    is_first = np.ones(len(hashes), bool)
    is_first[1:] = hashes[1:] != hashes[:-1]
    return hashes[is_first]


def unmatched_exclusions(path: str | None, matched: Mapping[str, NDArray[np.uint64]]) -> list[str]:
    """Return the listed paths that name no clip. `matched` has, for each source, the hashes that name one of its."""
    if not path:
        return []
    listed = _parsed(path)
    is_matched = np.zeros(np.count_nonzero(listed.is_as_written), bool)
    for source, hashes in matched.items():
        if len(hashes):
            is_matched[listed.positions[listed.applies_to(source) & is_among(listed.hashes, np.sort(hashes))]] = True
    if is_matched.all():
        return []
    return [audio for (_, audio), is_found in zip(_listed(path), is_matched, strict=False) if not is_found]


def is_among(values: NDArray[np.uint64], ordered: NDArray[np.uint64]) -> NDArray[np.bool_]:
    """Return for each value whether it is in `ordered`, which must be sorted and not empty."""
    return ordered[np.searchsorted(ordered, values) % len(ordered)] == values


def _parsed(path: str) -> _ParsedList:
    """Return the parsed list. A run asks for it many times, and it is parsed again only if its bytes have changed."""
    checksum = None
    # If the file cannot be read, parsing it will say why.
    with suppress(OSError), user_path(path).open("rb") as file:
        checksum = hashlib.file_digest(file, "sha256").digest()
    return _parse(path, checksum)


@lru_cache(maxsize=1)
def _parse(path: str, _checksum: bytes | None) -> _ParsedList:
    hashes, positions, sources, names = array("Q"), array("I"), array("I"), {"": 0}
    for position, (name, audio) in enumerate(_listed(path)):
        source = names.setdefault(name, len(names))
        for spelling in _spellings(audio):
            hashes.append(rng.key_of(spelling))
            positions.append(position)
            sources.append(source)
    order = np.argsort(hashes)
    is_as_written = np.diff(positions, prepend=-1) > 0
    return _ParsedList(
        np.asarray(hashes, np.uint64)[order],
        np.asarray(positions, np.uint32)[order],
        is_as_written[order],
        np.asarray(sources, np.uint32)[order],
        list(names),
    )


def _listed(path: str) -> Iterator[tuple[str, str]]:
    """Yield the source's name, which may be empty, and the audio path of each line that lists a clip."""
    for _, line in read_lines(user_path(path)):
        name, _, audio = line.strip().rpartition("\t")
        if audio and not line.startswith(("# ", '"# ')):
            yield name and _unquoted(name), _unquoted(audio)


def _spellings(audio: str) -> Iterable[str]:
    """Return the path as it is written, and then as `prepare` may have stored it, where that differs."""
    if _PLAIN_PATH.fullmatch(audio):
        return (audio,)
    stored = unicodedata.normalize("NFC", audio.replace("\\", "/")).removeprefix("./")
    return dict.fromkeys([audio, stored, posixpath.normpath(stored)])


def write_exclusions(path: Path, clips: Iterable[tuple[str | None, str]], notes: Iterable[str] = ()) -> None:
    """Write a list for `data.exclude`.

    Each clip is given as the name of its source, or None for any source, and its audio path. Each note becomes a
    comment line.
    """
    with path.open("w", encoding="utf-8") as file:
        file.writelines(f"# {note}\n" for note in notes)
        file.writelines("\t".join(_quoted(field) for field in clip if field is not None) + "\n" for clip in clips)


def _quoted(field: str) -> str:
    """Return a name or path as the list writes it: as a JSON string, if it could otherwise be misread."""
    if field.isprintable() and field == field.strip() and not field.startswith(tuple('"#=+-@')):
        return field
    # The first symbol is escaped too, since a spreadsheet drops the quotes before it looks for a formula.
    first = f"\\u{ord(field[0]):04x}" if field[0].isascii() else json.dumps(field[0])[1:-1]
    return f'"{first}{json.dumps(field[1:])[1:]}'


def _unquoted(field: str) -> str:
    """Return a name or path without the quotes that JSON or a spreadsheet has put around it."""
    field = field.strip()
    if len(field) < 2 or not field[0] == field[-1] == '"':
        return field
    try:
        return json.loads(field)
    except ValueError:
        return field[1:-1].replace('""', '"')
