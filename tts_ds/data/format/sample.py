"""Clips in a tar file, as WebDataset lays them out.

    KEY.flac   the audio; or KEY.mp3, KEY.ogg and so on, where the source's own bytes were kept
    KEY.json   {"text", "source", "duration", "speaker", "language"}

A key has no dot, since WebDataset ends it at the first one. A clip's byte range runs from its first tar header to the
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
# The formats that `prepare` can store without encoding them again.
AUDIO_EXTENSIONS = frozenset({"flac", "wav", "mp3", "ogg", "opus", "m4a", "aac", "webm", "wma", "amr"})
_ROLES = {"json": "json", "txt": "txt"} | dict.fromkeys(
    [*AUDIO_EXTENSIONS, "aif", "aiff", "mp4", "oga", "sph", "wv"], "audio"
)
_WRITTEN_FIELDS = ["text", "source", "duration", "speaker", "language"]
_KEY_DIGITS = 9
_TEXT_FIELDS = ("text", "transcription", "transcript", "sentence")
_SPEAKER_FIELDS = ("speaker", "speaker_id", "speaker_name")
_LANGUAGE_FIELDS = ("language", "lang", "locale")
_QUALITY_FIELDS = ("dnsmos", "quality")


@dataclass(frozen=True)
class Sample:
    """A clip as a tar holds it: its encoded audio, its text and its labels."""

    # Empty where the clip has only features.
    audio: bytes
    text: str
    # The audio's path in the corpus.
    source: str
    speaker: str = ""
    language: str = ""
    # The quality score that a tar from elsewhere states. Shards that `prepare` wrote keep it in the index alone.
    quality: float = field(default=math.nan, compare=False)
    # The bytes of each KEY.NAME.npy, as "features/NAME".
    features: dict[str, bytes] = field(default_factory=dict)
    # The duration that the clip's JSON states.
    seconds: float | None = field(default=None, compare=False)
    # The clip's key, in a tar that `prepare` or `encode` wrote. It is empty in a tar from elsewhere.
    key: str = field(default="", compare=False)


def key_at(position: int) -> str:
    """Return the tar key of the clip at a position in its corpus, counted from 0."""
    return f"{position:0{_KEY_DIGITS}d}"


def span_of(key: str, sample: Sample, files: dict[str, bytes], seconds: float) -> bytes:
    """Serialise a clip as tar members: KEY.json, and its other `files`, which are given by their extensions."""
    values = [sample.text, sample.source, round(seconds, 6), sample.speaker, sample.language]
    description = json.dumps(dict(zip(_WRITTEN_FIELDS, values, strict=True)), ensure_ascii=False)
    files = files | {"json": description.encode(errors="backslashreplace")}
    return b"".join(member_bytes(f"{key}.{extension}", files[extension]) for extension in sorted(files))


def parse_sample(span: bytes | memoryview, needs_text: bool = False) -> Sample:
    """Return the clip in the bytes that an index row points to. Raise ValueError if they are not one whole clip.

    This checks the structure alone: the row's checksum is what finds a changed byte.
    """
    found = _members_by_role(span)
    if not (sound := next((role for role in ("audio", *found) if role in found and role not in ("json", "txt")), None)):
        raise ValueError("the clip has no audio member")
    contents = {role: bytes(span[member.content]) for role, member in found.items()}
    fields = _fields(contents.get("json", b"{}"))
    name, key = found[sound].name.removeprefix("./"), found.get("json", found[sound]).name.removeprefix("./")
    is_ours = list(fields) == _WRITTEN_FIELDS and key[:_KEY_DIGITS].isdigit() and key.find(".") == _KEY_DIGITS
    seconds, text = _number(_first(fields, "duration")), _text(fields, contents.get("txt"))
    if needs_text and text is None:
        raise ValueError("the clip has no .txt member, and no .json with a text")
    return Sample(
        audio=contents.get("audio", b""),
        text=text or "",
        source=str(fields["source"]) if is_ours else f"{name}@{hashlib.sha256(contents[sound]).hexdigest()[:12]}",
        speaker=_first(fields, *_SPEAKER_FIELDS) or "",
        language=_first(fields, *_LANGUAGE_FIELDS) or "",
        quality=_number(_first(fields, *_QUALITY_FIELDS)),
        features={role: content for role, content in contents.items() if role.startswith(FEATURES)},
        seconds=seconds if 0 < seconds < math.inf else None,
        key=key[:_KEY_DIGITS] if is_ours else "",
    )


def unused_fields(span: bytes) -> dict[str, Any]:
    """Return the fields of a clip's JSON that are not its text, speaker, language or quality."""
    description = _members_by_role(span).get("json")
    used = (*_TEXT_FIELDS, *_SPEAKER_FIELDS, *_LANGUAGE_FIELDS, *_QUALITY_FIELDS)
    fields = _fields(span[description.content] if description else b"{}")
    return {name: value for name, value in fields.items() if name not in used}


def _members_by_role(span: bytes | memoryview) -> dict[str, Member]:
    return by_role(list(members(lambda start, size: bytes(span[start : start + size]), len(span), closed=False)))


def role_of(member: Member) -> str | None:
    """Return what a tar member is to its clip: `audio`, `json`, `txt` or `features/NAME`.

    Return None for anything else, and for hidden files such as macOS adds.
    """
    key, *suffixes = member.name.rpartition("/")[2].split(".")
    if key and suffixes[-1:] == ["npy"]:
        return FEATURES + [CODES, *suffixes][-2]
    return _ROLES.get(suffixes[-1].lower()) if key and suffixes else None


def by_role(group: Sequence[Member]) -> dict[str, Member]:
    """Return a clip's members by their roles.

    Where two have one role, KEY.flac wins over KEY.prompt.flac, KEY.codes.npy over KEY.npy, and otherwise the first.
    """
    found: dict[str, Member] = {}
    for member in sorted(group, key=_remoteness):
        if role := role_of(member):
            found.setdefault(role, member)
    return found


def _remoteness(member: Member) -> int:
    """Return how far a member's name is from the usual one for its role, counted in dots."""
    dots = member.name.rpartition("/")[2].count(".")
    return abs(dots - 2) if member.name.endswith(".npy") else dots


def _fields(description: bytes) -> dict[str, Any]:
    try:
        fields = json.loads(description)
    except (ValueError, RecursionError) as error:
        raise ValueError(f"the clip's JSON cannot be read ({error})") from None
    return {name.lower(): value for name, value in fields.items()} if isinstance(fields, dict) else {}


def _text(fields: dict[str, Any], transcript: bytes | None) -> str | None:
    """Return a clip's text from its JSON, or else from its .txt member, or None if it has neither."""
    text = _first(fields, *_TEXT_FIELDS)
    if transcript is not None and not text:
        try:
            return normalize(decoded(transcript))
        except UnicodeError:
            raise ValueError("the clip's .txt is not UTF-8") from None
    return text


def _first(fields: dict[str, Any], *names: str) -> str | None:
    """Return the value of the first of the named fields that holds a text or a number, as a text."""
    for name in names:
        if type(fields.get(name)) in (str, int, float):
            return normalize(str(fields[name]))
    return None


def _number(written: str | None) -> float:
    try:
        return float(written or "nan")
    except ValueError:
        return math.nan
