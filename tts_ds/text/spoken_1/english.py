"""The frozen first version of the normaliser's English rules. A grammar reads times, fractions and phone numbers."""

import re
import string
from collections.abc import Callable

import regex
from unicode_rbnf import FormatPurpose

from tts_ds.text.spoken_1 import numbers, quantities
from tts_ds.text.spoken_1.grammars import by_grammar

LETTERS = string.ascii_letters + "'"
_NUMBER = numbers.pattern("en").pattern
_MONTHS = "January February March April May June July August September October November December".split()  # noqa: SIM905
_MONTH = "(?P<month>{})".format(
    "|".join([*_MONTHS, *(rf"{name[:3]}\b\.?" for name in _MONTHS if name != "May"), r"Sept\b\.?"])
)
_DAY = r"(?P<day>[12]\d|3[01]|0?[1-9])(?:st|nd|rd|th)?\b(?![:.,]\d)"
_YEAR = r"(?:1[1-9]|20)\d\d"
# These titles stand before a name.
_TITLES = {
    "Mr": "Mister", "Mrs": "Missus", "Ms": "Miz", "Dr": "Doctor", "Prof": "Professor", "St": "Saint", "Mt": "Mount",
    "Capt": "Captain", "Lt": "Lieutenant", "Sgt": "Sergeant", "Col": "Colonel", "Gen": "General", "Rev": "Reverend",
    "Gov": "Governor", "Sen": "Senator",
}  # fmt: skip
# These stand after a name, where they may end a sentence.
_SUFFIXES = {
    "St": "Street", "Dr": "Drive", "Ave": "Avenue", "Rd": "Road", "Blvd": "Boulevard", "Jr": "Junior", "Sr": "Senior",
    "Inc": "Incorporated", "Ltd": "Limited", "Co": "Company", "Corp": "Corporation", "Dept": "Department",
}  # fmt: skip
_PHRASES = {"e.g": "for example", "i.e": "that is", "vs": "versus", "approx": "approximately", "etc": "et cetera"}
_SIGNS = {"&": "and", "+": "plus", "=": "equals", "×": "times", "%": "percent"}
_UNITS = {
    "ft": ("foot", "feet"), "lb": ("pound", "pounds"), "lbs": ("pound", "pounds"), "oz": ("ounce", "ounces"),
    "mi": ("mile", "miles"), "min": ("minute", "minutes"), "sec": ("second", "seconds"), "hr": ("hour", "hours"),
    "hrs": ("hour", "hours"), "ms": ("millisecond", "milliseconds"),
}  # fmt: skip
# Each sign's unit and its hundredth, singular and plural.
_MONEY = {
    "$": ("dollar", "dollars", "cent", "cents"), "€": ("euro", "euros", "cent", "cents"),
    "£": ("pound", "pounds", "penny", "pence"), "₹": ("rupee", "rupees", "paisa", "paise"), "¥": ("yen", "yen"),
}  # fmt: skip
_SCALES = {"k": "thousand", "K": "thousand", "m": "million", "M": "million", "bn": "billion", "B": "billion"}
_SCALE = rf"(?:(?P<short>{'|'.join(_SCALES)})|\s(?P<scale>thousand|[mb]illion|trillion))\b"
_ANY_UNIT = "|".join([*_UNITS, *quantities.UNITS])
_BEFORE_A_YEAR = r"(?i:\b(?:in|of|since|by|from|until|till|the|year|before|after|during|and|to)\s)"
_ENDS_SENTENCE = re.compile(r"""["')]*(?:$|\s+["'(]*[A-Z])""")


def spoken(text: str) -> str:
    """Return an English text with its numbers and abbreviations written out."""
    for pattern, rule in _WORD_RULES:
        text = pattern.sub(rule, text)
    if not re.search(r"\d", text):
        return text
    for pattern, rule in _NUMBER_RULES:
        text = pattern.sub(rule, text)
    return numbers.spoken(text, "en")


def _cardinal(number: str) -> str:
    return numbers.in_words(number, "en").replace("-", " ")


def _as(purpose: FormatPurpose, digits: str) -> str:
    return numbers.rules_of("en").format_number(int(digits.replace(",", "")), purpose).text.replace("-", " ")


def _stop_after(found: regex.Match[str]) -> str:
    """Return a full stop if the match took one that also ends the sentence."""
    return "." if found[0].endswith(".") and _ENDS_SENTENCE.match(found.string, found.end()) else ""


def _money(found: regex.Match[str]) -> str:
    names, number = _MONEY[found["sign"]], found["number"]
    whole, fraction = numbers.parts_of(number, "en")
    minus = "minus " if found["minus"] or number.startswith("-") else ""
    if scale := found["scale"] or _SCALES.get(found["short"]):
        return f"{minus}{_cardinal(number.lstrip('-'))} {scale} {names[1]}"
    if fraction and (len(fraction) != 2 or len(names) == 2):
        return f"{minus}{_cardinal(number.lstrip('-'))} {names[1]}"
    units, cents = whole.lstrip("0"), fraction.lstrip("0")
    parts = [f"{_cardinal(units or '0')} {names[units != '1']}"] if units or not cents else []
    return minus + " and ".join(parts + ([f"{_cardinal(cents)} {names[2 + (cents != '1')]}"] if cents else []))


def _date(found: regex.Match[str]) -> str:
    month = next(name for name in _MONTHS if name.startswith(found["month"][:3]))
    day = _as(FormatPurpose.ORDINAL, found["day"])
    year = f"{found['gap']}{_as(FormatPurpose.YEAR, found['year'])}" if found["year"] else _stop_after(found)
    return (f"{month} {day}" if found.start("month") < found.start("day") else f"the {day} of {month}") + year


