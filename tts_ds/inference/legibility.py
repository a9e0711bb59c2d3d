"""Whether a model can read a text. One that it cannot would come out as silence or as noise."""

from collections import Counter
from collections.abc import Iterable, Mapping

from tts_ds.errors import UserError
from tts_ds.text import spoken
from tts_ds.text.tokenizer import Tokenizer
from tts_ds.text.voices import UnreadableTextError
from tts_ds.utils.console import log

_SYMBOLS_SHOWN = 20


def check_legible(
    tokenizer: Tokenizer, texts: Iterable[tuple[str, list[str]]], language: str, is_barely_trained: bool
) -> None:
    """Each text is the name that an error gives it, and its passages.

    A model that has barely trained may not yet have met its own corpus's symbols, which then cost only a warning.
    """
    unmet: Counter[str] = Counter()
    for name, passages in texts:
        for passage in passages:
            if objection := tokenizer.front_end.reading(passage, language).objection():
                raise UserError(f"{name}: {objection}")
        try:
            spelled = "".join(tokenizer.spelled(passage, language) for passage in passages)
        except UnreadableTextError as error:
            raise UserError(f"{name}: {error}") from error
        missing = tokenizer.missing_in(spelled)
        if lost := tokenizer.unknown(missing) if is_barely_trained else missing:
            kind = "phonemes" if tokenizer.voice else "symbols"
            raise UserError(
                f"{name} has {kind} that the model never saw and cannot say: {_listed(lost)}. "
                f"{_advice(tokenizer, lost, language)}"
            )
        if not any(map(str.isalnum, spelled)):
            raise UserError(f"{name} has no words. Give some to say.")
        unmet.update(missing)
    if unmet:
        log.warning(f"The model never saw these symbols and cannot say them: {_listed(unmet)}. Train it further.")


def _advice(tokenizer: Tokenizer, lost: dict[str, int], language: str) -> str:
    front_end = tokenizer.front_end
    could_spell = (
        front_end.normalizer == spoken.STANDARD and front_end.languages and not (language or front_end.language)
    )
    if could_spell and any(map(str.isdigit, lost)):
        return "Give the language with --language, so that numbers can be written out."
    return "Write it as the model's corpus would. `tts-ds tokenize` shows what the model is given."


def _listed(symbols: Mapping[str, int]) -> str:
    listed = [f"{symbol!r} ({count})" for symbol, count in symbols.items()]
    return ", ".join(listed[:_SYMBOLS_SHOWN]) + (", ..." if len(listed) > _SYMBOLS_SHOWN else "")
