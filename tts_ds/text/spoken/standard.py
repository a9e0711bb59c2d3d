"""The standard normaliser, which picks a language's rules and puts their readings into the text."""

import re
import string
from collections.abc import Callable
from functools import cache

from tts_ds.text.spoken import amounts, east_asian, english, names, numerals, ordinals, sequences
from tts_ds.text.spoken.conventions import conventions_of
from tts_ds.text.spoken.english.abbreviations import read_abbreviations
from tts_ds.text.spoken.numerals import primary_of
from tts_ds.text.spoken.reading import Purpose, Reading, Span, Verdict
from tts_ds.text.spoken.spans import Located, Rule, read_spans
from tts_ds.text.spoken.typography import folded, with_plain_spaces

# Given a span and its language, it returns the span with another grammar's verdict.
SecondOpinion = Callable[[Span, str], Span]
_HAS_DIGIT = re.compile(r"\d")


def read(text: str, language: str, purpose: Purpose, second_opinion: SecondOpinion | None = None) -> Reading:
    """Return the text with each number and abbreviation written out, or left as it is written."""
    text = folded(text)
    found: list[Located] = []
    if _HAS_DIGIT.search(text) and (numerals.has_rules(language) or second_opinion):
        found += read_spans(text, language, rules_of(language))
    if primary_of(language) == "en" and (abbreviations := list(read_abbreviations(with_plain_spaces(text), language))):
        taken = {index for start, end, _ in found for index in range(start, end)}
        found += [located for located in abbreviations if taken.isdisjoint(range(located.start, located.end))]
        found.sort(key=lambda located: located.start)
    if not found:
        return Reading(with_plain_spaces(text))
    pieces, spans, done = [], [], 0
    for start, end, first_opinion in found:
        span = second_opinion(first_opinion, language) if second_opinion else first_opinion
        words = span.written
        if span.said and (span.verdict is Verdict.SURE or purpose is Purpose.SPEAKING):
            words = _set_apart(span.said, text[start - 1 : start], text[end : end + 1], language)
        pieces += [text[done:start], words]
        spans.append(span)
        done = end
    return Reading(with_plain_spaces("".join(pieces) + text[done:]), tuple(spans))


def _set_apart(words: str, before: str, after: str, language: str) -> str:
    """Return the words with a space on each side where they would run into a neighbour, as those of R&D would."""
    gap = numerals.gap(language)
    return (gap if before.isalnum() else "") + words + (gap if after.isalnum() else "")


@cache
def rules_of(language: str) -> list[Rule]:
    """Return the language's rules, in the order in which they are tried."""
    primary = primary_of(language)
    if not numerals.has_rules(language):
        return []
    if primary == "en":
        return english.rules()
    if primary in ("zh", "ja"):
        middle = east_asian.rules(language)
    elif primary == "ko":
        middle = east_asian.rules(language) + amounts.rules(language)
    else:
        middle = ordinals.rules(language) + amounts.rules(language)
    return [*sequences.leading_rules(language, rules_of), *middle, *sequences.trailing_rules()]


@cache
def symbols(language: str) -> str:
    """Return the letters and marks that the rules may write in the language."""
    if not numerals.has_rules(language):
        return ""
    if primary_of(language) == "en":
        return string.ascii_letters + "',-"
    conventions = conventions_of(language)
    words = [east_asian.CHARACTERS.get(primary_of(language), ""), *conventions.signs.values(), conventions.of]
    words += [*names.scales_of(language, "long"), *names.months_of(language), *conventions.denominators]
    words += [conventions.price, *(conventions.clock or ())]
    for count in (1, 2, 5):
        words += [names.with_unit("", unit, count, language) or "" for unit in names.UNITS.values()]
        words += [names.currency_name(sign, count, language) for sign in names.CURRENCIES]
    letters = set(re.sub(r"\{\w+\}|\|", "", "".join(words))) | numerals.letters_of(language)
    letters = {numerals.in_tagged_script(letter, language) for letter in letters}
    return "".join(sorted(letter for letter in letters if not letter.isspace()))
