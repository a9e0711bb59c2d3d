"""The steps that a text goes through before it is cut into tokens: normalisation, and then phonemes."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

from tts_ds.config.schema import TextConfig
from tts_ds.errors import ExplainedError, UserError
from tts_ds.text import spoken
from tts_ds.text import tags as sound_tags
from tts_ds.text.languages import nearest, tag_or_label
from tts_ds.text.normalize import normalize
from tts_ds.text.phonetics import espeak, phonemes, phonemes_1
from tts_ds.utils.console import log

_PHONEMIZERS = {1: phonemes_1.phonemize, phonemes.VERSION: phonemes.phonemize}
_NUMERAL = re.compile(r"([0-9]+(?:[.,:-][0-9]+)*)")


@dataclass(frozen=True)
class FrontEnd:
    """The settings that turn a text into the letters or phonemes that a model reads."""

    # The voice of espeak-ng that gives the phonemes. Without one, a text stays letters.
    voice: str | None = None
    # The version of the rules for phonemes. A model keeps the one that it was trained with.
    version: int = phonemes.VERSION
    # The name of the normaliser, as in text.normalizer.
    normalizer: str = spoken.NONE
    # The language of a text that states none. Empty where the run cannot tell.
    language: str = ""
    # The languages that the model was trained on. None where they are not on record.
    languages: tuple[str, ...] | None = None
    # The version of the normaliser's rules. A model keeps this too.
    spoken_forms: int = spoken.VERSION
    # Texts are read for training or for speaking. This is not stored: `Tokenizer.for_speaking` sets it.
    purpose: spoken.Purpose = spoken.Purpose.TRAINING
    # The tags of text.tags, each in its brackets. They pass to the tokenizer as they are.
    tags: tuple[str, ...] = ()
    # The version of espeak-ng that the model was trained with. None for a new run, which takes the default one.
    espeak_version: str | None = None

    @classmethod
    def stored(cls, text: TextConfig, state: Mapping[str, Any]) -> Self:
        """Return the front end that a checkpoint or a bundle was trained with, from its recipe and its state."""
        if state["spoken_forms"] > spoken.VERSION:
            raise UserError("The model's text normalisation is from a newer tts_ds. Upgrade tts_ds.")
        languages = None if state["languages"] is None else tuple(state["languages"])
        front_end = cls(
            text.phonemes, state["front_end"], text.normalizer, state["text_language"], languages, state["spoken_forms"]
        )
        front_end = replace(front_end, tags=sound_tags.declared(text.tags), espeak_version=state["espeak"])
        now = front_end.state()
        if state["text_libraries"] not in (None, now["text_libraries"]):
            log.warning(
                f"The model's texts were normalised with {state['text_libraries']}, and here are "
                f"{now['text_libraries']}. Some numbers may be read in other words."
            )
        return front_end

    def state(self) -> dict[str, Any]:
        """Return what a checkpoint stores about the front end, beside the recipe."""
        return {
            "espeak": (self.espeak_version or espeak.version()) if self.voice else None,
            "front_end": self.version,
            "spoken_forms": self.spoken_forms,
            "text_libraries": None if self.normalizer == spoken.NONE else spoken.library_versions(self.normalizer),
            "text_language": self.language,
            "languages": self.languages,
        }

    def normalized(self, text: str, language: str = "") -> str:
        """Return a text with its numbers and abbreviations written out. One that cannot be read stays as written."""
        return self.reading(text, language).text

    def reading(self, text: str, language: str = "") -> spoken.Reading:
        """Return a text as it is said, with how sure the normaliser is of each number or abbreviation that it found."""
        text = normalize(sound_tags.without(text, self.tags))
        if not (normalizer := spoken.normalizer_named(self.normalizer)):
            return spoken.Reading(text)
        tag = tag_or_label(language) or self.language
        try:
            reading = spoken.read(normalizer, text, tag, self.purpose, self.spoken_forms)
            return spoken.Reading(normalize(reading.text), reading.spans)
        except Exception as error:
            # Else a user's ValueError would count as a damaged clip.
            raise ExplainedError(
                f"text.normalizer ({self.normalizer}) fails on {text[:200]!r}: {error!r}. It must return a string."
            ) from error

    def spelled(self, text: str, language: str = "") -> str:
        """Return the symbols that a text is given to the model as: its letters or phonemes, and tags like [laugh]."""
        parts = sound_tags.split(text, self.tags)
        parts[::2] = [self._spelled_words(words, language) for words in parts[::2]]
        return " ".join(filter(None, parts))

    def phonemized(self, words: str, language: str = "") -> str:
        """Return the phonemes of words that have been normalised."""
        assert self.voice
        # espeak-ng would drop the hyphen that a dash has become, and with it the pause.
        words = words if self.normalizer == spoken.NONE else words.replace(" - ", " — ")
        with espeak.using(self.espeak_version):
            return normalize(_PHONEMIZERS[self.version](words, language, self.voice))

    def _spelled_words(self, text: str, language: str) -> str:
        reading = self.reading(text, language)
        if not self.voice:
            return reading.text
        if reading.is_sure or self.purpose is spoken.Purpose.SPEAKING:
            return self.phonemized(reading.text, language)
        # espeak-ng would make the very guess that the normaliser has declined to make, so the numerals stay.
        pieces = _NUMERAL.split(reading.text)
        pieces[::2] = [self.phonemized(words, language) for words in pieces[::2]]
        return " ".join(filter(None, pieces))

    def objection_to(self, language: str) -> str | None:
        """Return the reason why the model cannot be asked for this language, or None if it can."""
        if not language or (self.languages is None and self.voice):
            return None
        if not self.languages:
            return (
                f"The language is {language}, but this model was trained with none, and cannot use one. Leave it out."
            )
        if nearest(tag_or_label(language), self.languages):
            return None
        return f"The language is {language}, which this model never saw. It has: {', '.join(self.languages)}."
