"""Cutting lines into cells, where a quote may be CSV's quoting or a part of the sentence.

The csv module has to be told which, and lets one stray quote swallow the rows that follow it.
"""

import re
from collections import deque
from collections.abc import Iterable, Iterator
from itertools import islice

from tts_ds.data.corpus.entry import names_audio
from tts_ds.data.corpus.parsing.lines import Line, is_filler

MOST_COLUMNS = 1000
_MOST_LINES_IN_A_CELL = 20


class Splitter:
    """Cuts the lines of a list into cells.

    With `csv_quoting`, quotes around a cell are always removed. Without it, they are removed only where a CSV writer
    would have needed them.
    """

    def __init__(self, separator: str, csv_quoting: bool) -> None:
        self.separator = separator
        self._csv_quoting = csv_quoting
        self._quoted = re.compile(rf' *"((?:[^"]|"")*+)" *(?={re.escape(separator)}|\Z)')
        self._unclosed = re.compile(r' *"(?:[^"]|"")*+\Z')

    def split(self, line: str) -> list[str]:
        """Return a line's cells.

        The spaces around them are kept, so that a text that holds the separator can be joined again.
        """
        return self._scan(line)[0] if self._may_quote(line) else line.split(self.separator, MOST_COLUMNS)

    def rows(self, lines: Iterable[Line]) -> Iterator[tuple[int, list[str]]]:
        """Yield the number of the first line and the cells of each row that holds something."""
        lines = iter(lines)
        ahead: deque[Line] = deque()
        while current := ahead.popleft() if ahead else next(lines, None):
            number, line = current
            if is_filler(line):
                continue
            if self._may_quote(line) and self._scan(line)[1]:
                ahead.extend(islice(lines, _MOST_LINES_IN_A_CELL - len(ahead)))
                line = self._continued(line, ahead)
            yield number, self.split(line)

    def _may_quote(self, line: str) -> bool:
        return '"' in line and line.count(self.separator) < MOST_COLUMNS

    def _continued(self, line: str, ahead: deque[Line]) -> str:
        """Return a line joined with the following lines that its open quote runs on to, and take those from `ahead`.

        Two clips are never joined into one.
        """
        parts = [line]
        for _, following in ahead:
            parts.append(following)
            if self._starts_row(following) or sum(map(self._holds_audio, parts)) > 1:
                break
            joined = "\n".join(parts)
            cells, still_open = self._scan(joined)
            if not still_open and any("\n" in cell and cell not in joined.split(self.separator) for cell in cells):
                for _ in parts[1:]:
                    ahead.popleft()
                return joined
        return line

    def _holds_audio(self, line: str) -> bool:
        return any(map(names_audio, line.split(self.separator)))

    def _starts_row(self, line: str) -> bool:
        """Return whether a line starts with a clip's ID.

        Before a comma or a semicolon, that could as well be a word.
        """
        return self.separator in "|\t" and bool(re.match(rf'[^\s"]+ *{re.escape(self.separator)}', line))

    def _scan(self, line: str) -> tuple[list[str], bool]:
        """Return a line's cells, and whether one of them opens a quote that is not closed."""
        cells: list[str] = []
        position, unclosed = 0, False
        while position <= len(line):
            match = self._quoted.match(line, position)
            if match and self._is_quoting(match[1]):
                cells.append(match[1].replace('""', '"'))
                position = match.end() + 1
            else:
                unclosed = unclosed or bool(self._unclosed.match(line, position))
                end = line.find(self.separator, position)
                cells.append(line[position:] if end < 0 else line[position:end])
                position += len(cells[-1]) + 1
        return cells, unclosed

    def _is_quoting(self, inside: str) -> bool:
        return self._csv_quoting or '"' in inside or "\n" in inside or self.separator in inside
