"""Finding where the files of a tar lie, and writing their headers.

The webdataset package does not tell positions, and `tarfile` alone takes a cut or damage for the tar's end.
"""

import io
import tarfile
from collections.abc import Callable, Iterator
from typing import NamedTuple

BLOCK = tarfile.BLOCKSIZE
_LARGEST_HEADER_BYTES = 1 << 20
# Archivers fill up their last record with zeros. More than this is a download that never arrived.
_MOST_CLOSING_BYTES = 4 << 20

# A function that takes a position and a size, and returns the bytes there.
Read = Callable[[int, int], bytes]


class Member(NamedTuple):
    """A file in a tar, with the positions of its bytes."""

    name: str
    start: int  # of its first header
    content: slice
    end: int  # padding included


def members(read: Read, length: int, *, closed: bool) -> Iterator[Member]:
    """Yield the regular files in `length` bytes of a tar, and raise ValueError where it is damaged.

    With `closed`, the tar must end in empty blocks, as a whole one does.
    """
    position = last_end = 0
    while position < length:
        if read(position, BLOCK) == bytes(BLOCK):  # more may follow, in tars that were joined with `cat`
            position += BLOCK
            continue
        try:
            tar = tarfile.TarFile(fileobj=_Headers(read, position), encoding="utf-8", errors="replace")
            if (header := tar.next()) is None or header.size < 0:
                raise tarfile.ReadError
        except (tarfile.TarError, RecursionError, IndexError):
            fault = "is cut short" if length - position < BLOCK else "has no tar header"
            raise ValueError(f"it {fault} at byte {position:,}") from None
        if tar.offset > length:
            raise ValueError(f"it is cut short at byte {length:,}")
        if header.isreg() and not header.issparse():
            yield Member(header.name, position, slice(header.offset_data, header.offset_data + header.size), tar.offset)
        position = last_end = tar.offset
    if closed and not 0 < length - last_end <= _MOST_CLOSING_BYTES:
        raise ValueError(f"it is cut short at byte {last_end:,}")


def member_bytes(name: str, content: bytes) -> bytes:
    """Return a file as a tar holds it: a header without a time or an owner, the content, and padding."""
    return b"".join([_header(name, len(content)), content, bytes(-len(content) % BLOCK)])


def hiding_header(size: int) -> bytes:
    """Return a header which makes the `size` bytes that start with it into one member that WebDataset passes over."""
    return _header("__duplicate__", size - BLOCK)


def _header(name: str, size: int) -> bytes:
    header = tarfile.TarInfo(name)
    header.size = size
    return header.tobuf(tarfile.PAX_FORMAT, "utf-8")


class _Headers(io.BytesIO):
    """A file object through which `tarfile` reads the headers at one position of a tar."""

    def __init__(self, read: Read, position: int) -> None:
        self._read = read
        self.seek(position)

    def read(self, size: int | None = 0) -> bytes:
        content = self._read(self.tell(), min(size or 0, _LARGEST_HEADER_BYTES))
        self.seek(self.tell() + len(content))
        return content
