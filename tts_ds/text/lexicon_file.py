"""Reading a lexicon file, whose lines have a word and how to say it, parted by a tab, spaces or one of `,;|=`.

Blank lines and those that begin with `#` do not count. A header is optional. With one, the columns may come in any
order, and others are ignored.
"""

import csv
import re
from collections.abc import Iterator
from dataclasses import dataclass

from tts_ds.errors import UserError
from tts_ds.text.lexicon import Lexicon, LexiconEntry

_DELIMITERS = "\t;|,="
# A header that is not known for one would be an entry, and "from,to" would change every "from".
_WORD_COLUMNS = {
    "word", "words", "term", "phrase", "text", "name", "grapheme", "graphemes", "written", "spelling", "from",
    "original", "source", "input", "key", "token", "find", "wort", "mot", "palabra", "слово",
}  # fmt: skip
_PHONEME_COLUMNS = {"phoneme", "phonemes", "ipa"}
_SAID_COLUMNS = {
    "pronunciation", "respelling", "alias", "replacement", "say", "say as", "said", "spoken", "reading", "to",
    "target", "output", "value", "replace", "sounds like", "phonetic", "transcription", "how to say it",
    "aussprache", "prononciation", "pronunciación", "произношение",
}  # fmt: skip
# A title may stand above the header.
_LINES_SEARCHED_FOR_HEADER = 5
_LONGEST_LINE = 2000
_NOT_AN_ENTRY = re.compile(r'[\s,;|"]*|\s*(?:"?#|```).*|sep=.|[\s|:]*---[\s|:-]*', re.IGNORECASE)
# A list's bullet, a comment after the entry, and a semicolon that ends the line.
_TRIMMINGS = re.compile(r"^\s*[-*•] +(?=\w)|(?<=[^\s,;|=]) +#+ .*|;\s*$")
_QUOTED = re.compile(r"“(.+)”|'(.+)'")
# The first of these that a line has ends its word.
_GAPS = (re.compile(r"\s+(?:->|=>|[-–—→])\s+|:\s+"), re.compile(r"\s{2,}|\s+(?=\[\[|/)"), re.compile(r"\s+"))


@dataclass(frozen=True)
class _Row:
    name: str
    cells: list[str]


def parse_lexicon(content: str, file_name: str) -> Lexicon:
    """Return the lexicon in a file's text. `file_name` is what an error calls the file."""
    lines = {}
    for number, line in enumerate(content.splitlines(), 1):
        if len(line) > _LONGEST_LINE:
            raise UserError(f"Line {number} of {file_name} is too long for an entry. Give one word on each line.")
        if not _NOT_AN_ENTRY.fullmatch(line):
            lines[f"Line {number} of {file_name}"] = _TRIMMINGS.sub("", line)
    if lines and next(iter(lines.values())).lstrip().startswith(("<", "{")):
        raise UserError(f"{file_name} looks like XML or JSON. Give a word and how to say it on each line: SQL,sequel")
    # In a file that is all in capitals, they do not ask for a word to be spelled out.
    is_in_capitals = "".join(lines.values()).isupper()
    delimiter = _delimiter(list(lines.values()))
    rows = [_Row(name, _cells(line, delimiter, name)) for name, line in lines.items()]
    entries = []
    for name, word, said in _pairs(rows):
        if is_in_capitals and "[[" not in said:
            said = " ".join(part.lower() if len(part) > 1 else part for part in said.split())
        # The apostrophes of a word such as 'n' are its own, unless both cells have them.
        if not word.startswith("'") or said.startswith("'"):
            word, said = _unquoted(word), _unquoted(said)
        entries.append(LexiconEntry.of(word, said, name))
    if not entries:
        raise UserError(f"{file_name} has no entries. Write a word and how to say it on each line: SQL,sequel")
    return Lexicon.of(entries)


def _unquoted(cell: str) -> str:
    quoted = _QUOTED.fullmatch(cell)
    return (quoted[1] or quoted[2]) if quoted else cell


