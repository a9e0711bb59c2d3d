"""The reader of lists whose lines are a clip's ID, such as `19-198-0001` or `19_198_000000`, and then its text."""

import re
from collections.abc import Iterator
from pathlib import Path

from tts_ds.data.corpus.parsing.cells import Splitter
from tts_ds.data.corpus.parsing.lines import is_filler, read_head, read_lines
from tts_ds.errors import UserError

_START = re.compile(r'\s*("?)((?=[\w-]*\d)[^\W_]+(?:[-_][^\W_]+)+)\1(?:[ \xa0]*([\t|;,])|\s+|$)')
_ROW_WITH_ODD_ID = re.compile(r"\s*\d|.*[\t|]\s*\w")
_SPLITTERS = {(mark, quoted): Splitter(mark, quoted or mark == ",") for mark in "\t|;," for quoted in (False, True)}


def first_id(path: Path, encoding: str | None) -> tuple[int, str]:
    """Return the number of the first line that starts with an ID, and that ID.

    If no line near the top does, return (0, "").
    """
    starts = ((number, _START.match(line)) for number, line in read_head(path, encoding))
    return next(((number, start[2]) for number, start in starts if start), (0, ""))


def read_keyed(path: Path, encoding: str | None, *, two_texts: bool = False) -> Iterator[tuple[int, dict[str, str]]]:
    """Yield each row's line number and fields, passing over a title.

    The field `audio` is the ID, and `speaker` is the ID's first part. With `two_texts`, a row has a raw and a
    normalised text, and the second is taken.
    """
    first_line, _ = first_id(path, encoding)
    if not two_texts:
        _check_two_columns(path, encoding)
    for number, line in read_lines(path, encoding):
        if (number < first_line and not _ROW_WITH_ODD_ID.match(line)) or is_filler(line) or line.startswith("#"):
            continue
        if start := _START.match(line):
            texts = _texts(line[start.end() :], start[3], bool(start[1]), two_texts)
            yield number, {"audio": start[2], "speaker": re.split("[-_]", start[2])[0], **texts}
        else:
            yield number, {"problem": "it does not start with a clip's ID, such as 19_198_000001"}


def _check_two_columns(path: Path, encoding: str | None) -> None:
    """Raise UserError if most rows have a third column. A single row with a tab too many has it in its text."""
    widths = [len(re.split(r"[\t|]", line.strip(" \t|"))) for _, line in read_head(path, encoding)]
    if len(widths) > 1 and sum(width > 2 for width in widths) * 2 > len(widths):
        raise UserError(f"{path} has more than two columns. Keep only each clip's ID and its text.")


def _texts(rest: str, separator: str | None, quoted: bool, two_texts: bool) -> dict[str, str]:
    """Return the field `text`, or `problem`, for what follows a row's ID."""
    if separator is None:
        return {"text": rest}
    cells = _SPLITTERS[separator, quoted].split(rest)
    while cells and not cells[-1].strip():
        cells.pop()
    if two_texts and len(cells) > 1 and len(cells) % 2:
        return {"problem": f"it is not clear which {separator!r} parts its two texts"}
    # A separator inside the text is in its normalised form too.
    return {"text": separator.join(cells[len(cells) // 2 :] if two_texts else cells)}
