"""Where the files of a tar lie, from its headers alone. It knows the V7, ustar, GNU and PAX formats.

`tarfile` is several times slower, does not say where a member's padding ends, and takes a cut for the end.
"""

import tarfile
from collections.abc import Callable, Iterator
from typing import NamedTuple

BLOCK = tarfile.BLOCKSIZE
_EMPTY_BLOCK = bytes(BLOCK)
_FILE_TYPES = (tarfile.REGTYPE, tarfile.AREGTYPE, tarfile.CONTTYPE)
# Headers that describe the member after them.
_PREFIX_TYPES = (tarfile.GNUTYPE_LONGNAME, tarfile.GNUTYPE_LONGLINK, tarfile.XHDTYPE)
_LARGEST_PREFIX_BYTES = 1 << 20
# Archivers fill up their last record with zeros. More than this is a download that never arrived.
_MOST_CLOSING_BYTES = 4 << 20

# From a position and a size to the bytes there.
Read = Callable[[int, int], bytes]


class Member(NamedTuple):
    name: str
    start: int  # of its first header
    content: slice
    end: int  # padding included


def members(read: Read, length: int, *, closed: bool) -> Iterator[Member]:
    """The regular files in `length` bytes of tar, which end in empty blocks if `closed`. Damage is a ValueError."""
    position = start = last_end = 0
    overrides: dict[bytes, bytes] = {}
    while position < length:
        header = read(position, BLOCK)
        if header == _EMPTY_BLOCK:  # more may follow, in tars that were joined with `cat`
            position = start = position + BLOCK
            continue
        kind, size = _kind_and_size(header, position)
        if kind not in _PREFIX_TYPES and overrides.get(b"size", b"").isdigit():
            size = int(overrides[b"size"])
        content = slice(position + BLOCK, position + BLOCK + size)
        position = last_end = content.stop + -size % BLOCK
        if position > length:
            raise ValueError(f"it is cut short at byte {length:,}")
        if kind in _PREFIX_TYPES:
            overrides |= _overrides(kind, read(content.start, min(size, _LARGEST_PREFIX_BYTES)))
            continue
        if kind in _FILE_TYPES:
            name = overrides.get(b"path") or _name(header)
            yield Member(name.decode(errors="replace"), start, content, position)
        start, overrides = position, {}
    if closed and not 0 < length - last_end <= _MOST_CLOSING_BYTES:
        raise ValueError(f"it is cut short at byte {last_end:,}")


def _kind_and_size(header: bytes, position: int) -> tuple[bytes, int]:
    if len(header) < BLOCK:
        raise ValueError(f"it is cut short at byte {position + len(header):,}")
    checksum, size = header[148:156], header[124:136]
    try:
        is_header = _number(checksum) == sum(header) - sum(checksum) + 8 * ord(" ") and _number(size) >= 0
    except ValueError:
        is_header = False
    if not is_header:
        raise ValueError(f"it has no tar header at byte {position:,}")
    return header[156:157], _number(size)


def _number(field: bytes) -> int:
    """Octal, or GNU's binary for sizes from 8 GiB."""
    return int.from_bytes(field[1:]) if field[0] == 0x80 else int(field.strip(b"\0 ") or b"0", 8)


def _name(header: bytes) -> bytes:
    name = header[:100].partition(b"\0")[0]
    folder = header[345:500].partition(b"\0")[0] if header[257:263] == b"ustar\0" else b""
    return folder + b"/" + name if folder else name


def _overrides(kind: bytes, content: bytes) -> dict[bytes, bytes]:
    if kind != tarfile.XHDTYPE:
        return {b"path": content.partition(b"\0")[0]} if kind == tarfile.GNUTYPE_LONGNAME else {}
    # Records of "LENGTH KEY=VALUE\n".
    records, position = {}, 0
    while (digits := content[position : position + 12].partition(b" ")[0]).isdigit() and int(digits):
        key, _, value = content[position + len(digits) + 1 : position + int(digits) - 1].partition(b"=")
        records[key] = value
        position += int(digits)
    return records