def _delimiter(lines: list[str]) -> str | None:
    """Return the delimiter of a header, or else the one that most lines have. None stands for spaces."""
    for line in lines[:_LINES_SEARCHED_FOR_HEADER]:
        for delimiter in (*_DELIMITERS, None):
            cells = line.split(delimiter)
            # The words of an entry, as in "from A to B,...", are no header with spaces.
            if _columns(cells) and (delimiter or not set(line) & set(_DELIMITERS)):
                return delimiter
    # Phonemes in espeak-ng's notation may hold a comma or a bar of their own.
    plain = [re.sub(r"\[\[.*?\]\]| => ", "x", line).strip() for line in lines]
    counts = {delimiter: sum(delimiter in line for line in plain) for delimiter in _DELIMITERS}
    commonest = max(counts, key=counts.__getitem__)
    return commonest if counts[commonest] >= len(lines) / 2 else None


def _cells(line: str, delimiter: str | None, name: str) -> list[str]:
    if delimiter is None:
        line = line.strip()
        if quoted := re.fullmatch(r'"([^"]+)"\s+(.+)', line):
            return [quoted[1], quoted[2].strip('"')]
        gap = next((gap for gap in _GAPS if gap.search(line)), _GAPS[-1])
        first, *rest = line.split()
        if gap is _GAPS[-1] and len(rest) > 1 and first.istitle() and rest[0].istitle() and len(rest[0]) > 1:
            raise UserError(f"{name} may begin with a word or with a phrase. Put a comma or a tab after it.")
        return [cell.strip('"') for cell in gap.split(line, maxsplit=1)]
    if line.count('"') % 2 and re.search(rf'(?:^|{re.escape(delimiter)}) *"', line):
        raise UserError(f"{name} has a quote that is not closed. Keep each entry on one line.")
    return [cell.strip() for cell in next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))]


def _columns(cells: list[str]) -> tuple[int, dict[int, bool]] | None:
    """Return from a lexicon's header the column of words, and those of pronunciations with whether each is phonemes."""
    names = [" ".join(re.findall(r"[^\W_]+", cell.lower())) for cell in cells]
    words = [index for index, name in enumerate(names) if name in _WORD_COLUMNS]
    said = {
        index: name in _PHONEME_COLUMNS for index, name in enumerate(names) if name in _PHONEME_COLUMNS | _SAID_COLUMNS
    }
    return (words[0], said) if words and said else None


def _pairs(rows: list[_Row]) -> Iterator[tuple[str, str, str]]:
    """Yield each entry's name, its word, and how that is said."""
    for index, header in enumerate(rows[:_LINES_SEARCHED_FOR_HEADER]):
        if columns := _columns(header.cells):
            # Lines above a header are its title, unless they are entries of a list that was joined to this one.
            yield from (_pair(row) for row in rows[:index] if len(list(filter(None, row.cells))) == 2)
            yield from (_pair_under(header, row, *columns) for row in rows[index + 1 :] if row.cells != header.cells)
            return
    yield from map(_pair, rows)


def _pair(row: _Row) -> tuple[str, str, str]:
    cells = list(filter(None, row.cells))
    if len(cells) > 2:
        raise UserError(
            f"{row.name} has {len(cells)} cells, where a word and how to say it are two. Put quotes around a cell "
            "that holds the delimiter, or name the columns in a first line: word,pronunciation"
        )
    word, said, *_ = (*cells, "", "")
    return row.name, word, said


def _pair_under(header: _Row, row: _Row, word_column: int, said_columns: dict[int, bool]) -> tuple[str, str, str]:
    if any(row.cells[len(header.cells) :]):
        raise UserError(f"{row.name} has more cells than the header. Put quotes around one that holds the delimiter.")
    cells = dict(enumerate(row.cells))
    filled = [column for column in said_columns if cells.get(column)]
    if not filled:
        return row.name, cells.get(word_column, ""), ""
    if len(filled) > 1:
        raise UserError(f"{row.name} gives two ways to say its word. Leave one of those cells empty.")
    said = cells[filled[0]]
    if said_columns[filled[0]]:
        said = f"[[{said.strip('/[]')}]]"
    return row.name, cells.get(word_column, ""), said
