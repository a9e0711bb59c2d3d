"""Version 1 of the front end for phonemes, frozen for the models that were trained with it."""

import re

from tts_ds.errors import UserError
from tts_ds.text.phonetics import espeak
from tts_ds.text.phonetics.voices import LANGUAGE_SWITCH

# Marks inside a word or a number, as in "3.5" and "o'clock", are left for espeak-ng to read.
_MARKS = re.compile(r"""((?:\s*(?:[;!?¡¿—–…"«»“”„()。，、！？；：]|[.,:](?![^\W_]))\s*)+)""")
_KANJI = re.compile("[\u4e00-\u9fff]")


def phonemize(text: str, language: str, default_voice: str) -> str:
    """Return the text in IPA, by the rules of version 1."""
    code = language.strip().lower().replace("_", "-")
    voice = default_voice if code in ("", default_voice.lower().partition("-")[0]) else code
    if voice.partition("-")[0] == "ja" and (kanji := _KANJI.search(text)):
        raise UserError(
            f"espeak-ng cannot read kanji such as {kanji[0]}, and would say 'Chinese letter' for each. "
            "Write Japanese in kana, leave it out with data.languages, or unset text.phonemes."
        )
    pieces = _MARKS.split(text)
    pieces[::2] = [LANGUAGE_SWITCH.sub("", espeak.phonemes(words, voice)) if words else "" for words in pieces[::2]]
    return " ".join("".join(pieces).split())
