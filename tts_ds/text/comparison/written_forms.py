"""Matching two ways to write the same English words, such as "$25" and "twenty five dollars"."""

import re
from collections.abc import Callable
from difflib import SequenceMatcher
from functools import cache

import regex

_DIGIT = re.compile(r"\d")
_DIGIT_WORD = r"\b(?:zero|one|two|three|four|five|six|seven|eight|nine)\b"
_BETWEEN_DIGITS = regex.compile(rf"(?i)(?<=(?<!point.*){_DIGIT_WORD}) (?={_DIGIT_WORD})")
_MOST_NUMERALS, _MOST_WORDS = 3, 12


def as_written(heard: str, text: str, plain: Callable[[str], str]) -> str:
    """Return the transcript `heard`, rewritten as in `text` wherever the two say the same in different forms.

    `plain` gives the form in which two words are compared.
    """
    found, wanted = heard.split(), text.split()
    words: list[str] = []
    matcher = SequenceMatcher(None, list(map(plain, found)), list(map(plain, wanted)), autojunk=False)
    for kind, *ends in matcher.get_opcodes():
        found_part, wanted_part = found[ends[0] : ends[1]], wanted[ends[2] : ends[3]]
        words += _respelled(found_part, wanted_part) if kind == "replace" else found_part
    return " ".join(words)


def _respelled(found: list[str], wanted: list[str]) -> list[str]:
    """Return the words `found`, with those of `wanted` in place of any stretch that means the same."""
    if _normalised(found) == _normalised(wanted) != "" and len(found) + len(wanted) <= 2 * _MOST_WORDS:
        return wanted
    # The stretch also holds a real error, so look for a number inside it that both sides share.
    for in_digits, in_words in ((found, wanted), (wanted, found)):
        if spans := _same_number(in_digits, in_words):
            in_found, in_wanted = spans if in_digits is found else spans[::-1]
            before = _respelled(found[: in_found.start], wanted[: in_wanted.start])
            after = _respelled(found[in_found.stop :], wanted[in_wanted.stop :])
            return [*before, *wanted[in_wanted], *after]
    return found


def _same_number(in_digits: list[str], in_words: list[str]) -> tuple[slice, slice] | None:
    """Find a number that the first list writes in digits and the second in words, and return its span in each."""
    numerals = {
        _normalised(in_digits[start : start + count]): slice(start, start + count)
        for start in reversed(range(len(in_digits)))
        for count in range(_MOST_NUMERALS, 0, -1)
        if _DIGIT.search(in_digits[start])
    }
    if not numerals:
        return None
    for start in range(len(in_words)):
        for stop in range(min(len(in_words), start + _MOST_WORDS), start, -1):
            if span := numerals.get(_normalised(in_words[start:stop])):
                return span, slice(start, stop)
    return None


def _normalised(words: list[str]) -> str:
    """Apply Whisper's English normaliser, but keep apart digits that are said one by one: "four two" is not 42."""
    pieces = _BETWEEN_DIGITS.split(" ".join(words))
    return " ".join(_whispers_normaliser()(piece).strip() for piece in pieces)


@cache
def _whispers_normaliser() -> Callable[[str], str]:
    from transformers.models.whisper.english_normalizer import EnglishTextNormalizer

    return EnglishTextNormalizer({})
