"""The one reader of delimited lists of clips: pipes, tabs, semicolons or commas, with a header or without."""

from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from tts_ds.data.corpus.entry import Entry, entry_of, names_audio
from tts_ds.data.corpus.parsing.cells import MOST_COLUMNS, Splitter
from tts_ds.data.corpus.parsing.columns import TEXT_ROLES, Columns, roles_by_name
from tts_ds.data.corpus.parsing.headerless import Order, are_paths, is_code, is_sentence, likeness, order_of
from tts_ds.data.corpus.parsing.lines import Line, read_head, read_lines
from tts_ds.data.corpus.parsing.shape import Shape, find_shape, not_a_list
from tts_ds.errors import UserError

_MOST_CUTS_TRIED = 20
_CHARACTERS_SHOWN = 200


def read_table(path: Path, encoding: str | None, *, csv_quoting: bool, order: Order = ()) -> Iterator[Entry]:
    """Yield an entry for each row of a delimited list of clips.

    Where there is no header, `order` gives the roles of the columns. Without either, the roles must be plain to see.
    """
    head = read_head(path, encoding)
    shape = find_shape(head)
    if shape is None:
        raise not_a_list(path, head)
    splitter = _splitter(shape, csv_quoting)
    table = _Table(path, shape, _sample(head, shape, splitter), order)
    folder = path.parent
    for number, cells in splitter.rows(line for line in read_lines(path, encoding) if line[0] >= shape.first_line):
        # Lists that were joined with `cat` repeat their header.
        if cells != shape.header and not _is_comment(cells):
            yield entry_of(number, folder, table.fields(cells), table.columns, table.others(cells))


def inferred_order(head: list[Line], shape: Shape) -> Order:
    """Return the roles of a headerless list's columns as its first rows show them, or none if they do not."""
    rows = _usual_rows(_sample(head, shape, _splitter(shape, csv_quoting=False)))
    return order_of(rows, shape.separator) if rows else ()


