"""Checks that a model can read a text. A text that it cannot read would come out as silence or as noise."""

from collections.abc import Mapping, Sequence
from functools import lru_cache

from tts_ds.errors import UserError
from tts_ds.text import spoken
from tts_ds.text.lexicon import Lexicon
from tts_ds.text.phonetics import ipa
from tts_ds.text.speller import Passage, Speller
from tts_ds.text.tokenizer import Tokenizer

_SYMBOLS_SHOWN = 20


def check_legible(tokenizer: Tokenizer, passages: Sequence[Passage], name: str, language: str) -> None:
    """Raise UserError unless the model can say every passage of the text that is called `name`."""
    for passage in passages:
        if objection := passage.reading.objection():
            raise UserError(f"{name}: {objection}")
    check_symbols(tokenizer, passages, name, language)


def check_symbols(tokenizer: Tokenizer, passages: Sequence[Passage], name: str, language: str) -> None:
    """Raise UserError unless the passages have words, and the model has trained on all their symbols."""
    spelled = " ".join(passage.spelled for passage in passages)
    for tag in tokenizer.front_end.tags:
        if tag in spelled and tokenizer.encode_spelled(tag)[-1] in tokenizer.unseen:
            raise UserError(f"{name} has the tag {tag}, which the model never met in training. Leave it out.")
    if missing := tokenizer.missing_in(spelled):
        kind = "phonemes" if tokenizer.voice else "symbols"
        raise UserError(
            f"{name} has {kind} that the model never saw and cannot say: {_listed(missing)}. "
            f"{_advice(tokenizer, missing, language)}"
        )
    if not any(map(str.isalnum, spelled)):
        raise UserError(f"{name} has no words. Give some to say.")


@lru_cache(maxsize=16)
def check_lexicon(tokenizer: Tokenizer, lexicon: Lexicon, language: str) -> None:
    """Raise UserError, with its line, for the first entry that the model cannot say."""
    speller = Speller(tokenizer, language)
    for entry in lexicon.entries:
        script = speller.script(speller.replacement(entry), entry.name)
        check_legible(tokenizer, script.passages, entry.name, language)


def _advice(tokenizer: Tokenizer, missing: dict[str, int], language: str) -> str:
    front_end = tokenizer.front_end
    could_spell = (
        front_end.normalizer == spoken.STANDARD and front_end.languages and not (language or front_end.language)
    )
    if could_spell and any(map(str.isdigit, missing)):
        return "Give the language with --language, so that numbers can be written out."
    first = next(iter(missing))
    if tokenizer.voice and (nearest := ipa.nearest(first, tokenizer.knows)) not in ("", first):
        return f"Respell the word, or give phonemes that it knows in [[ ]]. Its nearest to {first} is {nearest}."
    return "Write it as the model's corpus would. `tts-ds tokenize` shows what the model is given."


def _listed(symbols: Mapping[str, int]) -> str:
    listed = [f"{symbol!r} ({count})" for symbol, count in symbols.items()]
    return ", ".join(listed[:_SYMBOLS_SHOWN]) + (", ..." if len(listed) > _SYMBOLS_SHOWN else "")
