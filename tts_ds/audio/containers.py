"""What audio files say about their own length. Decoders forgive a cut-off file without a word, so we look ourselves."""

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


def is_cut_short(file: BinaryIO) -> bool:
    """Whether a WAV, AIFF or Ogg file ends before its own structure does. False for other formats."""
    size = file.seek(0, 2)
    file.seek(0)
    magic = file.read(4)
    if magic == b"RIFF":
        return _chunk_overruns(file, size, b"data", "little")
    if magic == b"FORM":
        return _chunk_overruns(file, size, b"SSND", "big")
    return magic == b"OggS" and _last_page_overruns(file, size)


def mp3_states_length(file: BinaryIO) -> bool:
    """Whether an MP3 has a frame count. Without one its length is a guess from the first frame's bit rate."""
    file.seek(0)
    tag = file.read(10)
    tag_size = 10 + sum(byte << 7 * place for place, byte in enumerate(reversed(tag[6:])))
    file.seek(tag_size if tag.startswith(b"ID3") else 0)
    first_frame = file.read(48)
    return b"Xing" in first_frame or b"Info" in first_frame


def packets_from(path: Path, kind: str, time: int, stream: Any) -> Iterator[Any]:
    """Those of a bare MP3 or AAC `stream`, from some time before `time`. Only a file's first call passes over all."""
    import av

    times, offsets = _packet_table(path, path.stat().st_mtime_ns, kind)
    place = max(0, bisect_right(times, time) - 1)
    with path.open("rb") as file, av.open(file, "r", kind, {"skip_initial_bytes": str(offsets[place])}) as rest:
        now = times[place]
        for packet in (each for each in rest.demux(audio=0) if each.size):
            packet.stream, packet.pts, packet.dts = stream, now, now
            now += packet.duration or 0
            yield packet


@lru_cache(maxsize=4)
def _packet_table(path: Path, modified: int, kind: str) -> tuple[list[int], list[int]]:
    import av

    with path.open("rb") as file, av.open(file, "r", kind) as container:
        places = ((each.pts, each.pos) for each in container.demux(audio=0) if each.size)
        marks = [
            (time, offset) for time, offset in islice(places, 0, None, 256) if time is not None and offset is not None
        ]
    return [time for time, _ in marks] or [0], [offset for _, offset in marks] or [0]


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


def _last_page_overruns(file: BinaryIO, size: int) -> bool:
    file.seek(max(0, size - _LONGEST_OGG_PAGE))
    tail = file.read()
    page = tail[tail.rfind(b"OggS\0") :]
    if len(page) < _OGG_HEADER:
        return True
    body = _OGG_HEADER + page[_OGG_HEADER - 1]
    return body + sum(page[_OGG_HEADER:body]) > len(page)