def _decade(found: regex.Match[str]) -> str:
    words = _as(FormatPurpose.YEAR, found[1])
    return words.removesuffix("y") + "ies" if words.endswith("y") else f"{words}s"


def _by_grammar(found: regex.Match[str]) -> str:
    return by_grammar(found[0], "en") + _stop_after(found)


def _rules(*rules: tuple[str, "_Rule"]) -> list[tuple[regex.Pattern[str], "_Rule"]]:
    return [(regex.compile(pattern), rule) for pattern, rule in rules]


_Rule = Callable[[regex.Match[str]], str]
_WORD_RULES = _rules(
    # "Baker St." is a street unless a name follows, and "Visit St. Louis" a saint.
    (r"(?<=\d\s(?:\p{Lu}\w+\s){1,3})(St|Dr)\.", lambda found: _SUFFIXES[found[1]] + _stop_after(found)),
    (
        rf"\b({'|'.join(_TITLES)})\.(?=\s\p{{Lu}})|\b(Mrs?)\b\.?|\b(Ms|Dr)(?=\s\p{{Lu}})",
        lambda found: _TITLES[found[found.lastindex or 0]],
    ),
    (rf"(?<=\p{{Lu}}\w*,?\s(?:&\s)?)({'|'.join(_SUFFIXES)})\.", lambda found: _SUFFIXES[found[1]] + _stop_after(found)),
    (r"\b(e\.g|i\.e|approx)\.|\b(vs)\b\.?", lambda found: _PHRASES[found[found.lastindex or 0]]),
    (r"\betc\b\.?", lambda found: _PHRASES["etc"] + _stop_after(found)),
    (r"(?<=\s)[&+=×](?=\s)", lambda found: _SIGNS[found[0]]),
    (r"(?<=\w)&(?=\w)", lambda found: " and "),
)
_NUMBER_RULES = _rules(
    (r"(?:\bNo\.\s?|#)(?=\d)", lambda found: "number "),
    (r"(?<=\d)-(?=[$€£])", lambda found: " to "),
    (r"\b24/7\b", lambda found: "twenty four seven"),
    (
        rf"(?P<minus>(?<!\S)-)?(?:US|(?<!\p{{Lu}}))(?P<sign>[{''.join(_MONEY)}])\s?(?P<number>{_NUMBER})(?:{_SCALE})?",
        _money,
    ),
    (rf"(?P<minus>)(?P<number>{_NUMBER})(?:{_SCALE})?\s?(?P<sign>[{''.join(_MONEY)}])", _money),
    (rf"\b{_MONTH}\s{_DAY}(?:(?P<gap>,?\s)(?P<year>{_YEAR})\b)?", _date),
    (rf"(?:\b[Tt]he\s)?(?<![\w.,:/-]){_DAY}\s(?:of\s)?{_MONTH}(?!\w)(?:(?P<gap>,?\s)(?P<year>{_YEAR})\b)?", _date),
    (r"(?<![\w.,])'?((?:1[1-9]|20)\d0|[2-9]0)'?s\b", _decade),
    (
        r"(?<![\w.,])(\d{1,3}(?:,\d{3}){1,4}|\d{1,15})(?:st|nd|rd|th)\b",
        lambda found: _as(FormatPurpose.ORDINAL, found[1]),
    ),
    (r"(?<![\w.,:])\d\d?(?::\d\d){0,2}\s?(?i:[ap]\.m\.|[ap]m\b)|(?<![\w.,:])\d\d?(?::\d\d){1,2}(?![\w:])", _by_grammar),
    (
        r"(?<![\w/.,-])(?:\d{4}-\d\d-\d\d|\d\d?/\d\d?/\d{4}|"
        r"(?:\d+ )?\d\d?/[1-9]\d{0,2}|(?:\d{3}-)?\d{3}-\d{3}-\d{4})(?![\w/-])",
        _by_grammar,
    ),
    (r"(?<![\w-])\d{3}-\d{4}(?![\w-])", lambda found: numbers.digit_by_digit(found[0].replace("-", ""), "en")),
    (r"(?<=(?<![\w-])\d[\d.,]*)-(?=\d[\d.,]*(?![\d.,-]*-\d))", lambda found: " to "),
    (r"\d+(?:\.\d+){2,}", lambda found: found[0].replace(".", " point ")),
    (r"(?<![\w.])\.(?=\d)", lambda found: "0."),
    (r"(?<=\d)[+=×](?=\d)", lambda found: f" {_SIGNS[found[0]]} "),
    # Four digits are a year, unless they seem to count what follows.
    (
        rf"(?:(?<![\w.,]){_YEAR}(?!\s(?!to\b)\p{{Ll}})|(?<={_BEFORE_A_YEAR}){_YEAR})"
        rf"(?!\w|[.,]\d|\s?(?:{_ANY_UNIT})(?!\w))",
        lambda found: _as(FormatPurpose.YEAR, found[0]),
    ),
    (
        rf"({_NUMBER})\s?({'|'.join(_UNITS)})\b",
        lambda found: f"{_cardinal(found[1])} {_UNITS[found[2]][found[1] != '1']}",
    ),
    (r"(?s).+", lambda found: quantities.with_names(found[0], "en")),
    (rf"(?<![\w:/.,-])(?:{_NUMBER})(?![\w]|[:/-]\d)", lambda found: _cardinal(found[0])),
)
