"""Finding the separator, the header and the first row of a delimited list of clips, from its first lines."""

import re
from collections.abc import Set
from dataclasses import dataclass
from pathlib import Path

from tts_ds.data.corpus.entry import names_audio
from tts_ds.data.corpus.parsing.cells import MOST_COLUMNS, Splitter
from tts_ds.data.corpus.parsing.columns import TEXT_ROLES, roles_by_name
from tts_ds.data.corpus.parsing.lines import Line
from tts_ds.errors import UserError

_SEPARATORS = "|\t;,"
_ID = re.compile(r"[^\s|;,]+")
_MOST_TITLE_LINES = 30


@dataclass(frozen=True)
class Shape:
    """The separator, header and first row of a delimited list of clips, such as a CSV file."""

    separator: str
    # The columns' names. This is empty where there is no header.
    header: list[str]
    # The number of the first row's line. Lines above it are a title, or the header.
    first_line: int
    # Whether rows without a header name audio files, as opposed to IDs.
    names_files: bool
    # Whether even a path or a column's name is in quotes, so that every cell will be.
    all_quoted: bool


def find_shape(head: list[Line]) -> Shape | None:
    """Return the separator, header and first row of a list of clips that starts with these lines, or None."""
    if not head or head[0][1].lstrip().startswith("{"):
        return None
    head = [line for line in head if not _is_too_wide(line[1])]
    # A header without a text is still a header: read as rows, its speakers would pass for transcripts.
    return (
        _shape_from_header(head[:_MOST_TITLE_LINES], TEXT_ROLES)
        or _shape_from_header(head[:1], {"audio"})
        or _shape_from_header(head[:_MOST_TITLE_LINES], {"speaker"})
        or _shape_from_rows(head)
    )


def not_a_list(path: Path, head: list[Line]) -> UserError:
    """Return the error for a file that is not a list of clips, with the likeliest fix."""
    found = f"line {head[0][0]} is {head[0][1][:80]!r}" if head else "it is empty"
    if wide := next((number for number, line in head if _is_too_wide(line)), None):
        return UserError(f"{path}, line {wide}, has over {MOST_COLUMNS:,} columns. List a clip a line.")
    if head and head[0][1].strip() in ("[", "{"):
        return UserError(f"{path} is JSON spread over many lines. Save it as JSON Lines, with one object a line.")
    return UserError(
        f"{path} is not a list of clips: {found}. It needs a column of audio files and one of texts, "
        "under a header such as audio_file|text or file_name,transcription."
    )


def _is_too_wide(line: str) -> bool:
    return any(line.count(separator) >= MOST_COLUMNS for separator in _SEPARATORS)


def _shape_from_header(head: list[Line], beside_audio: Set[str]) -> Shape | None:
    """Return a list's separator and header, from the first line that names an audio column and one of `beside_audio`.

    Return None if no line does.
    """
    for number, line in head:
        for separator in _SEPARATORS:
            names = Splitter(separator, csv_quoting=True).split(line)
            roles = roles_by_name(names)
            if len(names) > 1 and "audio" in roles and roles.keys() & beside_audio and not any(map(names_audio, names)):
                return Shape(separator, names, number + 1, False, line.lstrip().startswith('"'))
    return None


def _shape_from_rows(head: list[Line]) -> Shape | None:
    """Return the separator and first row of a list without a header, whose rows start with an audio file or an ID.

    Return None if too few lines do.
    """

    def first_cells(separator: str) -> list[Line]:
        return [(number, line.partition(separator)[0].strip()) for number, line in head if separator in line]

    def starts(separator: str) -> list[Line]:
        cells = first_cells(separator)
        if files := [(number, cell) for number, cell in cells if _is_lone_path(cell, separator)]:
            return files
        ids = [(number, cell) for number, cell in cells if _ID.fullmatch(cell) and not cell.startswith("sep=")]
        # Prose has commas but no pipes, so before a pipe even an ID with spaces is believed.
        return cells if separator == "|" and len(ids) * 2 < len(cells) else ids

    separator = max(_SEPARATORS, key=lambda separator: len(starts(separator)))
    rows = starts(separator)
    if not rows or len(rows) * 4 < len(head):
        return None
    # A clip that lacks its text, or has an odd ID, is no title: it is read, and counted.
    above = [
        number
        for number, line in head
        if number < rows[0][0] and (names_audio(line) or _is_row_of_ids(line, separator, rows[0][1]))
    ]
    return Shape(separator, [], min([rows[0][0], *above]), names_audio(rows[0][1]), rows[0][1].startswith('"'))


def _is_row_of_ids(line: str, separator: str, first_id: str) -> bool:
    return separator in "|\t" and not names_audio(first_id) and bool(line.partition(separator)[2].strip(" |\t"))


def _is_lone_path(cell: str, separator: str) -> bool:
    """Return whether a cell is one audio path, and does not hold a likelier separator than this one."""
    return names_audio(cell) and not any(other in cell for other in _SEPARATORS[: _SEPARATORS.index(separator)])
