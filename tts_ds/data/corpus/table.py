"""The one reader of separated lists: pipes, tabs, semicolons or commas, with a header or without."""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from tts_ds.data.corpus.cells import Splitter
from tts_ds.data.corpus.columns import likeness, plain_name, roles_by_content, roles_by_name
from tts_ds.data.corpus.entry import Entry, entry_of, names_audio
from tts_ds.data.corpus.lines import Line, read_head, read_lines
from tts_ds.errors import UserError

Order = tuple[str, ...]

_SEPARATORS = "|\t;,"
_ID = re.compile(r"[^\s|;,]+")
_MOST_CUTS_TRIED = 20
_MOST_TITLE_LINES = 30


@dataclass(frozen=True)
class Shape:
    """What the first lines of a list show."""

    separator: str
    # Empty where there is no header.
    header: list[str]
    # Lines above it are a title, or the header.
    first_line: int
    # Whether rows name audio files, as opposed to IDs.
    names_files: bool
    # Whether even a path or a column's name is in quotes, so that every cell will be.
    all_quoted: bool


def find_shape(head: list[Line]) -> Shape | None:
    """None if the lines are not a list of clips."""
    if not head or head[0][1].lstrip().startswith("{"):
        return None
    # A header without a text is still a header: read as rows, its speakers would pass for transcripts.
    return (
        _shape_from_header(head[:_MOST_TITLE_LINES], {"audio", "text"})
        or _shape_from_header(head[:1], {"audio"})
        or _shape_from_header(head[:_MOST_TITLE_LINES], {"audio", "speaker"})
        or _shape_from_rows(head)
    )


def roles_without_header(head: list[Line]) -> Order:
    """The roles of the columns, in their order, in a list of files that has no header. Otherwise empty."""
    shape = find_shape(head)
    if shape is None or shape.header or not shape.names_files:
        return ()
    return tuple(_inferred_roles(shape, _sample(head, shape, _splitter(shape, csv_quoting=False))) or ())


def read_table(path: Path, encoding: str | None, *, csv_quoting: bool, order: Order = ()) -> Iterator[Entry]:
    """`order` gives the roles of the columns where there is no header. Without it, they are inferred."""
    head = read_head(path, encoding)
    shape = find_shape(head)
    if shape is None:
        raise not_a_list(path, head)
    splitter = _splitter(shape, csv_quoting)
    columns = _Columns(path, shape, _sample(head, shape, splitter), order)
    folder = path.parent
    for number, cells in splitter.rows(line for line in read_lines(path, encoding) if line[0] >= shape.first_line):
        # Lists that were joined with `cat` repeat their header.
        if cells != shape.header and not _is_comment(cells):
            yield entry_of(number, folder, columns.fields(cells))


def not_a_list(path: Path, head: list[Line]) -> UserError:
    found = f"line {head[0][0]} is {head[0][1][:80]!r}" if head else "it is empty"
    if head and head[0][1].strip() in ("[", "{"):
        return UserError(f"{path} is JSON spread over many lines. Save it as JSON Lines, with one object a line.")
    return UserError(
        f"{path} is not a list of clips: {found}. It needs a column of audio files and one of texts, "
        "under a header such as audio_file|text or file_name,transcription."
    )


