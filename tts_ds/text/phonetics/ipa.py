"""Reading phonemes as people type them, and finding the nearest sound to one that a model lacks."""

import operator
import re
import unicodedata
from collections.abc import Callable, Sequence

from tts_ds.errors import UserError
from tts_ds.text.phonetics import espeak

# The IPA's chart of vowels: rows from close to open, and in each the front, central and back pair, unrounded first.
_VOWEL_ROWS = ("iyɨʉɯu", "ɪʏᵻ--ʊ", "eøɘɵɤo", "--ə---", "ɛœɜɞʌɔ", "æ-ɐ---", "aɶ--ɑɒ")
# Its chart of consonants, with the voiceless one of each pair first. The columns are bilabial, labiodental, dental,
# alveolar, postalveolar, retroflex, palatal, velar, uvular, pharyngeal and glottal.
_CONSONANT_ROWS = {
    "plosive":     "pb -- -- td -- ʈɖ cɟ kɡ qɢ ʡ- ʔ-",
    "nasal":       "-m -ɱ -- -n -- -ɳ -ɲ -ŋ -ɴ -- --",
    "fricative":   "ɸβ fv θð sz ʃʒ ʂʐ çʝ xɣ χʁ ħʕ hɦ",
    "approximant": "ʍw -ʋ -- -- -- -- -j -ɰ -- -- --",
    "rhotic":      "-ʙ -ⱱ -- -r -ɹ -ɻ -- -- -ʀ -- --",
    "lateral":     "-- -- -- ɬl -- -ɭ -ʎ -ʟ -- -- --",
}  # fmt: skip
# Sounds that lie off the charts, or that speakers replace by another than their neighbour there.
_LIKENESSES = {
    "ɚ": "ə", "ɝ": "ɜ", "ɫ": "l", "ɮ": "l", "ɾ": "r", "ɽ": "r", "ɺ": "r", "ʁ": "ʀ", "ɕ": "ʃ", "ʑ": "ʒ", "ɧ": "ʃ",
    "ɥ": "w", "ʲ": "j", "ɓ": "b", "ɗ": "d", "ʄ": "ɟ", "ɠ": "ɡ", "ʧ": "ʃ", "ʤ": "ʒ", "θ": "s", "ð": "z", "w": "v",
    "h": "x", "x": "h", "ŋ": "n", "ɒ": "ɔ", "j": "i",
}  # fmt: skip
_OTHER_MANNER, _OTHER_VOICING = 4.0, 1.5

_VOWELS = {
    symbol: (height, *divmod(column, 2))
    for height, row in enumerate(_VOWEL_ROWS)
    for column, symbol in enumerate(row)
    if symbol != "-"
}
_CONSONANTS = {
    symbol: (manner, column, is_voiced)
    for manner, row in _CONSONANT_ROWS.items()
    for column, pair in enumerate(row.split())
    for is_voiced, symbol in enumerate(pair)
    if symbol != "-"
}
_VOWEL = f"[{''.join(_VOWELS)}ɚɝ]"
_STRESS_BEFORE_CONSONANTS = re.compile(f"([ˈˌ])((?:(?!{_VOWEL})[^ˈˌ])+)(?={_VOWEL})")
_AS_ESPEAK_WRITES = str.maketrans(
    {"g": "ɡ", ":": "ː", "'": "ˈ", "’": "ˈ", ",": "ˌ", "ʧ": "tʃ", "ʤ": "dʒ", "ʦ": "ts", "ʣ": "dz"}
    | dict.fromkeys(".·‿\u0361\u035c", "")
)
# English dictionaries write these, where espeak-ng has others.
_IN_ENGLISH = str.maketrans({"r": "ɹ", "ɝ": "ɜː", "ɫ": "l"})
_ONLY_IN_IPA = re.compile("[\u0250-\u02afˈˌː]")


def looks_like_ipa(text: str, language: str) -> bool:
    """Return whether the text has a symbol of the IPA that is no letter of this language."""
    is_english = language.partition("-")[0] == "en"
    return has_ipa_only_symbols(text, language) or (is_english and bool(re.search("[æðθŋ]", text)))


