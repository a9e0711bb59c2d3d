"""Splitting texts into plain words, and counting the errors in a transcript without regard to case or punctuation."""

import re
import unicodedata
from collections.abc import Iterable
from typing import Any

from tts_ds.text.comparison.spellings import in_one_spelling
from tts_ds.text.comparison.written_forms import as_written
from tts_ds.text.languages import language_of_script

_DIGITS = ("zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine")
_HAN, _KANA = "\u3005-\u3007\u3400-\u9fff\uf900-\ufaff\U00020000-\U000323af", "\u3040-\u30ff"
_THAI = "\u0e00-\u0e7f"
# Scripts that put no spaces between words. The last two ranges hold Lao, Tibetan and Burmese, and Khmer.
UNSPACED = f"{_HAN}{_KANA}{_THAI}\u0e80-\u109f\u1780-\u17ff"
_APOSTROPHES = str.maketrans("’‘ʼ`´", "'" * 5)
_LEAST_PLAIN_SHARE = 0.995


def plain(text: str, spell_digits: bool = False) -> str:
    """Return the text as lower-case words, one space apart. Accents stay, and so does an apostrophe inside a word.

    With `spell_digits`, each digit becomes its English name.
    """
    text = unicodedata.normalize("NFKC", text.translate(_APOSTROPHES)).replace("İ", "i").casefold()
    if spell_digits:
        text = re.sub(r"\d", lambda digit: f" {_DIGITS[int(digit[0])]} ", text)
    text = re.sub(r"(?<!\w)'|'(?!\w)", " ", "".join(map(_plain_symbol, text)))
    return re.sub(f"(?<=[{UNSPACED}]) | (?=[{UNSPACED}])", "", " ".join(text.split()))


def words_of(plain_text: str) -> list[str]:
    """Split the result of `plain` into words. In a script without spaces, each character counts as a word."""
    return re.findall(f"[{UNSPACED}]|[^ {UNSPACED}]+", plain_text)


def error_tallies(text: str, heard: str, spell_digits: bool = False) -> dict[str, tuple[float, float]]:
    """Count the edits that turn a text into what was heard, and return them together with the text's length.

    The key `wer` counts in words and `cer` in characters. The result is empty for a text without words.
    """
    import jiwer

    if not spell_digits and plain(text).isascii():
        heard = as_written(heard, text, plain)
    wanted, found = in_one_spelling(plain(text, spell_digits), plain(heard, spell_digits))
    if not wanted:
        return {}
    alignments: dict[str, Any] = {
        "wer": jiwer.process_words(" ".join(words_of(wanted)), " ".join(words_of(found))),
        "cer": jiwer.process_characters(wanted, found),
    }
    tallies: dict[str, tuple[float, float]] = {}
    for name, counts in alignments.items():
        missed = counts.substitutions + counts.deletions
        tallies[name] = missed + counts.insertions, missed + counts.hits
    return tallies


def likely_language(texts: Iterable[str]) -> str:
    """Guess the texts' language from their letters, or return "". Unaccented Latin letters are taken for English."""
    letters = "".join(filter(str.isalpha, plain(" ".join(texts))))
    if sum(map(str.isascii, letters)) >= _LEAST_PLAIN_SHARE * len(letters):
        return "en"
    return language_of_script([letters])


def _plain_symbol(symbol: str) -> str:
    category = unicodedata.category(symbol)
    if category[0] in "LMN" or symbol == "'":
        return symbol
    # Soft hyphens and joiners lie inside words.
    return "" if category == "Cf" else " "
