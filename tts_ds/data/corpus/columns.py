"""Which column of a list holds what: by name where there is a header, and by content where there is none."""

import re
from collections.abc import Sequence
from difflib import SequenceMatcher

from tts_ds.data.corpus.entry import names_audio

# For each role, the names that people give its column, best first, without case or punctuation.
_NAMES = {
    "audio": (
        "filename audiofile audiofilepath audiofilename audiopath wavfilename wavfile wavpath filepath "
        "path audio wav file id"
    ),
    "text": "text transcription transcript sentence rawtext originaltext",
    "normalised": "normalizedtext normalisedtext textnormalized normalizedtranscription normalized normalised",
    "speaker": "speaker speakername speakerid spk spkid clientid",
    "language": "language lang locale",
    "quality": "quality dnsmos",
}
_COMPARED_CHARACTERS = 300


def plain_name(name: str) -> str:
    return re.sub(r"[\W_]", "", name.casefold())


def roles_by_name(names: Sequence[str]) -> dict[str, int]:
    """The place in `names` of each role that has one."""
    plain = [plain_name(name) for name in names]
    roles = {}
    for role, choices in _NAMES.items():
        if found := next((choice for choice in choices.split() if choice in plain), None):
            roles[role] = plain.index(found)
    if "text" not in roles and "normalised" in roles:
        roles["text"] = roles.pop("normalised")
    return roles


def roles_by_content(rows: Sequence[Sequence[str]], names_files: bool) -> dict[str, int] | None:
    """The roles in rows of equal width that start with the audio, or None where that would be a guess."""
    if not names_files and any(map(names_audio, rows[0])):
        return None
    if len(rows[0]) == 2:
        return {"audio": 0, "text": 1}
    if len(rows[0]) > 3:
        return None
    second, third = ([row[place].strip() for row in rows] for place in (1, 2))
    alike = sum(likeness(*pair) > 0.6 for pair in zip(second, third, strict=True)) * 2 > len(rows)
    if not alike and _are_labels(third, second):
        return {"audio": 0, "text": 1, "speaker": 2}
    if not alike and _are_labels(second, third):
        return {"audio": 0, "speaker": 1, "text": 2}
    return {"audio": 0, "text": 1, "normalised": 2} if alike or not names_files else None


def likeness(one: str, other: str) -> float:
    """From 0, for texts with nothing in common, to 1."""
    one, other = one[:_COMPARED_CHARACTERS].casefold(), other[:_COMPARED_CHARACTERS].casefold()
    return 1.0 if one == other else SequenceMatcher(None, one, other, autojunk=False).ratio()


def _are_labels(cells: list[str], texts: list[str]) -> bool:
    """Speakers' names repeat, or are single words beside sentences."""
    if len(set(cells)) * 2 <= len(set(texts)) and sum(map(len, cells)) < 2 * sum(map(len, texts)):
        return True
    return not any(" " in cell for cell in cells) and sum(" " in text for text in texts) * 2 > len(texts)