def has_ipa_only_symbols(text: str, language: str) -> bool:
    """Return whether the text has a symbol that only the IPA uses, and not even a loan or a name."""
    if language.partition("-")[0] == "az":
        text = text.replace("ə", "")
    return bool(_ONLY_IN_IPA.search(text))


def is_spaced_out(pieces: Sequence[str]) -> bool:
    """Return whether the pieces are single phonemes of one word, set apart as many dictionaries write them."""
    if re.search("[A-Z0-9@]", "".join(pieces)):
        # These are espeak-ng's notation, whose vowels are others.
        return False
    has_vowel = [bool(re.search(_VOWEL, piece)) for piece in pieces]
    has_consonant = [not _CONSONANTS.keys().isdisjoint(piece) for piece in pieces]
    return any(has_consonant) and not any(map(operator.and_, has_vowel, has_consonant))


def starts_with_vowel(sounds: str) -> bool:
    """Return whether the phonemes begin with a vowel, with or without a stress mark."""
    return bool(re.match(f"[ˈˌ]?{_VOWEL}", sounds))


def as_espeak_writes(word: str, voice: str) -> str:
    """Return a word that is typed in IPA, or in espeak-ng's own notation, in the symbols that a model was taught."""
    if word.isascii() and not re.fullmatch("[a-z.]+", word):
        return _from_notation(word, voice)
    word = unicodedata.normalize("NFC", word).translate(_AS_ESPEAK_WRITES)
    if voice.partition("-")[0] == "en":
        word = word.translate(_IN_ENGLISH).replace("ːː", "ː")
    # Dictionaries mark stress before the syllable, and espeak-ng before its vowel.
    return _STRESS_BEFORE_CONSONANTS.sub(r"\2\1", word)


def english_possessive(sounds: str) -> str:
    """Return the sounds of the 's after a word with these."""
    if sounds.endswith(tuple("szʃʒ")):
        return "ɪz"
    return "s" if sounds.endswith(tuple("ptkfθ")) else "z"


def nearest(symbol: str, knows: Callable[[str], bool]) -> str:
    """Return the known sound that is most like `symbol`, nothing for a mere modifier, and else `symbol` itself."""
    alike = symbol if symbol in _CONSONANTS else unicodedata.normalize("NFD", symbol)[0]
    tried = set()
    while not knows(alike) and alike in _LIKENESSES and alike not in tried:
        tried.add(alike)
        alike = _LIKENESSES[alike]
    if knows(alike):
        return alike
    if alike in _VOWELS:
        known = [sound for sound in _VOWELS if knows(sound)]
        return min(known, key=lambda sound: _vowel_distance(alike, sound), default=symbol)
    if alike in _CONSONANTS:
        known = [sound for sound in _CONSONANTS if knows(sound)]
        return min(known, key=lambda sound: _consonant_distance(alike, sound), default=symbol)
    return symbol if unicodedata.category(symbol) in ("Ll", "Lu", "Lo") else ""


def _vowel_distance(one: str, other: str) -> float:
    height, backness, rounding = (abs(a - b) for a, b in zip(_VOWELS[one], _VOWELS[other], strict=True))
    return height + 1.5 * backness + 2 * rounding


def _consonant_distance(one: str, other: str) -> float:
    (manner, column, voicing), (other_manner, other_column, other_voicing) = _CONSONANTS[one], _CONSONANTS[other]
    distance = abs(column - other_column) + _OTHER_VOICING * abs(voicing - other_voicing)
    return distance if manner == other_manner else distance + _OTHER_MANNER


def _from_notation(word: str, voice: str) -> str:
    sounds = espeak.ipa_of_notation(word, voice)
    # espeak-ng stops silently at a symbol that it does not know, and then a sound after the word is lost too.
    if not sounds or espeak.ipa_of_notation(f"{word}m", voice) == sounds:
        raise UserError(f"{word[:40]!r} is neither IPA nor espeak-ng's notation for {voice}. Write it as in həˈloʊ.")
    return sounds
