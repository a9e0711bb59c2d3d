"""Text normalisation: from how a text is written to the words that are said."""

from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import cache
from importlib import metadata

from tts_ds.text import spoken_1
from tts_ds.text.spoken.reading import Purpose, Reading, Span, Verdict
from tts_ds.utils.imports import import_class

__all__ = ["Normalizer", "Purpose", "Reading", "Span", "Verdict"]

# Stored with a run. A text that would be read in other words needs a new version, beside the old rules.
VERSION = 1
STANDARD, NEMO, NONE = "standard", "nemo", "none"
SHIPPED = (STANDARD, NEMO, NONE)
_LIBRARIES = ("babel", "unicode-rbnf", "wetext")


@dataclass
class _Request:
    """How a model wants its text read, and the spans that were found on the way."""

    version: int
    purpose: Purpose
    spans: list[Span] = field(default_factory=list)


# A user's `normalize` takes only a text and a language. This carries the rest past it, to `super().normalize`.
_request: ContextVar[_Request | None] = ContextVar("request", default=None)


class Normalizer:
    """Subclass it for text.normalizer. It is made with no arguments, and called from several threads."""

    def normalize(self, text: str, language: str) -> str:
        """Return the words that are said. `language` is a tag such as en-US, or empty if it is not known."""
        return spoken_1.normalize(text, language)

    def symbols(self, language: str) -> str:
        """Return the symbols that it may write in place of digits. Each gets a token, if the corpus has any digit."""
        return spoken_1.symbols(language)


def read(normalizer: Normalizer, text: str, language: str, purpose: Purpose, version: int = VERSION) -> Reading:
    """Return the text as `normalizer` writes it under that version of the rules. A refused span stays as written."""
    request = _Request(version, purpose)
    token = _request.set(request)
    try:
        return Reading(normalizer.normalize(text, language), tuple(request.spans))
    finally:
        _request.reset(token)


@cache
def normalizer_named(name: str) -> Normalizer | None:
    if name in (STANDARD, NONE):
        return Normalizer() if name == STANDARD else None
    return import_class(name, "text.normalizer", Normalizer)()


@cache
def library_versions(name: str = STANDARD) -> str:
    """Return the libraries that decide the words of the normaliser `name`, each with its version."""
    return ", ".join(f"{library} {metadata.version(library)}" for library in _LIBRARIES)
