"""Telling the role of each column of a list, such as audio or text, from its name."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Self

# For each role, the names that people give its column, best first, without case or punctuation.
_NAMES = {
    "audio": (
        "filename audiofile audiofilepath audiofilename audiopath wavfilename wavfile wavpath filepath "
        "path audio wav file recording id uttid utteranceid"
    ),
    "text": "text transcription transcript sentence originaltext textoriginal texttranscription",
    "normalised": "normalizedtext normalisedtext textnormalized normalizedtranscription normalized normalised",
    "raw": "rawtext rawtranscription textraw",
    "speaker": "speaker speakername speakerid spk spkid clientid",
    "language": "language lang locale languagecode langid",
    "quality": "quality dnsmos",
    "offset": "offset",
    "start": "start starttime begin begintime startseconds startsec starts",
    "end": "end endtime stop stoptime endseconds endsec ends",
    "start_ms": "startms starttimems beginms offsetms",
    "end_ms": "endms endtimems",
    "duration": "duration",
    "duration_ms": "durationms",
    "stamp": "cutfromchecksum",
}
TEXT_ROLES = frozenset({"text", "normalised", "raw"})
_STARTS = frozenset({"offset", "start", "start_ms", "end", "end_ms"})


@dataclass(frozen=True)
class Columns:
    """The names of the columns of a list that were used and that were not, for showing to the user."""

    # The column of each role.
    used: Mapping[str, str]
    unused: tuple[str, ...] = ()

    @classmethod
    def of(cls, names: Sequence[str], roles: Mapping[str, int]) -> Self:
        unused = (name.strip() for index, name in enumerate(names) if index not in roles.values())
        return cls({role: names[index].strip() for role, index in roles.items()}, tuple(filter(None, unused)))


def plain_name(name: str) -> str:
    """Return a column's name in small letters, and without spaces or punctuation."""
    return re.sub(r"[\W_]", "", name.casefold())


def roles_by_name(names: Sequence[str]) -> dict[str, int]:
    """Return, for each role that one of the columns has, the index of that column in `names`."""
    plain = [plain_name(name) for name in names]
    roles = {}
    for role, choices in _NAMES.items():
        if found := next((choice for choice in choices.split() if choice in plain), None):
            roles[role] = plain.index(found)
    if not roles.keys() & TEXT_ROLES and "phonemes" in plain:
        roles["text"] = plain.index("phonemes")
    # A duration alone says nothing that the audio does not, and is often wrong.
    if not roles.keys() & _STARTS:
        roles = {role: index for role, index in roles.items() if not role.startswith("duration")}
    return roles
