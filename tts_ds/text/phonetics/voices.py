"""Choosing the voice of espeak-ng for a language, and finding the words that it cannot read."""

import re
from collections.abc import Sequence
from functools import lru_cache
from itertools import takewhile

import langcodes
import regex

from tts_ds.errors import UserError
from tts_ds.text.languages import language_tag, tag_or_label
from tts_ds.text.phonetics import espeak

USE_LETTERS = "Unset text.phonemes, so that the model reads the letters, or leave it out with data.languages."
# espeak-ng marks a word that it reads in another language as "(en)word(ru)".
LANGUAGE_SWITCH = re.compile(r"\([a-z]{2,3}(?:-[a-z0-9]+)*\)")
# What goes wrong in espeak-ng 1.52.
_REFUSED = {
    "th": "loses the tones and many vowels of Thai",
    "my": "loses the tones and vowels of Burmese",
    "shn": "loses the tones of Shan",
    "hak": "cannot read Hakka's characters",
    "he": "drops most vowels of Hebrew, and merges its consonants",
    "kaa": "has no rules for Karakalpak",
}
# The voices that read other scripts than its language's usual one. All read Latin, if only as English.
_SCRIPTS = {
    "cmn": ["Han"], "yue": ["Han"], "ja": ["Hiragana", "Katakana"], "ko": ["Hangul"], "grc": ["Greek"],
    "bs": ["Cyrillic"], "uz": ["Cyrillic"],
}  # fmt: skip
# Codes of ISO 15924 that are no scripts of Unicode's.
_MIXED_SCRIPTS = {
    "Hans": ("Han",), "Hant": ("Han",), "Jpan": ("Han", "Hiragana", "Katakana"), "Kore": ("Hangul", "Han"),
}  # fmt: skip
_WORD = regex.compile(r"[\p{L}\p{M}]+")
_HAN = regex.compile(r"\p{Han}")
_LONE_GREEK = regex.compile(r"\p{Greek}")
_STRESS = str.maketrans("", "", "ˈˌ")


class UnreadableTextError(UserError):
    """The error for a word that espeak-ng would spell out, or drop letters of."""

    def __init__(self, word: str, voice: str) -> None:
        super().__init__(word, voice)
        self.detail = f"espeak-ng's voice {voice} cannot read {word[:40]!r}, and would spell it out or drop letters"

    def __str__(self) -> str:
        return f"{self.detail}. Give the text's language with --language, or spell the word as that voice would."


@espeak.cached_by_version
def voice_for(language: str, default: str) -> str:
    """Return the voice of espeak-ng for a language, or raise UserError if it has no usable one.

    The default voice serves clips that name no language, or its language without a region: `en-gb` serves `en`.
    """
    wanted, usual = _code(language), _code(default)
    voice = usual if wanted in ("", usual.partition("-")[0]) else wanted
    base = voice.partition("-")[0]
    if base in _REFUSED:
        raise UserError(f"espeak-ng {_REFUSED[base]} ({language or default}). {USE_LETTERS}")
    for candidate in (voice, base):
        if espeak.has_voice(candidate):
            return candidate
    raise UserError(f"espeak-ng has no voice for the language {language or default!r}. Check it. {USE_LETTERS}")


def voice_for_all(languages: Sequence[str]) -> str | None:
    """Return the first language's voice if espeak-ng reads ordinary texts in all the languages, or else None."""
    # espeak-ng has no readings for kanji.
    if not all(languages) or any(_code(language).partition("-")[0] == "ja" for language in languages):
        return None
    try:
        return next(iter([voice_for(language, "en-us") for language in languages]), None)
    except UserError:
        return None


@lru_cache(maxsize=256)
def scripts_of(language: str) -> tuple[str, ...]:
    """Return the scripts that a language is written in. A label of the user's own has none."""
    if not (tag := language_tag(language)) or tag.startswith("x-"):
        return ()
    script = langcodes.get(tag).maximize().script or "Latn"
    return _MIXED_SCRIPTS.get(script, (script,))


def check_script(text: str, voice: str) -> None:
    """Raise UnreadableTextError for a word in a script that the voice cannot read.

    A single Greek letter passes, since it is rightly read by its name.
    """
    if text.isascii():
        return
    for word in _WORD.findall(text):
        if _foreign(voice).search(word) and not _LONE_GREEK.fullmatch(word):
            raise UnreadableTextError(word, voice)
        for character in _HAN.findall(word):
            if not _knows_character(character, voice):
                raise UnreadableTextError(character, voice)


def check_letters(text: str, voice: str) -> None:
    """Raise UnreadableTextError for a word with a letter that the voice would spell out or drop."""
    unknown = {
        letter for letter in set(text) if not letter.isascii() and letter.isalpha() and _is_unknown(letter, voice)
    }
    if not unknown:
        return
    for word in _WORD.findall(text):
        if unknown.isdisjoint(word) or _LONE_GREEK.fullmatch(word):
            continue
        sounds, rest = espeak.phonemes(word, voice), "".join(letter for letter in word if letter not in unknown)
        if _names_a_letter(sounds, voice) or sounds == espeak.phonemes(rest, voice):
            raise UnreadableTextError(word, voice)


def _code(language: str) -> str:
    """Return espeak-ng's code for a language: its tag in small letters, with no script but Latin, and cmn for zh."""
    first, *rest = tag_or_label(language).lower().split("-")
    return "-".join([{"zh": "cmn"}.get(first, first), *(part for part in rest if part not in ("hans", "hant", "cyrl"))])


@lru_cache(maxsize=256)
def _foreign(voice: str) -> regex.Pattern[str]:
    """Return a pattern for letters of scripts that the voice cannot read, and for IPA's stress marks."""
    base = voice.partition("-")[0]
    scripts = _SCRIPTS.get(base) or [langcodes.get(base).maximize().script or "Latin"]
    readable = "".join(rf"\p{{scx={script}}}" for script in ("Latin", "Common", *scripts))
    return regex.compile(rf"[ˈˌ[\p{{L}}--[{readable}]]]", regex.V1)


@espeak.cached_by_version
def _knows_character(character: str, voice: str) -> bool:
    """Return whether the voice reads a Chinese character as one syllable, and not as the digits of its code."""
    sounds = espeak.phonemes(character, voice)
    return sounds.count("ˈ") + sounds.count("ˌ") <= 1 and "(" not in sounds


@espeak.cached_by_version
def _is_unknown(letter: str, voice: str) -> bool:
    return _names_a_letter(espeak.phonemes(letter, voice), voice)


def _names_a_letter(sounds: str, voice: str) -> bool:
    word = _word_for_letter(voice)
    return "(en" in sounds.replace(f"({voice})", "") or (len(word) > 2 and word in sounds.translate(_STRESS))


@espeak.cached_by_version
def _word_for_letter(voice: str) -> str:
    """Return the sounds that the voice says before the code of a letter that it has no name for."""
    one, other = (LANGUAGE_SWITCH.sub("", espeak.phonemes(letter, voice)).translate(_STRESS) for letter in "ḝｈ")
    shared = "".join(pair[0] for pair in takewhile(lambda pair: pair[0] == pair[1], zip(one, other, strict=False)))
    # The two codes may begin with the same sound.
    return shared[: max(4, len(shared) - 1)]
