"""The text of a run's sources as its tokenizer will see it, and a tokenizer for it."""

import dataclasses
import unicodedata
from collections import Counter
from collections.abc import Sequence

from tts_ds.data.sources import Source, symbols_of
from tts_ds.recipe import TextConfig
from tts_ds.text import phonemes
from tts_ds.text.tokenizer import Tokenizer

# For each source. espeak-ng reads about a thousand sentences a second.
_PHONEMIZED_TEXTS = 2000


def spoken_symbols(sources: Sequence[Source], text: TextConfig) -> Counter[str]:
    """The symbols that reach the tokenizer. With phonemes they are counted in a sample."""
    return Counter("".join(_sample(sources, text))) if text.phonemes else symbols_of(sources)


def train_tokenizer(sources: Sequence[Source], text: TextConfig) -> Tokenizer:
    if not text.phonemes:
        return Tokenizer.train(text, symbols_of(sources), _sample(sources, text))
    # The inventory must not use up the room for longer pieces.
    roomier = dataclasses.replace(text, vocabulary_size=text.vocabulary_size + len(phonemes.INVENTORY))
    return Tokenizer.train(roomier, Counter(_sounds_and_marks(sources)), _sample(sources, text))


def extend_tokenizer(tokenizer: Tokenizer, sources: Sequence[Source], spoken: Counter[str]) -> Tokenizer:
    """With a token for all that a tokenizer trained on these sources would know."""
    return tokenizer.extended([*spoken, *(_sounds_and_marks(sources) if tokenizer.voice else ())])


def _sounds_and_marks(sources: Sequence[Source]) -> list[str]:
    marks = [symbol for symbol in symbols_of(sources) if unicodedata.category(symbol).startswith("P")]
    return [*phonemes.INVENTORY, *marks]


def _sample(sources: Sequence[Source], text: TextConfig) -> list[str]:
    if not text.phonemes:
        return [line for source in sources for line in source.index.sample_texts()]
    sample = []
    for source in sources:
        voices = sorted({phonemes.voice_for(language, text.phonemes) for language in source.languages()})
        lines = source.index.sample_texts()
        lines = lines[:: len(lines) // _PHONEMIZED_TEXTS + 1]
        # The sample does not say which text is in which language. Each voice reads a part, so each is tried.
        for place, voice in enumerate(voices):
            sample += [phonemes.phonemize(line, voice) for line in lines[place :: len(voices)] or ["a"]]
    return sample
