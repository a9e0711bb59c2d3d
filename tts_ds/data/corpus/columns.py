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
    "offset": "offset",
    "duration": "duration",
}
_COMPARED_CHARACTERS = 300
_ID = re.compile(r"(?=.*\d)[\w./-]+", re.ASCII)
_NAME = re.compile(r"[\w.'-]*\w( [\w.'-]*\w){0,2}")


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
    if not names_files and _ends_with_ids(rows):
        return None
    if len(rows[0]) == 2:
        return None if _could_be_speakers([row[1].strip() for row in rows]) else {"audio": 0, "text": 1}
    if len(rows[0]) > 3:
        return None
    second, third = ([row[place].strip() for row in rows] for place in (1, 2))
    if not names_files and second.count("") * 2 > len(rows) > third.count("") * 2 and not _could_be_speakers(third):
        return {"audio": 0, "text": 1, "normalised": 2}
    if not any(second) or not any(third):
        # What is left could be the speakers.
        left = second if any(second) else third
        return None if _could_be_speakers(left) else {"audio": 0, "text": 1, "normalised": 2}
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


def _ends_with_ids(rows: Sequence[Sequence[str]]) -> bool:
    """Whether the last column looks more like the clips' IDs than the first does."""
    first, last = ({row[place].strip() for row in rows} for place in (0, -1))
    return sum(bool(_ID.fullmatch(cell)) for cell in last) > max(
        sum(bool(_ID.fullmatch(cell)) for cell in first), len(rows) / 2
    ) or (sum(" " in cell for cell in first) * 2 > len(rows) and not any(" " in cell for cell in last))


def _could_be_speakers(cells: list[str]) -> bool:
    """Codes such as p225, or short names that repeat. So do spoken digits, which is why it takes a header to tell."""
    cells = [cell for cell in cells if cell]
    if not cells or not all(_NAME.fullmatch(cell) for cell in cells):
        return False
    return len(set(cells)) * 3 <= len(cells) * 2 or all(_ID.fullmatch(cell) for cell in cells)


def _are_labels(cells: list[str], texts: list[str]) -> bool:
    """Speakers' names repeat, or are single words beside sentences."""
    if len(set(cells)) * 2 <= len(set(texts)) and sum(map(len, cells)) < 2 * sum(map(len, texts)):
        return True
    return not any(" " in cell for cell in cells) and sum(" " in text for text in texts) * 2 > len(texts)
