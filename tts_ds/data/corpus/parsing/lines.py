"""The lines of a text file, whatever editor or system saved it."""

import gzip
import io
import re
import zlib
from collections.abc import Iterator
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

from tts_ds.errors import UserError
from tts_ds.utils.encodings import codec_of

Line = tuple[int, str]

LONGEST_LINE = 1_000_000
_HEAD_LINES = 200
_NOT_TEXT = (b"PK\3\4", b"\x1f\x8b", b"\xfd7zXZ", b"\xd0\xcf\x11\xe0", b"PAR1", b"RIFF", b"fLaC", b"OggS")
_UNDECODED = re.compile("[\udc80-\udcff]")


def read_lines(path: Path, encoding: str | None = None) -> Iterator[Line]:
    """Each line with its number, from 1, and without its line end. A byte-order mark overrules `encoding`."""
    number = 0
    try:
        codec = _codec(path, encoding)
        # Escaping bad bytes lets us name their line, where a strict decoder fails a whole buffer ahead.
        with io.TextIOWrapper(_opened(path), codec, "surrogateescape") as file:
            for number, line in enumerate(iter(partial(file.readline, LONGEST_LINE + 1), ""), 1):
                if len(line) > LONGEST_LINE:
                    raise UserError(f"{path}, line {number}, is over {LONGEST_LINE:,} characters. List a clip a line.")
                if (not line.isascii() and _UNDECODED.search(line)) or (number == 1 and "\0" in line[:2]):
                    raise _wrong_encoding(f"{path}, line {number},", codec)
                yield number, line.rstrip("\n").lstrip("\ufeff")
    except UnicodeError as error:
        raise _wrong_encoding(f"{path}, after line {number},", codec) from error
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise UserError(f"{path} is cut off or damaged after line {number}. Fetch or pack it again.") from error
    except OSError as error:
        raise UserError(f"{path} cannot be read ({error.strerror}). Check its path and permissions.") from error


def read_head(path: Path, encoding: str | None = None) -> list[Line]:
    """The first lines that hold something: enough to tell a layout by."""
    return list(islice((line for line in read_lines(path, encoding) if not is_filler(line[1])), _HEAD_LINES))


def is_filler(line: str) -> bool:
    """Blank lines, a spreadsheet's empty rows, and the fences of a pasted code block."""
    return not line.strip(' \t\xa0\0\x1a,;|"') or line.startswith("```")


def _opened(path: Path) -> Any:
    return gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb")


def _codec(path: Path, encoding: str | None) -> str:
    with _opened(path) as file:
        start = file.read(4096)
    if start.startswith(_NOT_TEXT) or start[257:263] in (b"ustar\0", b"ustar "):
        raise UserError(
            f"{path} is not a text file. Give the list of clips: unpack an archive, or save a workbook as CSV."
        )
    try:
        "a".encode(encoding or "utf-8")
    except (LookupError, ValueError):
        raise UserError(f"--encoding {encoding} is not a text encoding. Try utf-8, cp1252 or gb18030.") from None
    return codec_of(start, encoding or "utf-8")


def _wrong_encoding(place: str, codec: str) -> UserError:
    return UserError(
        f"{place} is not {codec.upper()} text. Save the file as UTF-8, or name its encoding with --encoding "
        "(cp1252 for Western Windows, cp1251 for Cyrillic, gb18030, cp932, cp949, utf-16-le)."
    )
