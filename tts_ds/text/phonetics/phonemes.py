"""Turning text into IPA with espeak-ng, keeping the tones, stress and punctuation that tell sentences apart."""

import re
import unicodedata

import regex

from tts_ds.text.phonetics import espeak
from tts_ds.text.phonetics.voices import LANGUAGE_SWITCH, UnreadableTextError, check_letters, check_script, voice_for
from tts_ds.text.sentences import ends_sentence

# A run stores this version, and keeps its rules. Raise it when a text would give other symbols.
VERSION = 2
# Every run gets a token for each of these, since a sample of its corpus can miss a rare sound.
INVENTORY = (
    "abcdefghijklmnopqrstuvwxyz0123456789ãẽĩõũỹäëïöüæçðøħŋœβθχᵻᵊᵝ"
    + "".join(map(chr, range(0x250, 0x2B0)))
    + "ʰʲʷʼˈˌːˑˠˤ˞˥˦˧˨˩\u0303\u0308\u0329\u032a\u032f\u0325\u031e\u031d\u030a\u0361\"^`'[#+.-?!,;:"
)
# The marks of other scripts become the ones that a model of several languages has heard most.
_PLAIN_MARKS = str.maketrans(
    {mark: f"{plain} " for plain, marks in {
        ".": "。｡۔।॥።։", ",": "，、､،፣՝", "?": "？؟፧", "!": "！", ";": "；؛፤", ":": "：፥",
    }.items() for mark in marks}
    | dict.fromkeys("「」『』《》〈〉", '"')
)  # fmt: skip
_MARK = re.compile(r"""[;!?¡¿—–…"«»“”„()]|[,:](?!\d)|(?<!\d)[,:]|\.""")
_INSIDE_A_WORD = regex.compile(r"\.[\d\p{Cased}]")
_OTHER_FORMS = re.compile("[\ufb00-\ufdff\ufe70-\uffee]+")
# NFC puts a vowel before the mark that doubles its consonant, where espeak-ng drops it.
_VOWEL_THEN_SHADDA = re.compile("([\u064b-\u0650])\u0651")
# Armenian puts these on the stressed vowel of a word.
_ARMENIAN_MARK = re.compile(r"([՞՜])(\w*)")
_STRESSED_WORD = regex.compile(r"(\p{Cyrillic}*\u0301[\p{Cyrillic}\u0301]*)")
_CYRILLIC_VOWELS = "аеёиоуыэюяіїє"
_SPOKEN_VOWEL = re.compile("[aeiouyɑɐæʌəɛɪɨɔɵʊʉø]")
_FOREIGN_WORDS = re.compile(f"({LANGUAGE_SWITCH.pattern}.*?(?:{LANGUAGE_SWITCH.pattern}|$))")
_TONE_LETTERS = str.maketrans("12345", "˩˨˧˦˥")


def phonemize(text: str, language: str, default_voice: str) -> str:
    """Return the text in IPA, or raise UnreadableTextError for a word that espeak-ng would spell out."""
    voice = voice_for(language, default_voice)
    text = _plainer(text, voice)
    check_script(text, voice)
    check_letters(text, voice)
    pieces, start = [], 0
    for mark in _MARK.finditer(text):
        is_stop = mark[0] != "." or (not _INSIDE_A_WORD.match(text, mark.start()) and _is_full_stop(text, mark))
        if is_stop:
            pieces += [_spoken(text[start : mark.start()], voice), mark[0]]
            start = mark.end()
    return " ".join("".join([*pieces, _spoken(text[start:], voice)]).split())


def _plainer(text: str, voice: str) -> str:
    """Return the text with the marks and letter forms of other scripts as those that espeak-ng reads best."""
    if text.isascii() and not voice.startswith("el"):
        return text
    text = _ARMENIAN_MARK.sub(lambda found: found[2] + "?!"[found[1] == "՜"], text).translate(_PLAIN_MARKS)
    text = _OTHER_FORMS.sub(lambda found: unicodedata.normalize("NFKC", found[0]), text)
    text = _VOWEL_THEN_SHADDA.sub("\u0651\\1", text)
    return text.replace(";", "?") if voice.partition("-")[0] in ("el", "grc") else text


def _is_full_stop(text: str, dot: re.Match[str]) -> bool:
    return not any(map(str.isalnum, text[dot.end() : dot.end() + 12])) or ends_sentence(text, *dot.span())


def _spoken(words: str, voice: str) -> str:
    """Return the IPA of words between two marks, keeping a space at either end."""
    if not words.strip():
        return words
    pieces = _STRESSED_WORD.split(words)
    sounds = [_stressed(piece, voice) if index % 2 else _sounds(piece, voice) for index, piece in enumerate(pieces)]
    before = " " if words[0].isspace() else ""
    after = " " if words[-1].isspace() else ""
    return before + " ".join(filter(None, sounds)) + after


def _sounds(words: str, voice: str) -> str:
    sounds = espeak.phonemes(words, voice)
    if voice.partition("-")[0] in ("cmn", "yue", "vi"):
        sounds = _with_tones(words, sounds, voice)
    return LANGUAGE_SWITCH.sub("", sounds)


def _with_tones(words: str, sounds: str, voice: str) -> str:
    """Return the sounds with their tones mended.

    espeak-ng's IPA has only a tone's first digit, so 55 and 51 are alike, and it writes a 3 as the vowel ɜ.
    """
    parts = _FOREIGN_WORDS.split(sounds)
    parts[::2] = [part.replace("ɜ", "3") for part in parts[::2]]
    if voice.startswith("cmn"):
        contours = re.findall("[1-5]{2,3}", _FOREIGN_WORDS.sub("", espeak.phonemes(words, voice, in_ipa=False)))
        if len(contours) != len(re.findall("[1-5]", "".join(parts[::2]))):
            raise UnreadableTextError(words, voice)
        tones = (contour.translate(_TONE_LETTERS) for contour in contours)
        parts[::2] = [re.sub("[1-5]", lambda _: next(tones), part) for part in parts[::2]]
    return "".join(parts)


def _stressed(word: str, voice: str) -> str:
    """Return the IPA of a word with the stress where its accent is. espeak-ng reads за́мок and замо́к alike."""
    sounds = _sounds(word.replace("\u0301", ""), voice)
    number = sum(letter in _CYRILLIC_VOWELS for letter in word.partition("\u0301")[0].lower()) - 1
    plain = sounds.replace("ˈ", "").replace("ˌ", "")
    vowels = [vowel.start() for vowel in _SPOKEN_VOWEL.finditer(plain)]
    return f"{plain[: vowels[number]]}ˈ{plain[vowels[number] :]}" if 0 <= number < len(vowels) else sounds
