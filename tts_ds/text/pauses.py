"""The pauses in a text to speak: `[pause 0.5]`, and the blank line between two paragraphs."""

import difflib
import re
import unicodedata
from dataclasses import dataclass

from tts_ds.errors import UserError

LONGEST_SECONDS = 60
# All the pauses of a text may last this long together, since its speech is held in memory.
MOST_SECONDS = 3600
# A paragraph's end adds this to the silence that the model leaves by itself.
PARAGRAPH_SECONDS = 0.5

# A pause's closing bracket is optional here, so that a forgotten one is refused and not read aloud.
TIMED = re.compile(r"(?<!\[)\[\s{0,9}pause(?![^\W\d])[^\[\]\n]{0,20}\]?", re.IGNORECASE)
_PAUSE = re.compile(rf"({TIMED.pattern}|\n[^\S\n]*\n|\r\r|\u2029)", re.IGNORECASE)
_TIME = re.compile(
    r"\[ *pause[ :=]*(?P<number>[0-9]*\.[0-9]+|[0-9]+(?:,[0-9]{1,2})?) *(?P<unit>ms|s|secs?|seconds?)? *\]",
    re.IGNORECASE,
)
# The point of ".5" closes nothing.
_CLOSING_MARKS = re.compile(r"\s*(?:[,;:!?…)»”，。、！？]|\.(?!\d))*")
# A line of marks between two scenes, such as * * *.
_ORNAMENT = re.compile(r"^[ \t]*+(?:[*#_=~•·—-][ \t]*+){3,}+\r?$", re.MULTILINE)
_BRACKETED = re.compile(r"[\[({<［【（][^\[\](){}<>［］【】（）\n]{1,40}[\])}>］】）]")
_OTHER_NAMES = ("break", "break time", "silence", "wait")
_UNITS = re.compile(r"(?<=\d) ?(?:ms|s|secs?|seconds?)\b", re.IGNORECASE)
_ADVICE = "Write [pause 0.5] or [pause 500ms]."


@dataclass(frozen=True)
class Pause:
    """A silence before, between or after the passages of a text."""

    seconds: float = 0.0
    # A timed pause is the whole silence between two words. Any other is added to the model's own.
    is_timed: bool = False

    def followed_by(self, other: "Pause") -> "Pause":
        """Return the one pause that two in a row make. Times add up, and a time overrules a paragraph's pause."""
        timed = [pause.seconds for pause in (self, other) if pause.is_timed]
        return Pause(sum(timed), is_timed=True) if timed else Pause(max(self.seconds, other.seconds))


def split_at_pauses(text: str, name: str) -> tuple[list[str], list[Pause]]:
    """Return the stretches of words in a text, and the pauses before, between and after them.

    `name` is what an error calls the text.
    """
    _check_near_misses(TIMED.sub(" ", text), name)
    text = _ORNAMENT.sub("", text)
    stretches: list[str] = []
    pauses, opening_marks = [Pause()], ""
    for index, part in enumerate(_PAUSE.split(text)):
        if index % 2:
            pauses[-1] = pauses[-1].followed_by(_pause(part, name))
            continue
        has_words = any(map(str.isalnum, part))
        if stretches:
            # A comma or a stop after a pause still shapes the words before it.
            closing = _CLOSING_MARKS.match(part)
            end = closing.end() if closing and has_words else len(part)
            stretches[-1] = stretches[-1].rstrip() + part[:end].strip()
            part = part[end:]
        if has_words:
            stretches.append(opening_marks + part)
            pauses.append(Pause())
            opening_marks = ""
        else:
            opening_marks += part
    if not stretches:
        raise UserError(f"{name} has no words. Give some to say.")
    if sum(pause.seconds for pause in pauses if pause.is_timed) > MOST_SECONDS:
        raise UserError(f"{name} has over {MOST_SECONDS:,} s of pauses. Split it into several texts.")
    for edge in (0, -1):
        if not pauses[edge].is_timed:
            pauses[edge] = Pause()
    return stretches, pauses


def _check_near_misses(text: str, name: str) -> None:
    """Raise UserError for what is meant as a pause and would be read aloud, such as [puase 1] or <break time="1s"/>."""
    for written in _BRACKETED.findall(text):
        words = " ".join(re.findall(r"[^\W\d_]+", _UNITS.sub("", written))).lower()
        has_time = any(map(str.isdigit, written))
        if written[0] in "(（":
            # Prose has "(pause)" and "(break 2)" too.
            is_meant = has_time and words == "pause"
        elif has_time:
            is_meant = words in _OTHER_NAMES or bool(difflib.get_close_matches(words, ["pause"], cutoff=0.8))
        else:
            is_meant = words in ("pause", "long pause", "short pause")
        if is_meant:
            raise UserError(f"{name} has {written!r}, which is no timed pause. {_ADVICE}")


def _pause(written: str, name: str) -> Pause:
    if not written.strip():
        return Pause(PARAGRAPH_SECONDS)
    if not (time := _TIME.fullmatch(" ".join(unicodedata.normalize("NFKC", written).split()))):
        raise UserError(f"{name} has {written!r}, which is no timed pause. {_ADVICE}")
    seconds = float(time["number"].replace(",", "."))
    if (time["unit"] or "").lower() == "ms":
        seconds /= 1000
    if seconds > LONGEST_SECONDS:
        raise UserError(
            f"{name} has {written}, and a pause may last {LONGEST_SECONDS} s. "
            "The time is in seconds, unless it ends in ms."
        )
    return Pause(seconds, is_timed=True)
