"""The result of normalising a text: its words, and how sure the normaliser is of each span."""

from dataclasses import dataclass
from enum import StrEnum

from tts_ds.errors import UserError

_LONGEST_SHOWN = 60


class Purpose(StrEnum):
    """The use that a text is normalised for, which decides what becomes of an unsure span."""

    # The audio is the truth, so the span stays as written.
    TRAINING = "training"
    # Something must be said, so the span gets a reading that keeps its value and its marks.
    SPEAKING = "speaking"


class Verdict(StrEnum):
    """The degree to which the normaliser is sure of its reading of a span."""

    SURE = "sure"
    # Its gender, case or meaning cannot be told from the text.
    UNSURE = "unsure"
    # No rule reads all of it. It stays as written for either purpose, and synthesis refuses the text.
    REFUSED = "refused"


@dataclass(frozen=True)
class Span:
    """A number with all its signs, separators, letters and scale words, or an abbreviation."""

    written: str
    verdict: Verdict
    # The name of the rule that read it, or that knows why it cannot be read.
    rule: str
    # None where it is refused.
    said: str | None
    # For a refused span, how to write it instead.
    advice: str = ""


@dataclass(frozen=True)
class Reading:
    """A normalised text, with the spans that were found in it."""

    text: str
    spans: tuple[Span, ...] = ()

    @property
    def is_sure(self) -> bool:
        return all(span.verdict is Verdict.SURE for span in self.spans)

    def objection(self) -> str | None:
        """Return why the text cannot be spoken, or None if it can."""
        for span in self.spans:
            if span.verdict is Verdict.REFUSED:
                return f"{span.written[:_LONGEST_SHOWN]!r} cannot be read without a guess. {span.advice}"
        return None

    def checked_text(self) -> str:
        """Return the text, or raise UserError if it has a refused span."""
        if objection := self.objection():
            raise UserError(objection)
        return self.text
