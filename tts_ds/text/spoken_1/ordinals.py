"""Ordinals that are written with a full stop or an ending, such as "am 14. August" and "1er"."""

import regex
from unicode_rbnf import FormatPurpose
from unicode_rbnf.engine import NoRuleForNumberError

from tts_ds.text.sentences import ends_sentence
from tts_ds.text.spoken_1 import numbers

_DOTTED = regex.compile(r"(?<![\w.,])(\d{1,3})(\.)(?=\s\p{L})")
_DOTTED_LANGUAGES = {
    "bs",
    "cs",
    "da",
    "de",
    "et",
    "fi",
    "hr",
    "hu",
    "is",
    "lv",
    "nb",
    "nn",
    "no",
    "pl",
    "sk",
    "sl",
    "sr",
    "tr",
}
_BY_GENDER = regex.compile(r"(?<![\w.,])(\d{1,3})\.?([ºª])")
_PATTERNS = {
    **dict.fromkeys(_DOTTED_LANGUAGES, _DOTTED),
    **dict.fromkeys(("es", "it", "pt"), _BY_GENDER),
    "fr": regex.compile(r"(?<![\w.,])(\d{1,3})(er|re|ère|e|ème)\b"),
    "nl": regex.compile(r"(?<![\w.,])(\d{1,3})(e|de|ste)\b"),
}
_FEMININE = ("ª", "re", "ère")
_DATIVE = regex.compile(r"(?i)\b(?:am|im|vom|zu[mr]|beim|de[mns]|[smd]?eine[mnrs]|ihre[mnrs]) $")


def with_ordinals(text: str, language: str) -> str:
    """Return the text with its ordinals in words. Where CLDR has none, the digits stay without their mark."""
    pattern = _PATTERNS.get(language.partition("-")[0])
    return pattern.sub(lambda found: _ordinal(found, language), text) if pattern else text


def _ordinal(found: regex.Match[str], language: str) -> str:
    if found[2] == "." and ends_sentence(found.string, *found.span(2)):
        return found[0]
    try:
        result = numbers.rules_of(language).format_number(int(found[1]), FormatPurpose.ORDINAL)
    except (NoRuleForNumberError, ValueError):
        return found[1]
    is_dative = language.startswith("de") and _DATIVE.search(found.string[max(0, found.start() - 8) : found.start()])
    form = "feminine" if found[2] in _FEMININE else "n" if is_dative else "masculine"
    return result.text_by_ruleset.get(f"spellout-ordinal-{form}", result.text)
