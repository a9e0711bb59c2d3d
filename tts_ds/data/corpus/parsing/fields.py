"""Interpreting the fields of a row in any corpus format. They are keyed by role, such as text or speaker."""

import math
import re
import unicodedata
from collections.abc import Mapping

from tts_ds.audio.segment import Segment
from tts_ds.text.languages import ADVICE, language_tag
from tts_ds.text.normalize import normalize

Fields = Mapping[str, str]

_NOBODY = frozenset({"N/A", "n/a", "None", "null", "NULL", "NaN", "nan", "unknown"})
# GigaSpeech spells out its punctuation, and tags segments without words. Its copies in other layouts do so too.
_MARKS = {"COMMA": ",", "PERIOD": ".", "QUESTIONMARK": "?", "EXCLAMATIONPOINT": "!"}
_SPELLED_MARK = re.compile(f" ?<({'|'.join(_MARKS)})>")
_NO_WORDS = frozenset({"<SIL>", "<MUSIC>", "<NOISE>", "<OTHER>"})
_STARTS = frozenset({"offset", "start", "start_ms"})
_TIMES = _STARTS | {"end", "end_ms"}
_CLOCK = re.compile(r"(?:(\d+):)?(\d+):(\d+(?:[.,]\d+)?)")


def text_of(fields: Fields) -> str:
    """Return the best of a row's texts.

    That is the normalised one, which spells out what was said, unless it was made for recognition and has lost the case
    or punctuation that the raw text has.
    """
    text = normalize(fields.get("normalised") or "") or normalize(fields.get("text", ""))
    if (raw := normalize(fields.get("raw", ""))) and (not text or _written_traits(raw) - _written_traits(text)):
        text = raw
    # Word processors leave no-break spaces, which sound like any other and would be tokens of their own.
    text = text.replace("\xa0", " ").replace("\u202f", " ")
    if "<" in text:
        return "" if text in _NO_WORDS else _SPELLED_MARK.sub(lambda tag: _MARKS[tag[1]], text)
    return text


def speaker_of(fields: Fields) -> str:
    """Return a row's speaker, or an empty name if the cell says something like N/A."""
    name = normalize(fields.get("speaker", ""))
    return "" if name in _NOBODY else name


def language_of(fields: Fields) -> str:
    """Return a row's language as a tag.

    Raise ValueError, with a reason to skip the row, if the language is not known.
    """
    spelling = fields.get("language", "")
    # MeloTTS writes Korean so. As a code it is Kanuri's.
    tag = "ko" if spelling.strip() == "KR" else language_tag(spelling)
    if tag is None:
        raise ValueError(f"its language, {spelling[:40]!r}, is not known. {ADVICE.removesuffix('.')}")
    return tag


def segment_of(fields: Fields) -> Segment | None:
    """Return the stretch of the audio file that a row names, or None for the whole file.

    Raise ValueError, with a reason to skip the row, if its times are incomplete.
    """
    if _TIMES.isdisjoint(fields):
        return None
    offset, start, end, seconds = (_seconds(fields, role) for role in ("offset", "start", "end", "duration"))
    if start is None and offset is None and end is not None and not _STARTS.isdisjoint(fields):
        raise ValueError("it has an end, but its start is empty")
    start = start or offset or 0
    if end is not None:
        return Segment(start, end - start, may_be_cut_out=True)
    if seconds is not None:
        # NeMo gives a whole file offset 0, and a duration that is often too long.
        if not start:
            return Segment(0, seconds, overrun_seconds=math.inf)
        return Segment(start, seconds, may_be_cut_out=offset is None)
    if start:
        raise ValueError("it has a start, but neither an end nor a duration")
    return None


def number_in(cell: str) -> float:
    """Return the number in a cell, which may have a decimal comma, or NaN if there is none."""
    try:
        return float(cell.replace(",", "."))
    except ValueError:
        return math.nan


def _seconds(fields: Fields, role: str) -> float | None:
    """Return the time in a row's field `role` or `role`_ms, in seconds, or None if both are empty."""
    for name, unit in ((role, 1), (f"{role}_ms", 1000)):
        if written := fields.get(name, "").strip():
            clock = _CLOCK.fullmatch(written)
            parts = reversed(clock.groups("0")) if clock else [written]
            if not math.isfinite(time := sum(number_in(part) * 60**power for power, part in enumerate(parts))):
                raise ValueError(f"its {role}, {written[:40]!r}, is not a time such as 12.5 or 01:12.5")
            return time / unit
    return None


def _written_traits(text: str) -> set[str]:
    """Return which of `case` and `marks` a text has: both capital and small letters, and punctuation."""
    has_marks = any(unicodedata.category(symbol) == "Po" and symbol != "'" for symbol in text)
    return {name for name, has in (("case", text.lower() != text != text.upper()), ("marks", has_marks)) if has}
