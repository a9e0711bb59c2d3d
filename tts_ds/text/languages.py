"""One BCP 47 tag for a language, however it was spelled."""

import re
from collections.abc import Iterable, Sequence
from functools import lru_cache

import langcodes
import regex

from tts_ds.errors import UserError

ADVICE = "Give a tag such as en or pt-BR, a name such as German, or x-NAME for a label of your own."
_UNSTATED = frozenset({"", "und", "unknown", "none", "null", "n/a"})
# Not languages' codes, but common in speech corpora.
_ALIASES = {"jp": "ja", "cn": "zh", "sp": "es", "zh-mix-en": "zh"}
_LONGEST_SPELLING = 60
# The first that holds this share of the letters names the language. Japanese is largely Han too.
_TELLING_SCRIPTS = (
    ("ja", r"\p{Hiragana}\p{Katakana}", 0.1),
    ("zh", r"\p{Han}", 0.3),
    ("ko", r"\p{Hangul}", 0.3),
    ("th", r"\p{Thai}", 0.3),
)
# Common in English, where they are a quarter of all words, and rare elsewhere.
_ENGLISH_WORDS = re.compile(
    r"\b(?:the|and|of|that|with|you|his|it|this|had|have|not|were|they|she|would|which|what|from|"
    r"one|two|three|four|five|seven|eight|nine)\b"
)
_LEAST_ENGLISH_SHARE = 0.08


@lru_cache(maxsize=1024)
def language_tag(spelling: str) -> str | None:
    """`English`, `eng` and `EN` give `en`, and `en_US` gives `en-US`. Empty if none is stated, None if it is none."""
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
    """`name` is the flag or key that gave it."""
    if (tag := language_tag(spelling)) is None:
        raise UserError(f"{name} is {spelling[:_LONGEST_SPELLING]!r}, which is not a language. {ADVICE}")
    return tag


def tag_or_label(spelling: str) -> str:
    """For what is stored already, where an unknown label must keep working."""
    tag = language_tag(spelling)
    return spelling if tag is None else tag


def nearest(tag: str, known: Sequence[str]) -> str | None:
    """Itself, or `en` for `en-US`, or the first such as `en-US` for `en`."""
    wider = (each for each in (tag, tag.partition("-")[0]) if each in known)
    return next(wider, None) or next((each for each in known if tag and takes_in(tag, each)), None)


def language_of_script(texts: Iterable[str]) -> str:
    """Empty unless they are in a script that one language mostly has to itself."""
    letters = "".join(filter(str.isalpha, "".join(texts)))
    shares = ((tag, len(regex.findall(f"[{script}]", letters)) / least) for tag, script, least in _TELLING_SCRIPTS)
    return next((tag for tag, enough_for in shares if letters and enough_for >= len(letters)), "")


def language_of_corpus(texts: Sequence[str]) -> str:
    """Where its script or its English words leave no doubt. Otherwise empty."""
    joined = " ".join(texts).lower()
    is_english = len(_ENGLISH_WORDS.findall(joined)) > _LEAST_ENGLISH_SHARE * len(joined.split())
    return language_of_script(texts) or "en" * is_english


def takes_in(wanted: str, language: str) -> bool:
    """Of two tags: `en` takes in `en-US`, and not the reverse."""
    return f"{language}-".lower().replace("_", "-").startswith(f"{wanted.strip()}-".lower().replace("_", "-"))
