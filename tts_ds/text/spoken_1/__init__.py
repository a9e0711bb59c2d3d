"""Version 1 of the normaliser's rules, frozen for the models that were trained with it. Do not mend it."""

import re

from tts_ds.text.spoken_1 import east_asian, english, numbers, quantities
from tts_ds.text.spoken_1.ordinals import with_ordinals
from tts_ds.text.spoken_1.typography import folded, with_plain_spaces

# A word in IPA whose tones are digits, as in ʂʅ35.
_TONED_IPA = re.compile(r"(?<!\S)((?=\S*[\u0250-\u02af\u02c8\u02cc\u02d0])(?=\S*[^\W\d]\d)\S+)")
_HAS_DIGIT = re.compile(r"\d")


def normalize(text: str, language: str) -> str:
    """Return the text with its numbers and abbreviations written out."""
    text = folded(text)
    pieces = _TONED_IPA.split(text) if _HAS_DIGIT.search(text) and not text.isascii() else [text]
    pieces[::2] = [_spoken(piece, language) for piece in pieces[::2]]
    return with_plain_spaces("".join(pieces))


def symbols(language: str) -> str:
    """Return the symbols that these rules may write in place of digits."""
    primary = language.partition("-")[0]
    letters = english.LETTERS if primary == "en" else east_asian.CHARACTERS.get(primary, "")
    return numbers.letters_of(language) + letters


def _spoken(text: str, language: str) -> str:
    primary = language.partition("-")[0]
    if primary == "en":
        return english.spoken(text)
    if not (_HAS_DIGIT.search(text) and numbers.has_rules(language)):
        return text
    if primary in east_asian.CHARACTERS:
        return east_asian.spoken(text, primary)
    return numbers.spoken(quantities.with_names(with_ordinals(text, language), language), language)
