"""Numerals in the frozen first version of the normaliser, by the rules of Unicode's CLDR for each language."""

import re
from contextlib import suppress
from functools import cache
from itertools import takewhile

import babel
import babel.numbers
import regex
from unicode_rbnf import RbnfEngine
from unicode_rbnf.engine import NoRuleForNumberError

# With more digits, it is an identifier. The rules also go through floats, which hold no more.
_MOST_DIGITS = 15
# The library reads their fractions wrongly, or has no rule for them.
_DECIMAL_MARKS = {"ru": "запятая", "pl": "przecinek", "kk": "үтір", "ky": "үтүр", "zu": "ikhoma"}
_WITHOUT_SIGN = {"zu"}
_UNSPACED = {"ko", "th", "lo", "km", "my", "yue", "zh", "ja"}
_THIN_SPACES = "\u00a0\u2009\u202f"
# Tries every word that a language counts with.
_TELLING_NUMBERS = [*range(100), *(count * 10**power for count in range(1, 10) for power in range(2, _MOST_DIGITS))]


def has_rules(language: str) -> bool:
    """Return whether CLDR has rules for the language's numerals."""
    return _rules_name(language) is not None


def spoken(text: str, language: str) -> str:
    """Return the text with its numbers in words. Marks between numerals, as in a time or a date, become spaces."""
    gap = _gap(language)

    def read(found: regex.Match[str]) -> str:
        before, after = text[found.start() - 1 : found.start()], text[found.end() : found.end() + 1]
        return (gap if before.isalpha() else "") + in_words(found[0], language) + (gap if after.isalpha() else "")

    text = re.sub(
        r"(?<!\d)\d+(?:(?:\.\d{1,2}(?!\d))+\.\d{2,4}(?!\d)|(?:[:/-]\d+)+)",
        lambda found: re.sub(r"\D", "\0", found[0]),
        text,
    )
    return pattern(language).sub(read, text).replace("\0", " ")


@cache
def pattern(language: str) -> regex.Pattern[str]:
    """Return a pattern, with no capturing group, for a number with its sign, its digit groups and its fraction."""
    group = babel.numbers.get_group_symbol(locale_of(language)).replace("’", "'")
    marks = regex.escape(_THIN_SPACES + "٬" + (" " if group.isspace() else group))
    grouped = (
        rf"(?!0)\d{{1,3}}(?:,\d\d)*(?:[{marks}]\d{{3}})+(?!\d)"
        if group == ","
        else rf"(?!0)\d{{1,3}}(?:[{marks}]\d{{3}})+(?!\d)"
    )
    # No language has two decimal marks in a number, so these are groups in any.
    foreign = r"\d{1,3}(?:,\d{3}){2,}(?!\d)|\d{1,3}(?:\.\d{3}){2,}(?!\d)|\d{1,3},\d{3}(?=\.\d)|\d{1,3}\.\d{3}(?=,\d)"
    return regex.compile(rf"(?:(?<![^\s(])-)?(?<!\d)(?:{foreign}|{grouped}|\d+)(?:(?<!\d,\d\d?)[.,٫]\d+(?!,?\d))?")


def parts_of(number: str, language: str) -> tuple[str, str]:
    """Return the digits before and after the decimal mark of a number that `pattern` has found."""
    marks = re.findall(r"\D", number := number.removeprefix("-"))
    *whole, last = re.split(r"\D", number)
    is_usual_mark = marks[-1:] != [babel.numbers.get_group_symbol(locale_of(language))] and "".join(marks[-1:]) in ".,٫"
    if marks and (
        len(last) != 3 or len(whole[0]) > 3 or whole[0] == "0" or (is_usual_mark and marks.count(marks[-1]) == 1)
    ):
        return "".join(whole), last
    return "".join([*whole, last]), ""


def in_words(number: str, language: str) -> str:
    """Return the words for a number that `pattern` has found."""
    whole, fraction = parts_of(number, language)
    primary, rules = language.partition("-")[0], rules_of(language)
    words = digit_by_digit(whole, language)
    if len(whole) <= _MOST_DIGITS and int(whole[0]):
        with suppress(NoRuleForNumberError):
            words = rules.format_number(int(whole)).text
    if fraction:
        words += _decimal_mark(language) + digit_by_digit(fraction, language)
    if number.startswith("-") and primary not in _WITHOUT_SIGN:
        words = rules.format_number(-7).text.replace(rules.format_number(7).text, words)
    return " ".join(words.replace("\u200b", "").split())


def digit_by_digit(digits: str, language: str) -> str:
    return _gap(language).join(_digit(int(digit), language) for digit in digits)


@cache
def letters_of(language: str) -> str:
    """Return the letters that the language's numerals use."""
    numbers = [*map(str, _TELLING_NUMBERS), "-0.5", "1234567"] if has_rules(language) else []
    return "".join(sorted({letter for number in numbers for letter in in_words(number, language)} - {" "}))


@cache
def rules_of(language: str) -> RbnfEngine:
    return RbnfEngine.for_language(str(_rules_name(language)))


@cache
def locale_of(language: str) -> babel.Locale:
    name = language.replace("-", "_")
    primary = name.partition("_")[0]
    return babel.Locale.parse(name if babel.localedata.exists(name) else primary)


def _gap(language: str) -> str:
    return "" if language.partition("-")[0] in _UNSPACED else " "


@cache
def _digit(digit: int, language: str) -> str:
    return rules_of(language).format_number(digit).text


@cache
def _decimal_mark(language: str) -> str:
    """Return the word for the decimal mark, with its spaces, found from how the language says 0.1 to 0.9."""
    if word := _DECIMAL_MARKS.get(language.partition("-")[0]):
        return f" {word} "
    fractions = [rules_of(language).format_number(f"0.{digit}").text for digit in range(1, 10)]
    shared = takewhile(lambda letters: len(set(letters)) == 1, zip(*fractions, strict=False))
    return "".join(letters[0] for letters in shared).removeprefix(_digit(0, language))


@cache
def _rules_name(language: str) -> str | None:
    primary = language.partition("-")[0]
    names = language.replace("-", "_"), {"nb": "no"}.get(primary, primary)
    return next((name for name in names if name in RbnfEngine.get_supported_languages()), None)
