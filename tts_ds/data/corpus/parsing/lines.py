"""Reading the lines of a text file, whatever editor or system saved it."""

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
_BLOCK_BYTES = 1 << 20
_NOT_TEXT = (b"PK\3\4", b"\x1f\x8b", b"\xfd7zXZ", b"\xd0\xcf\x11\xe0", b"PAR1", b"RIFF", b"fLaC", b"OggS")
_UNDECODED = re.compile("[\udc80-\udcff]")


def read_lines(path: Path, encoding: str | None = None) -> Iterator[Line]:
    """Yield each line with its number, from 1, and without its line end.

    `encoding` is for a file that has no byte-order mark and is not UTF-8.
    """
    for number, line in _lines(path, encoding, LONGEST_LINE + 1, newline=None):
        if len(line) > LONGEST_LINE:
            raise UserError(f"{path}, line {number}, is over {LONGEST_LINE:,} characters. List a clip a line.")
        yield number, line.rstrip("\n")


def read_whole(path: Path, encoding: str | None = None) -> str:
    """Return all of a file of prose, whose lines may have any length, with a line feed for each line end."""
    text = "".join(line for _, line in _lines(path, encoding, -1, newline=""))
    # A file that was converted for Windows twice has two carriage returns before each line feed.
    return re.sub(r"\r{1,3}\n|\r", "\n", text)


def read_head(path: Path, encoding: str | None = None) -> list[Line]:
    """Return the first lines that hold something, which are enough to tell a file's corpus format."""
    return list(islice((line for line in read_lines(path, encoding) if not is_filler(line[1])), _HEAD_LINES))


def is_filler(line: str) -> bool:
    """Return True for a blank line, a spreadsheet's empty row, or the fence of a pasted code block."""
    return not line.strip(' \t\xa0\0\x1a,;|"') or line.startswith("```")


def _lines(path: Path, encoding: str | None, limit: int, newline: str | None) -> Iterator[Line]:
    """Yield the numbered lines with their ends, each cut at `limit` characters. `newline` is as for `open`."""
    number = 0
    try:
        codec = _codec(path, encoding)
        # Escaping bad bytes lets us name their line, where a strict decoder fails a whole buffer ahead.
        with io.TextIOWrapper(_opened(path), codec, "surrogateescape", newline) as file:
            for number, line in enumerate(iter(partial(file.readline, limit), ""), 1):
                if (not line.isascii() and _UNDECODED.search(line)) or (number == 1 and "\0" in line[:2]):
                    raise _wrong_encoding(f"{path}, line {number},", codec)
                yield number, line.lstrip("\ufeff")
    except UnicodeError as error:
        raise _wrong_encoding(f"{path}, after line {number},", codec) from error
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise UserError(f"{path} is cut off or damaged after line {number}. Fetch or pack it again.") from error
    except OSError as error:
        raise UserError(f"{path} cannot be read ({error.strerror}). Check its path and permissions.") from error


def _opened(path: Path) -> Any:
    return gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb")


def _codec(path: Path, encoding: str | None) -> str:
    """Return the name of the codec to read the file with, or raise UserError if it is no text file."""
    try:
        "a".encode(encoding or "utf-8")
    except (LookupError, ValueError):
        raise UserError(f"--encoding {encoding} is not a text encoding. Try utf-8, cp1252 or gb18030.") from None
    with _opened(path) as file:
        start = file.read(4096)
        if start.startswith(_NOT_TEXT) or start[257:263] in (b"ustar\0", b"ustar "):
            raise UserError(f"{path} is not a text file. Unpack an archive, or save a workbook as CSV.")
        if encoding:
            start += _first_block_beyond_ascii(file, start)
    return codec_of(start, encoding or "utf-8")


def _first_block_beyond_ascii(file: Any, start: bytes) -> bytes:
    """Read on until bytes that tell UTF-8 from other encodings, and return those with the bytes that follow them."""
    block = b""
    while start.isascii() and block.isascii():
        if not (block := file.read(_BLOCK_BYTES)):
            break
    # The line feed makes a last byte invalid that would otherwise pass for the start of a character.
    return block + file.read(_BLOCK_BYTES) + file.readline(_BLOCK_BYTES) + b"\n"


def _wrong_encoding(where: str, codec: str) -> UserError:
    return UserError(
        f"{where} is not {codec.upper()} text. Save the file as UTF-8, or name its encoding with --encoding "
        "(cp1252 for Western Windows, cp1251 for Cyrillic, gb18030, cp932, cp949, utf-16-le)."
    )
