"""Clips in a tar file, as WebDataset lays them out.

    KEY.flac   the audio; or KEY.mp3, KEY.ogg and so on, where the source's own bytes were kept
    KEY.json   {"text", "source", "duration", "speaker", "language"}

A key has no dot, since WebDataset ends it at the first one. A clip's span runs from its first tar header to the
padded end of its last member. Headers carry no time or owner, so the same clips always give the same bytes.
"""

import json
import tarfile
from dataclasses import dataclass

_BLOCK = tarfile.BLOCKSIZE
END_OF_SHARD = bytes(2 * _BLOCK)
_REGULAR_FILE = (ord(tarfile.REGTYPE), ord(tarfile.AREGTYPE))
AUDIO_EXTENSIONS = frozenset({"flac", "wav", "mp3", "ogg", "opus", "m4a", "aac", "webm", "wma", "amr"})


@dataclass(frozen=True)
class Sample:
    audio: bytes
    text: str
    # The audio's path in the corpus.
    source: str
    speaker: str = ""
    language: str = ""


def pack_sample(key: str, sample: Sample, extension: str, seconds: float) -> bytes:
    """The span of one clip. A shard is its clips' spans, then END_OF_SHARD."""
    if "." in key:
        raise ValueError(f"the key {key} has a dot, where WebDataset would cut it")
    fields = {
        "text": sample.text,
        "source": sample.source,
        "duration": round(seconds, 6),
        "speaker": sample.speaker,
        "language": sample.language,
    }
    description = json.dumps(fields, ensure_ascii=False).encode(errors="backslashreplace")
    return _member(f"{key}.{extension}", sample.audio) + _member(f"{key}.json", description)


def parse_sample(span: bytes | memoryview) -> Sample:
    """The clip in the bytes that an index row points to. Raises ValueError if they are not one whole clip.

    This checks the structure alone: the row's checksum is what finds a changed byte.
    """
    audio = description = None
    position = 0
    while position < len(span):
        header = bytes(span[position : position + _BLOCK])
        if len(header) < _BLOCK or header[257:262] != b"ustar":
            raise ValueError(f"there is no tar header at byte {position} of the clip")
        size = int(header[124:136].strip(b"\0 "), 8)
        start = position + _BLOCK
        position = start + size + -size % _BLOCK
        if size < 0 or position > len(span):
            raise ValueError("the clip is cut short")
        extension = header[:100].rstrip(b"\0").rpartition(b".")[2].decode("latin-1").lower()
        if header[156] in _REGULAR_FILE and extension == "json":
            description = bytes(span[start : start + size])
        elif header[156] in _REGULAR_FILE and extension in AUDIO_EXTENSIONS:
            audio = bytes(span[start : start + size])
    if not audio or not description:
        raise ValueError(f"the clip has no {'JSON' if audio else 'audio'} member")
    return _described(audio, json.loads(description))


def _described(audio: bytes, fields: object) -> Sample:
    if not isinstance(fields, dict) or not isinstance(fields.get("text"), str):
        raise ValueError("the clip's JSON has no text")
    source, speaker, language = (str(fields.get(name) or "") for name in ("source", "speaker", "language"))
    return Sample(audio, fields["text"], source, speaker, language)


def _member(name: str, content: bytes) -> bytes:
    header = tarfile.TarInfo(name)
    header.size = len(content)
    return header.tobuf(tarfile.USTAR_FORMAT) + content + bytes(-len(content) % _BLOCK)
