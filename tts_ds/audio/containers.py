"""Checks of an audio file's bytes against its own headers.

Decoders say nothing when a file is cut off, or when more audio follows the end that its header states.
"""

import hashlib
import mmap
from bisect import bisect_right
from collections.abc import Iterator
from functools import lru_cache
from itertools import islice
from pathlib import Path
from typing import Any, BinaryIO, Literal

# A recorder that writes to a pipe cannot go back to fill in the size, and leaves some value that no clip has.
_UNKNOWN_SIZE = 100_000_000
_LONGEST_OGG_PAGE = 65307
_OGG_HEADER = 27
_OGG_FIRST_PAGE = b"OggS\0\2" + bytes(8)
_MATROSKA, _MATROSKA_BODY = b"\x1a\x45\xdf\xa3", b"\x18\x53\x80\x67"
# The number of opening bytes that two files of one format have in common, by where its name stands and what that is.
_SHARED_OPENINGS = {(0, b"fLaC"): 8, (0, _MATROSKA): 9, (4, b"ftyp"): 12}
_ID3_V1_BYTES = 128
# Fewer bytes than this, after the end that a header states, are padding or a tag.
_LEAST_AUDIO_BYTES = 2048
_PACKETS_BETWEEN_MARKS = 256


def is_cut_short(file: BinaryIO) -> bool:
    """Return True if a WAV, AIFF, Matroska or Ogg file ends before its structure does, and False for other formats."""
    size = file.seek(0, 2)
    file.seek(0)
    magic = file.read(4)
    if magic == b"RIFF":
        return _chunk_overruns(file, size, b"data", "little")
    if magic == b"FORM":
        return _chunk_overruns(file, size, b"SSND", "big")
    if magic == _MATROSKA:
        return _matroska_overruns(file, size)
    return magic == b"OggS" and _last_page_overruns(file, size)


def unread_offset(file: BinaryIO) -> int | None:
    """Return the offset of audio that lies beyond the end of a file's first stream, or None if there is none.

    Files that were joined end to end have such audio, and so has a WAV whose recorder stopped updating the header.
    Joined MP3s do not count, as they are decoded whole. The search may read the whole file.
    """
    with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        offset = -1
        if content[:4] in (b"RIFF", b"FORM"):
            offset = _bytes_after_chunks(content)
        elif content[:4] == b"OggS":
            # A video opens with a first page for each of its streams, so the search starts after those.
            offset = content.find(_OGG_FIRST_PAGE, max(1, content.find(b"OggS\0\0")))
        for (start, name), length in _SHARED_OPENINGS.items():
            if content[start : start + len(name)] == name:
                offset = content.find(content[:length], length)
    return offset if offset > 0 else None


def mp3_states_length(file: BinaryIO) -> bool:
    """Return True if an MP3 has a frame count that covers all of it. Without one, its length is only a guess."""
    file.seek(0)
    tag = file.read(10)
    start = 0
    if tag.startswith(b"ID3"):
        start = 10 + sum(byte << 7 * index for index, byte in enumerate(reversed(tag[6:])))
    file.seek(start)
    first_frame = file.read(56)
    header = max(first_frame.find(name, 0, 48) for name in (b"Xing", b"Info"))
    if header < 0:
        return False
    flags, _, size = (int.from_bytes(first_frame[header + offset : header + offset + 4]) for offset in (4, 8, 12))
    has_both_counts = flags & 3 == 3
    return not (has_both_counts and _another_mp3_starts(file, start + size))


def checksum(path: Path) -> str:
    """Return a short hash of all of a file's bytes. A file that has not changed since the last call is not read."""
    status = path.stat()
    return _checksum(path, status.st_ctime_ns, status.st_size)


@lru_cache(maxsize=256)
def _checksum(path: Path, changed: int, size: int) -> str:
    with path.open("rb") as file:
        return "sha256:" + hashlib.file_digest(file, "sha256").hexdigest()[:16]


