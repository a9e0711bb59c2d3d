"""Clips in a tar file, as WebDataset lays them out.

    KEY.flac   the audio; or KEY.mp3, KEY.ogg and so on, where the source's own bytes were kept
    KEY.json   {"text", "source", "duration", "speaker", "language"}

A key has no dot, since WebDataset ends it at the first one. A clip's span runs from its first tar header to the
padded end of its last member. Headers carry no time or owner, so the same clips always give the same bytes.

Tars from elsewhere may have other fields, other members, the text in KEY.txt, and stored features in KEY.NAME.npy.
Codes may be plain KEY.npy, and need no audio beside them.
Their keys can repeat from one tar to the next, so such a clip's source is MEMBER@HASH: the name of its audio, and a
hash of that audio's bytes.
"""

import hashlib
import json
import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from tts_ds.clip import FEATURES
from tts_ds.data.format.tar import BLOCK, Member, member_bytes, members
from tts_ds.features import CODES
from tts_ds.text.normalize import normalize
from tts_ds.utils.encodings import decoded

END_OF_SHARD = bytes(2 * BLOCK)
# What `prepare` stores as it is.
AUDIO_EXTENSIONS = frozenset({"flac", "wav", "mp3", "ogg", "opus", "m4a", "aac", "webm", "wma", "amr"})
_ROLES = {"json": "json", "txt": "txt"} | dict.fromkeys(
    [*AUDIO_EXTENSIONS, "aif", "aiff", "mp4", "oga", "sph", "wv"], "audio"
)
_OWN_FIELDS = ["text", "source", "duration", "speaker", "language"]
_OWN_KEY_DIGITS = 9
_TEXT_FIELDS = ("text", "transcription", "transcript", "sentence")
_SPEAKER_FIELDS = ("speaker", "speaker_id", "speaker_name")
_LANGUAGE_FIELDS = ("language", "lang", "locale")
_QUALITY_FIELDS = ("dnsmos", "quality")


@dataclass(frozen=True)
class Sample:
    # Empty where the clip has only features.
    audio: bytes
    text: str
    # The audio's path in the corpus.
    source: str
    speaker: str = ""
    language: str = ""
    # The score in a tar from elsewhere. Ours keep it in the index alone.
    quality: float = field(default=math.nan, compare=False)
    # The bytes of each KEY.NAME.npy, as "features/NAME".
    features: dict[str, bytes] = field(default_factory=dict)
    # As its JSON states them.
    seconds: float | None = field(default=None, compare=False)
    # In a tar of ours.
    key: str = field(default="", compare=False)


def key_at(place: int) -> str:
    """The key of the clip at a place in its corpus."""
    return f"{place:0{_OWN_KEY_DIGITS}d}"


def span_of(key: str, sample: Sample, files: dict[str, bytes], seconds: float) -> bytes:
    """Return a clip's bytes in a tar: KEY.json and its other `files`, which are given by their extensions."""
    values = [sample.text, sample.source, round(seconds, 6), sample.speaker, sample.language]
    description = json.dumps(dict(zip(_OWN_FIELDS, values, strict=True)), ensure_ascii=False)
    files = files | {"json": description.encode(errors="backslashreplace")}
    return b"".join(member_bytes(f"{key}.{extension}", files[extension]) for extension in sorted(files))


def parse_sample(span: bytes | memoryview) -> Sample:
    """The clip in the bytes that an index row points to. Raises ValueError if they are not one whole clip.

    This checks the structure alone: the row's checksum is what finds a changed byte.
    """
    found = _members_by_role(span)
    if not (sound := next((role for role in ("audio", *found) if role in found and role not in ("json", "txt")), None)):
        raise ValueError("the clip has no audio member")
    contents = {role: bytes(span[member.content]) for role, member in found.items()}
    fields = _fields(contents.get("json", b"{}"))
    name, key = found[sound].name.removeprefix("./"), found.get("json", found[sound]).name.removeprefix("./")
    is_ours = list(fields) == _OWN_FIELDS and key[:_OWN_KEY_DIGITS].isdigit() and key.find(".") == _OWN_KEY_DIGITS
    seconds = _score(_first(fields, "duration"))
    return Sample(
        audio=contents.get("audio", b""),
        text=_text(fields, contents.get("txt")),
        source=str(fields["source"]) if is_ours else f"{name}@{hashlib.sha256(contents[sound]).hexdigest()[:12]}",
        speaker=_first(fields, *_SPEAKER_FIELDS) or "",
        language=_first(fields, *_LANGUAGE_FIELDS) or "",
        quality=_score(_first(fields, *_QUALITY_FIELDS)),
        features={role: content for role, content in contents.items() if role.startswith(FEATURES)},
        seconds=seconds if 0 < seconds < math.inf else None,
        key=key[:_OWN_KEY_DIGITS] if is_ours else "",
    )


def unused_fields(span: bytes) -> dict[str, Any]:
    description = _members_by_role(span).get("json")
    used = (*_TEXT_FIELDS, *_SPEAKER_FIELDS, *_LANGUAGE_FIELDS, *_QUALITY_FIELDS)
    fields = _fields(span[description.content] if description else b"{}")
    return {name: value for name, value in fields.items() if name not in used}


def _members_by_role(span: bytes | memoryview) -> dict[str, Member]:
    return by_role(list(members(lambda start, size: bytes(span[start : start + size]), len(span), closed=False)))


def role_of(member: Member) -> str | None:
    """`audio`, `json`, `txt` or `features/NAME`; None for anything else, and for hidden files such as macOS adds."""
    key, *suffixes = member.name.rpartition("/")[2].split(".")
    if key and suffixes[-1:] == ["npy"]:
        return FEATURES + [CODES, *suffixes][-2]
    return _ROLES.get(suffixes[-1].lower()) if key and suffixes else None


def by_role(group: Sequence[Member]) -> dict[str, Member]:
    """A clip's members. KEY.flac wins over KEY.prompt.flac, KEY.codes.npy over KEY.npy, or the first."""
    found: dict[str, Member] = {}
    for member in sorted(group, key=_remoteness):
        if role := role_of(member):
            found.setdefault(role, member)
    return found


def _remoteness(member: Member) -> int:
    dots = member.name.rpartition("/")[2].count(".")
    return abs(dots - 2) if member.name.endswith(".npy") else dots


def _fields(description: bytes) -> dict[str, Any]:
    try:
        fields = json.loads(description)
    except (ValueError, RecursionError) as error:
        raise ValueError(f"the clip's JSON cannot be read ({error})") from None
    return {name.lower(): value for name, value in fields.items()} if isinstance(fields, dict) else {}


def _text(fields: dict[str, Any], transcript: bytes | None) -> str:
    text = _first(fields, *_TEXT_FIELDS)
    if transcript is not None and not text:
        try:
            return normalize(decoded(transcript))
        except UnicodeError:
            raise ValueError("the clip's .txt is not UTF-8") from None
    if text is None:
        raise ValueError("the clip has no .txt member, and no .json with a text")
    return text


def _first(fields: dict[str, Any], *names: str) -> str | None:
    """The first of these fields that is a text or a number."""
    for name in names:
        if type(fields.get(name)) in (str, int, float):
            return normalize(str(fields[name]))
    return None


def _score(written: str | None) -> float:
    try:
        return float(written or "nan")
    except ValueError:
        return math.nan
