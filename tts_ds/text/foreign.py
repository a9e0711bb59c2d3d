"""Finding the foreign words of a text, by their script or by espeak-ng's dictionaries."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache

import regex

from tts_ds.errors import UserError
from tts_ds.text.front_end import FrontEnd
from tts_ds.text.languages import nearest
from tts_ds.text.phonetics import espeak
from tts_ds.text.phonetics.voices import LANGUAGE_SWITCH, scripts_of, voice_for

# A change to or from Latin letters parts two words, as scripts without spaces need.
_WORD = regex.compile(
    r"\p{Latin}[\p{Latin}\p{M}]*(?:['’]\p{Latin}[\p{Latin}\p{M}]*)*|(?:[\p{L}--\p{Latin}]\p{M}*)+", regex.V1
)
_LATIN = regex.compile(r"\p{Latin}")
_CYRILLIC = regex.compile(r"\p{Cyrillic}")
_SCRIPT_RUN = regex.compile(r"\p{Latin}+|\p{Cyrillic}+")
# Latin letters, and then the Cyrillic letters that look the same.
_LOOK_ALIKES = frozenset("aceiopxyABCEHIKMOPTX" + "асеіорхуАВСЕНІКМОРТХ")
# In a text of another script, one Greek letter is a symbol, which espeak-ng reads by its name.
_LONE_GREEK = regex.compile(r"\p{Greek}")
# The most written language of each script. It reads a word that none of the model's languages would write.
_USUAL_LANGUAGES = ("ru", "el", "hy", "ka", "ko", "ar", "hi", "bn", "ta", "te", "kn", "ml", "gu", "pa")


@dataclass(frozen=True)
class Word:
    """A word's position in its text, and its language."""

    start: int
    end: int
    # Empty where it is in the text's own language.
    language: str


def words_by_language(text: str, language: str, front_end: FrontEnd) -> list[Word]:
    """Return every word of a text in `language`. A foreign word's language need not be one of the model's."""
    language = language or front_end.language
    with espeak.using(front_end.espeak_version):
        return [
            Word(*found.span(), _foreign_language(found[0], language, front_end) if language else "")
            for found in _WORD.finditer(text)
        ]


def main_language(text: str, language: str, front_end: FrontEnd) -> str:
    """Return the language of the model's that most words of the text are in, or failing that `language`."""
    if len(front_end.languages or ()) < 2:
        return language
    counts = Counter(word.language for word in words_by_language(text, language, front_end))
    for other in front_end.languages or ():
        if counts[other] > counts.total() / 2:
            return other
    return language


def has_look_alikes(word: str) -> bool:
    """Return whether a Latin word has Cyrillic letters that pass for Latin ones, or the reverse, as typing slips do."""
    latin, cyrillic = set(_LATIN.findall(word)), set(_CYRILLIC.findall(word))
    runs = _SCRIPT_RUN.findall(word)
    # A loan with an ending, as in "iPhoneом", changes its script once, after more than a letter.
    if len(runs) < 2 or (len(runs) == 2 and len(runs[0]) > 1):
        return False
    return bool(latin and cyrillic) and (latin <= _LOOK_ALIKES or cyrillic <= _LOOK_ALIKES)


def is_read_by_voice(word: str, language: str, front_end: FrontEnd) -> bool:
    """Return whether espeak-ng's voice for `language` reads the word, and does not spell it out."""
    try:
        front_end.phonemized(word, language)
    except UserError:
        return False
    return True


@espeak.cached_by_version
def _foreign_language(word: str, language: str, front_end: FrontEnd) -> str:
    """Return the language of a word that is foreign to a text in `language`, or else an empty string."""
    if front_end.languages is None or not scripts_of(language) or _LONE_GREEK.fullmatch(word):
        return ""
    others = [other for other in front_end.languages if other != nearest(language, front_end.languages)]
    is_native_script = _writes(language, word)
    switched_to = ""
    # Every voice reads Latin letters, and passes to English for a word that is not its own.
    if front_end.voice and (is_native_script or _LATIN.match(word)):
        switch = LANGUAGE_SWITCH.match(espeak.phonemes(word, voice_for(language, front_end.voice)))
        switched_to = switch[0].strip("()") if switch else ""
        if known := nearest(switched_to, others):
            return known
        if is_native_script or not switch:
            return switched_to
    if is_native_script:
        return ""
    candidates = list(_readers(word, others, front_end))
    if len(candidates) == 1:
        return candidates[0]
    if not front_end.voice:
        return (nearest("en", candidates) or "") if _LATIN.match(word) else ""
    if switched_to or candidates:
        return switched_to
    return next(_readers(word, list(_USUAL_LANGUAGES), front_end), "")


def _readers(word: str, languages: list[str], front_end: FrontEnd) -> Iterator[str]:
    """Yield those of the languages that use the word's script, and whose voice, if the model has one, can read it."""
    for language in languages:
        if _writes(language, word) and (not front_end.voice or is_read_by_voice(word, language, front_end)):
            yield language


def _writes(language: str, word: str) -> bool:
    return bool(scripts_of(language)) and bool(_letters_of(language).fullmatch(word))


@lru_cache(maxsize=256)
def _letters_of(language: str) -> regex.Pattern[str]:
    scripts = "".join(rf"\p{{scx={script}}}" for script in scripts_of(language))
    return regex.compile(rf"[{scripts}\p{{Common}}\p{{M}}]+")
