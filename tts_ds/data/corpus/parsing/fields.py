"""What a row's fields mean, whichever layout they come from. Their keys are the roles in columns.py."""

import math
import re
import unicodedata
from collections.abc import Mapping

from tts_ds.audio.segment import Segment
from tts_ds.text.languages import ADVICE, language_tag
from tts_ds.text.normalize import normalize

Fields = Mapping[str, str]

_NOBODY = frozenset({"N/A", "n/a", "None", "null", "NULL", "NaN", "nan", "unknown"})
# GigaSpeech's, in whatever layout it was copied to. The second kind stands for a whole segment without words.
_MARKS = {"COMMA": ",", "PERIOD": ".", "QUESTIONMARK": "?", "EXCLAMATIONPOINT": "!"}
_SPELLED_MARK = re.compile(f" ?<({'|'.join(_MARKS)})>")
_NO_WORDS = frozenset({"<SIL>", "<MUSIC>", "<NOISE>", "<OTHER>"})
_STARTS = frozenset({"offset", "start", "start_ms"})
_TIMES = _STARTS | {"end", "end_ms"}
_CLOCK = re.compile(r"(?:(\d+):)?(\d+):(\d+(?:[.,]\d+)?)")


def text_of(fields: Fields) -> str:
    """The normalised text spells out what was said. But one made for recognition has lost its case or punctuation."""
    text = normalize(fields.get("normalised") or "") or normalize(fields.get("text", ""))
    if (raw := normalize(fields.get("raw", ""))) and (not text or _features(raw) - _features(text)):
        text = raw
    # Word processors leave no-break spaces, which sound like any other and would be tokens of their own.
    text = text.replace("\xa0", " ").replace("\u202f", " ")
    if "<" in text:
        return "" if text in _NO_WORDS else _SPELLED_MARK.sub(lambda tag: _MARKS[tag[1]], text)
    return text


def speaker_of(fields: Fields) -> str:
    name = normalize(fields.get("speaker", ""))
    return "" if name in _NOBODY else name


def language_of(fields: Fields) -> str:
    """Raises ValueError, with the row's problem."""
    spelling = fields.get("language", "")
    # MeloTTS writes Korean so. As a code it is Kanuri's.
    tag = "ko" if spelling.strip() == "KR" else language_tag(spelling)
    if tag is None:
        raise ValueError(f"its language, {spelling[:40]!r}, is not known. {ADVICE.removesuffix('.')}")
    return tag


def segment_of(fields: Fields) -> Segment | None:
    """None for the whole file. Raises ValueError, with the row's problem."""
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
    """NaN if there is none."""
    try:
        return float(cell.replace(",", "."))
    except ValueError:
        return math.nan


def _seconds(fields: Fields, role: str) -> float | None:
    for name, unit in ((role, 1), (f"{role}_ms", 1000)):
        if written := fields.get(name, "").strip():
            clock = _CLOCK.fullmatch(written)
            parts = reversed(clock.groups("0")) if clock else [written]
            if not math.isfinite(time := sum(number_in(part) * 60**place for place, part in enumerate(parts))):
                raise ValueError(f"its {role}, {written[:40]!r}, is not a time such as 12.5 or 01:12.5")
            return time / unit
    return None


def _features(text: str) -> set[str]:
    has_marks = any(unicodedata.category(symbol) == "Po" and symbol != "'" for symbol in text)
    return {name for name, has in (("case", text.lower() != text != text.upper()), ("marks", has_marks)) if has}