class _Columns:
    """Gives cells their roles, also in rows that have too many because the text holds the separator."""

    def __init__(self, path: Path, shape: Shape, sample: list[list[str]], order: Order) -> None:
        self._separator = shape.separator
        self._padded = _are_padded(sample)
        if shape.header:
            self._width, self._roles = len(shape.header), roles_by_name(shape.header)
            if "text" not in self._roles:
                raise UserError(
                    f"{path}, line {shape.first_line - 1}, has no column named text among "
                    f"{shape.separator.join(shape.header)[:200]!r}. Give that name to the column of transcripts."
                )
        elif roles := {role: place for place, role in enumerate(order)} or _inferred_roles(shape, sample):
            self._width, self._roles = len(roles), roles
        else:
            raise UserError(
                f"{path} has no header, and it is not clear which of its columns is the text, if any. "
                "Add a first line that names them all, such as audio_file|text|speaker."
            )
        self._after_text = self._roles["text"] + 1
        self._known_endings = {self._ending(cells) for cells in sample if len(cells) == self._width}

    def fields(self, cells: list[str]) -> dict[str, str]:
        if len(cells) == 1 and not names_audio(cells[0]):
            return {"problem": f"it has no {self._separator!r} between an audio file and a text"}
        if len(cells) > self._width and (self._padded or self._after_text < self._width):
            cells = _without_empty_end(cells, self._width)
        if len(cells) > self._width:
            if self._roles.get("normalised") == self._after_text == self._width - 1:
                cells = self._with_both_texts_joined(cells)
            elif self._after_text < self._width and self._ending(cells) in self._known_endings:
                return {"audio": cells[self._roles["audio"]], "problem": f"it has over {self._width} columns"}
            else:
                start, end = self._after_text - 1, self._after_text + len(cells) - self._width
                cells = [*cells[:start], self._separator.join(cells[start:end]), *cells[end:]]
        return {role: cells[place] for role, place in self._roles.items() if place < len(cells)}

    def _ending(self, cells: list[str]) -> tuple[str, ...]:
        return tuple(cell.strip() for cell in cells[self._after_text : self._width])

    def _with_both_texts_joined(self, cells: list[str]) -> list[str]:
        """A text and its normalised form are alike, which shows where one ends and the other starts."""
        start, join = self._after_text - 1, self._separator.join
        cuts = range(start + 1, min(len(cells), start + _MOST_CUTS_TRIED))
        cut = max(cuts, key=lambda cut: likeness(join(cells[start:cut]), join(cells[cut:])))
        return [*cells[:start], join(cells[start:cut]), join(cells[cut:])]


def _splitter(shape: Shape, csv_quoting: bool) -> Splitter:
    return Splitter(shape.separator, csv_quoting or shape.all_quoted or shape.separator == ",")


def _sample(head: list[Line], shape: Shape, splitter: Splitter) -> list[list[str]]:
    rows = splitter.rows(line for line in head if line[0] >= shape.first_line)
    return [cells for _, cells in rows if not _is_comment(cells)]


def _inferred_roles(shape: Shape, sample: list[list[str]]) -> dict[str, int] | None:
    padded = _are_padded(sample)
    rows = [_without_empty_end(cells, 2) if padded else cells for cells in sample if len(cells) > 1]
    widths = Counter(map(len, rows))
    width = max(sorted(widths), key=widths.__getitem__, default=0)
    return roles_by_content([row for row in rows if len(row) == width], shape.names_files) if width else None


def _are_padded(sample: list[list[str]]) -> bool:
    """Some exports end every row with a separator."""
    return sum(not cells[-1].strip() for cells in sample) * 2 > len(sample)


def _without_empty_end(cells: list[str], width: int) -> list[str]:
    end = len(cells)
    while end > width and not cells[end - 1].strip():
        end -= 1
    return cells[:end]


def _is_comment(cells: list[str]) -> bool:
    return cells[0].startswith("#") and (len(cells) == 1 or cells[0][1:2] == " ") and not any(map(names_audio, cells))


def _shape_from_header(head: list[Line], needed: set[str]) -> Shape | None:
    for number, line in head:
        for separator in _SEPARATORS:
            names = Splitter(separator, csv_quoting=True).split(line)
            roles = roles_by_name(names)
            if len(names) > 1 and needed <= roles.keys() and not any(map(names_audio, names)):
                names_files = plain_name(names[roles["audio"]]) != "id"
                return Shape(separator, names, number + 1, names_files, line.lstrip().startswith('"'))
    return None


def _shape_from_rows(head: list[Line]) -> Shape | None:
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
    return names_audio(cell) and not any(other in cell for other in _SEPARATORS[: _SEPARATORS.index(separator)])
