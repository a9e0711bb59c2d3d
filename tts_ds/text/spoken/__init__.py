"""Text normalisation: from how a text is written to the words that are said."""

import re
from functools import cache
from importlib import metadata

from tts_ds.text.spoken import east_asian, english, numbers, quantities
from tts_ds.text.spoken.ordinals import with_ordinals
from tts_ds.text.spoken.typography import folded, with_plain_spaces
from tts_ds.utils.imports import import_class

# Stored with a run. A text that would be read in other words needs a new version, beside the old rules.
VERSION = 1
STANDARD, NONE = "standard", "none"
_LIBRARIES = ("babel", "unicode-rbnf", "wetext")
# A word in IPA whose tones are digits, as in ʂʅ35.
_TONED_IPA = re.compile(r"(?<!\S)((?=\S*[\u0250-\u02af\u02c8\u02cc\u02d0])(?=\S*[^\W\d]\d)\S+)")
_HAS_DIGIT = re.compile(r"\d")


class Normalizer:
    """Subclass it for text.normalizer. It is made with no arguments, and called from several threads."""

    def normalize(self, text: str, language: str) -> str:
        """`language` is a tag such as en-US, or empty if it is not known."""
        text = folded(text)
        pieces = _TONED_IPA.split(text) if _HAS_DIGIT.search(text) and not text.isascii() else [text]
        pieces[::2] = [_spoken(piece, language) for piece in pieces[::2]]
        return with_plain_spaces("".join(pieces))

    def symbols(self, language: str) -> str:
        """Those that it may write in place of digits. Each gets a token, if the corpus has any digit."""
        primary = language.partition("-")[0]
        return (
            numbers.letters_of(language) + east_asian.CHARACTERS.get(primary, "") + english.LETTERS * (primary == "en")
        )


def _spoken(text: str, language: str) -> str:
    primary = language.partition("-")[0]
    if primary == "en":
        return english.spoken(text)
    if not (_HAS_DIGIT.search(text) and numbers.has_rules(language)):
        return text
    if primary in east_asian.CHARACTERS:
        return east_asian.spoken(text, primary)
    return numbers.spoken(quantities.with_names(with_ordinals(text, language), language), language)


@cache
def normalizer_named(name: str) -> Normalizer | None:
    if name in (STANDARD, NONE):
        return Normalizer() if name == STANDARD else None
    return import_class(name, "text.normalizer", Normalizer)()


@cache
def library_versions() -> str:
    return ", ".join(f"{name} {metadata.version(name)}" for name in _LIBRARIES)
