"""Text to IPA through espeak-ng, keeping its punctuation."""

import re

from tts_ds.errors import UserError
from tts_ds.text import espeak

# Every run gets a token for each of these, since a sample of its corpus can miss a rare sound.
INVENTORY = (
    "abcdefghijklmnopqrstuvwxyz0123456789äæçðøħŋœβθχᵻᵊᵝ"
    + "".join(map(chr, range(0x250, 0x2B0)))
    + "ʰʲʷʼˈˌːˑˠˤ˞\u0303\u0308\u0329\u032a\u032f\u0325\u031e\u031d\u030a\u0361\"^`'[#.-?"
)
# Marks inside a word or a number, as in "3.5" and "o'clock", are left for espeak-ng to read.
_MARKS = re.compile(r"""((?:\s*(?:[;!?¡¿—–…"«»“”„()。，、！？；：]|[.,:](?![^\W_]))\s*)+)""")
_KANJI = re.compile("[\u4e00-\u9fff]")
# espeak-ng marks a word that it reads in another language as "(en)word(ru)".
_LANGUAGE_SWITCH = re.compile(r"\([a-z]{2,3}(?:-[a-z0-9]+)*\)")


def voice_for(language: str, default: str) -> str:
    """The default voice serves clips that name no language, or only its own: `en-gb` serves `en`."""
    code = language.strip().lower().replace("_", "-")
    return default if code in ("", default.lower().partition("-")[0]) else code


def phonemize(text: str, voice: str) -> str:
    if voice.partition("-")[0] == "ja" and (kanji := _KANJI.search(text)):
        raise UserError(
            f"espeak-ng cannot read kanji such as {kanji[0]}, and would say 'Chinese letter' for each. "
            "Write Japanese in kana, leave it out with data.languages, or unset text.phonemes."
        )
    pieces = _MARKS.split(text)
    pieces[::2] = [_LANGUAGE_SWITCH.sub("", espeak.phonemes(words, voice)) if words else "" for words in pieces[::2]]
    return " ".join("".join(pieces).split())
