"""Turning any spelling of a language into one BCP 47 tag, and telling the language of texts."""

import re
from collections.abc import Iterable, Sequence
from functools import lru_cache

import langcodes
import regex

from tts_ds.errors import UserError

ADVICE = "Give a tag such as en or pt-BR, a name such as German, or x-NAME for a label of your own."
_UNSTATED = frozenset({"", "und", "unknown", "none", "null", "n/a"})
# These are no standard codes, but are common in speech corpora.
_ALIASES = {"jp": "ja", "cn": "zh", "sp": "es", "zh-mix-en": "zh"}
_LONGEST_SPELLING = 60
# The first script that has its share of the letters names the language. Japanese comes first, as it uses Han too.
_TELLING_SCRIPTS = (
    ("ja", r"\p{Hiragana}\p{Katakana}", 0.1),
    ("zh", r"\p{Han}", 0.3),
    ("ko", r"\p{Hangul}", 0.3),
    ("th", r"\p{Thai}", 0.3),
)
# These make up a quarter of all words in English, and are rare elsewhere.
_ENGLISH_WORDS = re.compile(
    r"\b(?:the|and|of|that|with|you|his|it|this|had|have|not|were|they|she|would|which|what|from|"
    r"one|two|three|four|five|seven|eight|nine)\b"
)
_LEAST_ENGLISH_SHARE = 0.08


@lru_cache(maxsize=1024)
def language_tag(spelling: str) -> str | None:
    """Return the BCP 47 tag for a language's name or code: `en` for `English`, and `en-US` for `en_US`.

    The result is empty if the spelling states no language, as `unknown` does, and None if it is not a language.
    """
    code = spelling.strip().lower().replace("_", "-")
    if code in _UNSTATED:
        return ""
    if len(code) > _LONGEST_SPELLING:
        return None
    first, hyphen, rest = _ALIASES.get(code, code).partition("-")
    try:
        code = _ALIASES.get(first, first) + hyphen + rest
        # "Min-Nan" is a name, although `min` is a code. Nothing but a variant may be unknown, as in en-accented.
        if first == "x" or (langcodes.tag_is_valid(code.partition("-")[0]) and not langcodes.get(code).extlangs):
            return langcodes.standardize_tag(code, macro=True)
    except langcodes.LanguageTagError:
        pass
    try:
        return langcodes.standardize_tag(langcodes.find(code.replace("-", " ")), macro=True)
    except LookupError:
        return None


def checked_tag(spelling: str, name: str) -> str:
    """Return the BCP 47 tag for a language that the user gave, or raise UserError naming the flag or key `name`."""
    if (tag := language_tag(spelling)) is None:
        raise UserError(f"{name} is {spelling[:_LONGEST_SPELLING]!r}, which is not a language. {ADVICE}")
    return tag


def tag_or_label(spelling: str) -> str:
    """Return the BCP 47 tag for a stored language. An unknown label stays as it is, so that it keeps working."""
    tag = language_tag(spelling)
    return spelling if tag is None else tag


def nearest(tag: str, known: Sequence[str]) -> str | None:
    """Return the known language that serves a tag: the tag itself, `en` for `en-US`, or `en-US` for `en`."""
    wider = (candidate for candidate in (tag, tag.partition("-")[0]) if candidate in known)
    return next(wider, None) or next((candidate for candidate in known if tag and takes_in(tag, candidate)), None)


def language_of_script(texts: Iterable[str]) -> str:
    """Return the language of texts in Chinese, Japanese, Korean or Thai script, and otherwise an empty string."""
    letters = "".join(filter(str.isalpha, "".join(texts)))
    shares = ((tag, len(regex.findall(f"[{script}]", letters)) / least) for tag, script, least in _TELLING_SCRIPTS)
    return next((tag for tag, enough_for in shares if letters and enough_for >= len(letters)), "")


def language_of_corpus(texts: Sequence[str]) -> str:
    """Return the language that the texts' script or their common English words show, or else an empty string."""
    joined = " ".join(texts).lower()
    is_english = len(_ENGLISH_WORDS.findall(joined)) > _LEAST_ENGLISH_SHARE * len(joined.split())
    return language_of_script(texts) or ("en" if is_english else "")


def takes_in(wanted: str, language: str) -> bool:
    """Return whether the tag `wanted` covers the tag `language`. `en` covers `en-US`, and not the reverse."""
    return f"{language}-".lower().replace("_", "-").startswith(f"{wanted.strip()}-".lower().replace("_", "-"))
