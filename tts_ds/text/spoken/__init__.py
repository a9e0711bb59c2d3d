"""Text normalisation: from how a text is written to the words that are said."""

from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import cache
from importlib import metadata

from tts_ds.text import spoken_1
from tts_ds.text.languages import tag_or_label
from tts_ds.text.spoken import nemo, standard
from tts_ds.text.spoken.numerals import primary_of
from tts_ds.text.spoken.reading import Purpose, Reading, Span, Verdict
from tts_ds.utils.imports import import_class

__all__ = ["Normalizer", "Purpose", "Reading", "Span", "Verdict"]

# Stored with a run. A text that would be read in other words needs a new version, beside the old rules.
VERSION = 2
STANDARD, NEMO, NONE = "standard", "nemo", "none"
SHIPPED = (STANDARD, NEMO, NONE)
_LIBRARIES = ("babel", "unicode-rbnf", "wetext")


@dataclass
class _Request:
    """One call of a normaliser: its version of the rules, whether it is for training, and the numbers it found."""

    version: int
    purpose: Purpose
    spans: list[Span] = field(default_factory=list)


# A user's `normalize` takes only a text and a language. This carries the rest past it, to `super().normalize`.
_request: ContextVar[_Request | None] = ContextVar("request", default=None)


class Normalizer:
    """Writes numbers and abbreviations out as they are said. Subclass it for text.normalizer.

    It is made with no arguments, and called from several threads.
    """

    def normalize(self, text: str, language: str) -> str:
        """Return the words to say, or raise UserError if a number cannot be read without a guess.

        `language` is a tag such as en-US, or empty if it is not known. Called by a model, it follows that model's
        version of the rules, leaves ambiguous numbers as written in training, and leaves the refusal to synthesis.
        """
        request = _request.get()
        if request is None:
            return self._reading_of(text, tag_or_label(language), Purpose.SPEAKING).checked_text()
        if request.version == 1:
            return spoken_1.normalize(text, language)
        reading = self._reading_of(text, language, request.purpose)
        request.spans += reading.spans
        return reading.text

    def symbols(self, language: str) -> str:
        """Return the symbols that the normaliser may write in place of digits.

        Each gets a token, if the corpus has any digit.
        """
        request = _request.get()
        return spoken_1.symbols(language) if request and request.version == 1 else standard.symbols(language)

    def _reading_of(self, text: str, language: str, purpose: Purpose) -> Reading:
        return standard.read(text, language, purpose)


class NemoNormalizer(Normalizer):
    """The standard text normaliser, with NeMo's grammars for the numbers that it cannot read, in NeMo's languages."""

    def __init__(self) -> None:
        nemo.check_installed()

    def _reading_of(self, text: str, language: str, purpose: Purpose) -> Reading:
        second_opinion = nemo.second_opinion if primary_of(language) in nemo.LANGUAGES else None
        return standard.read(text, language, purpose, second_opinion)


def read(normalizer: Normalizer, text: str, language: str, purpose: Purpose, version: int = VERSION) -> Reading:
    """Return the text as `normalizer` writes it out by one version of the rules.

    An unreadable number stays as written.
    """
    request = _Request(version, purpose)
    token = _request.set(request)
    try:
        return Reading(normalizer.normalize(text, language), tuple(request.spans))
    finally:
        _request.reset(token)


def symbols(normalizer: Normalizer, language: str, version: int) -> str:
    """Return the symbols that `normalizer` may write in place of digits, under one version of its rules."""
    token = _request.set(_Request(version, Purpose.TRAINING))
    try:
        return normalizer.symbols(language)
    finally:
        _request.reset(token)


@cache
def normalizer_named(name: str) -> Normalizer | None:
    """Return the normaliser that text.normalizer names, or None for `none`."""
    if name == NONE:
        return None
    if name in SHIPPED:
        return NemoNormalizer() if name == NEMO else Normalizer()
    return import_class(name, "text.normalizer", Normalizer)()


@cache
def library_versions(name: str = STANDARD) -> str:
    """Return the libraries that decide the words of the normaliser `name`, each with its version."""
    libraries = list(_LIBRARIES)
    if name == NEMO:
        nemo.check_installed()
        libraries.append(nemo.LIBRARY)
    return ", ".join(f"{library} {metadata.version(library)}" for library in libraries)
