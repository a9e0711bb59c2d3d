"""The result of normalising a text: its words, and how sure the normaliser is of each number or abbreviation."""

from dataclasses import dataclass
from enum import StrEnum

from tts_ds.errors import UserError

_LONGEST_SHOWN = 60


class Purpose(StrEnum):
    """Whether a text is normalised for training or for speaking, which decides if ambiguous numbers are read."""

    # The audio is the truth, so the span stays as written.
    TRAINING = "training"
    # Something must be said, so the span gets a reading that keeps its value and its marks.
    SPEAKING = "speaking"


class Verdict(StrEnum):
    """The degree to which the normaliser is sure of its reading of a number or an abbreviation."""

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
    """A normalised text, with the numbers and abbreviations that were found in it, and how each was read."""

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
        """Return the normalised text, or raise UserError if it has a number that cannot be read without a guess."""
        if objection := self.objection():
            raise UserError(objection)
        return self.text