def packets_from(path: Path, kind: str, time: int, stream: Any) -> Iterator[Any]:
    """Yield the packets of a bare MP3 or AAC stream, starting a little before `time`.

    Only the first call for a file passes over all of its packets.
    """
    import av

    times, offsets = _packet_table(path, path.stat().st_mtime_ns, kind)
    index = max(0, bisect_right(times, time) - 1)
    with path.open("rb") as file, av.open(file, "r", kind, {"skip_initial_bytes": str(offsets[index])}) as rest:
        now = times[index]
        for packet in rest.demux(audio=0):
            if packet.size:
                packet.stream, packet.pts, packet.dts = stream, now, now
                now += packet.duration or 0
                yield packet


@lru_cache(maxsize=4)
def _packet_table(path: Path, modified: int, kind: str) -> tuple[list[int], list[int]]:
    """Return the times and byte offsets of evenly spaced packets. `modified` only keeps the cache fresh."""
    import av

    times, offsets = [], []
    with path.open("rb") as file, av.open(file, "r", kind) as container:
        packets = (packet for packet in container.demux(audio=0) if packet.size)
        for packet in islice(packets, 0, None, _PACKETS_BETWEEN_MARKS):
            if packet.pts is not None and packet.pos is not None:
                times.append(packet.pts)
                offsets.append(packet.pos)
    return times or [0], offsets or [0]


def _another_mp3_starts(file: BinaryIO, offset: int) -> bool:
    file.seek(offset)
    rest = file.read(_LEAST_AUDIO_BYTES)
    if len(rest) < _LEAST_AUDIO_BYTES:
        return False
    if rest.startswith(b"TAG"):
        rest = rest[_ID3_V1_BYTES:]
    is_frame = rest[0] == 0xFF and rest[1] >= 0xE0
    return is_frame or rest.startswith(b"ID3")


def _bytes_after_chunks(content: mmap.mmap) -> int:
    """Return the offset at which a WAV or AIFF file goes on after its stated size, or -1."""
    size = int.from_bytes(content[4:8], "little" if content[:4] == b"RIFF" else "big")
    end = 8 + size + size % 2
    # A size that was never filled in states nothing, and decoders then read to the end of the file.
    is_stated = size > _LEAST_AUDIO_BYTES
    is_tag = content[end : end + 3].upper() in (b"ID3", b"TAG", b"LIS", b"APE")
    return end if is_stated and not is_tag and len(content) - end >= _LEAST_AUDIO_BYTES else -1


def _chunk_overruns(file: BinaryIO, size: int, name: bytes, order: Literal["little", "big"]) -> bool:
    position = 12
    while position + 8 <= size:
        file.seek(position)
        header = file.read(8)
        length = int.from_bytes(header[4:], order)
        if header[:4] == name:
            # Some writers count a byte of padding that they leave out.
            return length < _UNKNOWN_SIZE and position + 8 + length > size + 1
        position += 8 + length + length % 2
    return False


def _matroska_overruns(file: BinaryIO, size: int) -> bool:
    file.seek(0)
    head, _, rest = file.read(256).partition(_MATROSKA_BODY)
    if not rest or not rest[0]:
        return False
    # The leading zeros of the body's length say how many bytes it has. All ones stand for an unknown length.
    width = 9 - rest[0].bit_length()
    unknown = 2 ** (7 * width) - 1
    length = int.from_bytes(rest[:width]) & unknown
    return length != unknown and len(head) + len(_MATROSKA_BODY) + width + length > size


def _last_page_overruns(file: BinaryIO, size: int) -> bool:
    file.seek(max(0, size - _LONGEST_OGG_PAGE))
    tail = file.read()
    page = tail[tail.rfind(b"OggS\0") :]
    if len(page) < _OGG_HEADER:
        return True
    body = _OGG_HEADER + page[_OGG_HEADER - 1]
    return body + sum(page[_OGG_HEADER:body]) > len(page)
