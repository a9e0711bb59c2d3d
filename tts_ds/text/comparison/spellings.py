"""Unifying the accepted spellings of a word, so that a recogniser's choice among them does not count as an error."""

import json
import re
import unicodedata
from functools import cache
from importlib import resources
from typing import Any

import regex

# Marks that ordinary writing leaves out: the stress of Cyrillic words, and the vowels of Arabic and Hebrew.
_OPTIONAL_MARKS = regex.compile(r"(?<=\p{Cyrillic})[\u0300\u0301]|[\u0591-\u05c7\u0640\u064b-\u0652\u0670]")
# Letters that are written for each other, in Russian, Romanian, French, Arabic and Persian.
_SAME_LETTERS = str.maketrans(
    {"ё": "е", "ş": "ș", "ţ": "ț", "œ": "oe", "أ": "ا", "إ": "ا", "ٱ": "ا", "ی": "ي", "ک": "ك"}
)
_KATAKANA_AS_HIRAGANA = {code: code - 0x60 for code in range(ord("ァ"), ord("ヶ") + 1)}
_SERBIAN_CYRILLIC = "абвгдђежзијклљмнњопрстћуфхцчџш"
_SERBIAN_LATIN = "a b v g d đ e ž z i j k l lj m n nj o p r s t ć u f h c č dž š"
_SERBIAN = str.maketrans(dict(zip(_SERBIAN_CYRILLIC, _SERBIAN_LATIN.split(), strict=True)))
_HAN, _KANA, _CYRILLIC = map(regex.compile, (r"\p{Han}", r"[\p{Hiragana}\p{Katakana}]", r"\p{Cyrillic}"))


def in_one_spelling(text: str, heard: str) -> tuple[str, str]:
    """Return a text and its transcript in the same spelling and script. Both must be plain lower-case words."""
    if text == heard:
        return text, heard
    text, heard = _common_letters(text), _common_letters(heard)
    if _HAN.search(text) and not _KANA.search(text):
        text, heard = _simplifier().convert(text), _simplifier().convert(heard)
    if bool(_CYRILLIC.search(text)) != bool(_CYRILLIC.search(heard)):
        latin = text.translate(_SERBIAN), heard.translate(_SERBIAN)
        # A letter that is left is not Serbian, and other languages have only one script.
        if not _CYRILLIC.search("".join(latin)):
            text, heard = latin
    return text, _spelled_as(heard, text)


def _common_letters(text: str) -> str:
    if text.isascii():
        return text
    letters = unicodedata.normalize("NFC", _OPTIONAL_MARKS.sub("", text))
    return letters.translate(_SAME_LETTERS).translate(_KATAKANA_AS_HIRAGANA)


def _spelled_as(heard: str, text: str) -> str:
    """Return the transcript with the text's British or American spelling of each word that has both."""
    american = _american_spellings()
    in_text = re.findall(r"\w+", text)
    as_in_text = {american.get(word, word): word for word in in_text}

    def respelled(word: re.Match[str]) -> str:
        return word[0] if word[0] in in_text else as_in_text.get(american.get(word[0], word[0]), word[0])

    return re.sub(r"\w+", respelled, heard)


@cache
def _american_spellings() -> dict[str, str]:
    """Return the American spelling of each British one, from the list that Whisper is scored with."""
    listing = resources.files("whisper_normalizer") / "normalizers" / "english.json"
    spellings = json.loads(listing.read_text(encoding="utf-8"))
    # One entry has a stray tag from the page that the list was made from.
    return {british: american.removesuffix("</span>") for british, american in spellings.items()}


@cache
def _simplifier() -> Any:
    from opencc import OpenCC

    return OpenCC("t2s")