class _Table:
    """Maps a row's cells to roles such as audio and text, also where the text holds the separator and adds cells."""

    def __init__(self, path: Path, shape: Shape, sample: list[list[str]], order: Order) -> None:
        self._path, self._separator = path, shape.separator
        self._padded = _are_padded(sample)
        names = shape.header or self._order(_usual_rows(sample), order)
        self._width = len(names)
        self._roles = roles_by_name(names) if shape.header else {role: index for index, role in enumerate(names)}
        if not self._roles.keys() & TEXT_ROLES:
            raise UserError(
                f"{path}, line {shape.first_line - 1}, has no column named text among {self._shown(shape.header)}. "
                "Give that name to the column of transcripts."
            )
        self.columns = Columns.of(shape.header or [f"column {index + 1}" for index in range(len(names))], self._roles)
        self._others = {
            name: index for index, name in enumerate(shape.header or ()) if index not in self._roles.values()
        }
        self._after_text = min(self._roles[role] for role in TEXT_ROLES if role in self._roles) + 1
        self._known_endings = {self._ending(cells) for cells in sample if len(cells) == self._width}
        wider = [cells for cells in sample if self._has_further_column(cells)]
        if len(wider) * 2 > len(sample):
            raise self._unclear(f"has more columns than {'its header' if shape.header else 'that layout'}", wider[0])

    def fields(self, cells: list[str]) -> dict[str, str]:
        """Return a row's cells by role, such as audio or text, with the field `problem` if the row does not fit."""
        if len(cells) == 1 and not names_audio(cells[0]):
            return {"problem": f"it has no {self._separator!r} between an audio file and a text"}
        if len(cells) > self._width and (self._padded or self._after_text < self._width):
            cells = _without_empty_end(cells, self._width)
        problem = ""
        if len(cells) > self._width:
            start, end = self._after_text - 1, self._after_text + len(cells) - self._width
            if len(cells) <= MOST_COLUMNS and self._roles.get("normalised") == self._after_text == self._width - 1:
                cells = self._with_both_texts_joined(cells)
            elif len(cells) > MOST_COLUMNS or self._is_not_one_text(cells, cells[start:end]):
                problem = f"it has over {self._width} columns"
            else:
                cells = [*cells[:start], self._separator.join(cells[start:end]), *cells[end:]]
        elif len(cells) < self._width and self._is_without_text(cells):
            problem = f"it has only {len(cells)} columns, and the text is not among them"
        fields = {role: cells[index] if index < len(cells) else "" for role, index in self._roles.items()}
        return fields | {"problem": problem} if problem else fields

    def others(self, cells: list[str]) -> dict[str, str]:
        """Return a row's cells that are not its audio, text or another known field, by their columns' names.

        Cells after a text that holds the separator are counted from the row's end.
        """
        if len(cells) > self._width and self._others:
            cells = _without_empty_end(cells, self._width) if self._padded else cells
            cells = cells[: self._after_text] + cells[self._after_text + len(cells) - self._width :]
        return {name: cells[index] for name, index in self._others.items() if index < len(cells)}

    def _order(self, rows: list[list[str]], given: Order) -> Order:
        """Return the roles of a headerless list's columns.

        Raise UserError if they are unclear or contradict `given`.
        """
        inferred = order_of(rows, self._separator) if rows else ()
        if given[-1:] == ("normalised",) and rows and len(rows[0]) == 2:
            given = given[:2]
        if given and inferred not in ((), given):
            raise self._unclear(f"seems to hold {'|'.join(inferred)}, and not {'|'.join(given)}", rows[0])
        if not (given or inferred):
            raise self._unclear("has no header, and its columns could be read in more than one way", (rows or [[]])[0])
        return given or inferred

    def _unclear(self, problem: str, row: list[str]) -> UserError:
        """Return an error that shows a row of a list whose columns are unclear, and suggests a header.

        Only the audio column and the number of columns in that header are known to be right.
        """
        others = ["speaker", *(f"other{index}" for index in range(4, len(row) + 1))][: max(0, len(row) - 2)]
        header = ["audio_file", *others]
        text = max(range(1, len(row)), key=lambda index: (is_sentence(row[index]), len(row[index])), default=1)
        header.insert(text, "text")
        if "speaker" in header and are_paths([row[header.index("speaker")]]):
            header[header.index("speaker")] = "other"
        return UserError(
            f"{self._path} {problem}. Its first such row is\n  {self._shown(row)}\n"
            f"Add a first line that names each column, or fix the one that it has. For example:\n"
            f"  {self._separator.join(header[:12])}\n"
            "The names are audio_file, text, speaker, language, start and end. A column of another name is not used."
        )

    def _shown(self, cells: list[str]) -> str:
        line = self._separator.join(cells)[:_CHARACTERS_SHOWN]
        return "".join(symbol if symbol.isprintable() or symbol == "\t" else " " for symbol in line)

    def _has_further_column(self, cells: list[str]) -> bool:
        """Return whether a row has more columns than the table.

        A comma or a semicolon with a space after it is taken to be part of a sentence.
        """
        cells = _without_empty_end(cells, self._width)
        in_prose = sum(cell[:1] == " " for cell in cells[self._after_text :]) if self._separator in ",;" else 0
        return len(cells) - in_prose > self._width

    def _is_not_one_text(self, cells: list[str], pieces: list[str]) -> bool:
        """Return whether the `pieces` of a row that is too wide are several columns, and not one text."""
        if self._after_text < self._width and self._ending(cells) in self._known_endings:
            return True
        first, last = pieces[0].strip(), pieces[-1].strip()
        has_label = (is_code(first) and is_sentence(last)) or (is_sentence(first) and len(last.split()) == 1)
        return self._separator in "|\t" and has_label and not (is_sentence(first) and is_sentence(last))

    def _is_without_text(self, cells: list[str]) -> bool:
        """Return whether a short row lacks its text, so that a later column has slipped into its stead."""
        is_followed = self._after_text < self._width and self._roles.get("normalised") != self._after_text
        return is_followed and tuple(cell.strip() for cell in cells[self._after_text - 1 :]) in self._known_endings

    def _ending(self, cells: list[str]) -> tuple[str, ...]:
        """Return the cells that follow a row's text."""
        return tuple(cell.strip() for cell in cells[self._after_text : self._width])

    def _with_both_texts_joined(self, cells: list[str]) -> list[str]:
        """Return a row whose raw and normalised texts both hold the separator, with each text as one cell.

        The two are alike, which shows where one ends and the other starts.
        """
        start, join = self._after_text - 1, self._separator.join
        cuts = range(start + 1, min(len(cells), start + _MOST_CUTS_TRIED))
        cut = max(cuts, key=lambda cut: likeness(join(cells[start:cut]), join(cells[cut:])))
        return [*cells[:start], join(cells[start:cut]), join(cells[cut:])]


def _splitter(shape: Shape, csv_quoting: bool) -> Splitter:
    return Splitter(shape.separator, csv_quoting or shape.all_quoted or shape.separator == ",")


def _sample(head: list[Line], shape: Shape, splitter: Splitter) -> list[list[str]]:
    rows = splitter.rows(line for line in head if line[0] >= shape.first_line)
    return [cells for _, cells in rows if not _is_comment(cells)]


def _usual_rows(sample: list[list[str]]) -> list[list[str]]:
    """Return the rows that have the commonest number of cells."""
    padded = _are_padded(sample)
    rows = [_without_empty_end(cells, 2) if padded else cells for cells in sample if len(cells) > 1]
    widths = Counter(map(len, rows))
    width = max(sorted(widths), key=widths.__getitem__, default=0)
    return [row for row in rows if len(row) == width]


def _are_padded(sample: list[list[str]]) -> bool:
    """Return whether most rows end in a separator, as some exports do."""
    return sum(not cells[-1].strip() for cells in sample) * 2 > len(sample)


def _without_empty_end(cells: list[str], width: int) -> list[str]:
    end = len(cells)
    while end > width and not cells[end - 1].strip():
        end -= 1
    return cells[:end]


def _is_comment(cells: list[str]) -> bool:
    return cells[0].startswith("#") and (len(cells) == 1 or cells[0][1:2] == " ") and not any(map(names_audio, cells))
