"""Roman numerals, as headings and the names of rulers have them. The normaliser leaves them as they are written."""

import re
from collections.abc import Iterator

from tts_ds.text.spoken import numerals

# Up to 89, since larger ones are mostly abbreviations, such as CD. An "I" before a word is the pronoun.
_NUMERAL = re.compile(r"\b(?=[IVXL])(?!I['’]|I [a-z])(?:XL|L?X{0,3})(?:IX|IV|V?I{0,3})\b(?<=[IVXL])")
_VALUES = {"I": 1, "V": 5, "X": 10, "L": 50}


def with_digits(text: str) -> str:
    """Return the text with digits for each Roman numeral of two or more letters."""
    return _NUMERAL.sub(lambda numeral: str(_value(numeral[0])) if len(numeral[0]) > 1 else numeral[0], text)


def readings(text: str, language: str) -> Iterator[str]:
    """Yield the text with one of its Roman numerals as an ordinal or a number, in every way, and the rest as digits."""
    for numeral in _NUMERAL.finditer(text):
        value = _value(numeral[0])
        ordinals = numerals.forms(value, language, "ordinal") if numerals.has_rules(language) else []
        if numerals.primary_of(language) == "en":
            ordinals += [f"the {ordinal}" for ordinal in ordinals]
        for words in (str(value), *ordinals):
            yield with_digits(text[: numeral.start()] + words + text[numeral.end() :])


def _value(numeral: str) -> int:
    values = [_VALUES[letter] for letter in numeral]
    return sum(-value if value < after else value for value, after in zip(values, [*values[1:], 0], strict=True))
