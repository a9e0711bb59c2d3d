"""A second opinion from NVIDIA's NeMo text processing, on the numbers that our own normaliser is not sure of."""

import logging
import threading
from dataclasses import replace
from functools import cache, lru_cache
from importlib import metadata
from typing import Any

import regex
from filelock import FileLock
from platformdirs import user_cache_path

from tts_ds.errors import UserError
from tts_ds.text.spoken.conventions import has_conventions
from tts_ds.text.spoken.numerals import primary_of
from tts_ds.text.spoken.reading import Span, Verdict
from tts_ds.text.spoken.typography import with_plain_spaces
from tts_ds.utils.console import log

LIBRARY = "nemo-text-processing"
# The languages for which NeMo gives one reading. For Russian it gives only a list of candidates.
LANGUAGES = frozenset({"ar", "de", "en", "es", "fr", "hi", "hu", "hy", "it", "ja", "ko", "pt", "rw", "sv", "vi", "zh"})
# NeMo sees a span without its sentence, so its agreement says nothing about gender, case or a second meaning.
_SETTLED_BY_AGREEMENT = frozenset({"date", "telephone"})
# A German date has a case, and an English one may have either order.
_WITH_OPEN_DATES = ("de", "en")
# NeMo takes any slash for a fraction, also that of 2021/22.
_SLASHED = regex.compile(r"(\d+)/(\d+)")
_LONGEST_SPAN = 60
# NeMo's parser keeps its position in the text between calls.
_lock = threading.Lock()


def check_installed() -> None:
    """Raise UserError unless NeMo's grammars are installed."""
    try:
        metadata.version(LIBRARY)
    except metadata.PackageNotFoundError:
        raise UserError(
            "text.normalizer=nemo needs NeMo's grammars. Run: pip install '.[nemo]' in the checkout."
        ) from None


def second_opinion(span: Span, language: str) -> Span:
    """Check a number's reading with NeMo: mark it sure if NeMo agrees, or take NeMo's words if our rules have none."""
    if span.verdict is Verdict.SURE or span.rule == "abbreviation" or len(span.written) > _LONGEST_SPAN:
        return span
    can_settle = span.verdict is Verdict.UNSURE and span.rule in _SETTLED_BY_AGREEMENT
    if span.rule == "date" and primary_of(language) in _WITH_OPEN_DATES:
        can_settle = False
    # A rule that refuses a span has found two meanings in it, and NeMo would only pick one.
    can_read = span.rule == "no rule" or (span.verdict is Verdict.UNSURE and not has_conventions(language))
    if not (can_settle or can_read) or _is_no_fraction(span.written):
        return span
    with _lock:
        said = _reading(with_plain_spaces(span.written), primary_of(language))
    if not said:
        return span
    if can_settle and _letters(said) == _letters(span.said or ""):
        return replace(span, verdict=Verdict.SURE, rule=f"{span.rule}, as nemo")
    return Span(span.written, Verdict.UNSURE, "nemo", said) if can_read else span


def _is_no_fraction(written: str) -> bool:
    if "/" in written and " " in with_plain_spaces(written):
        return True
    parts = _SLASHED.fullmatch(written)
    return bool(parts and (int(parts[1]) >= int(parts[2]) or int(parts[2]) > 1000 or parts[2].startswith("0")))


def _letters(words: str) -> str:
    return regex.sub(r"\W", "", words).casefold()


@lru_cache(maxsize=1 << 14)
def _reading(written: str, language: str) -> str | None:
    """Return NeMo's words for a written number or expression, or None if it leaves a digit or a sign."""
    said = str(_grammar(language).normalize(written))
    return said if regex.fullmatch(r"[\p{L}\p{M}\s,'-]+", said) else None


@cache
def _grammar(language: str) -> Any:
    from nemo_text_processing.text_normalization.normalize import Normalizer

    logging.getLogger("NeMo-text-processing").disabled = True
    folder = user_cache_path("tts_ds") / "nemo" / metadata.version(LIBRARY) / language
    complete = folder / "complete"
    try:
        folder.mkdir(parents=True, exist_ok=True)
        # Ranks and loader workers wait for the first to build it. A build that was cut short is done again.
        with FileLock(folder / "lock"):
            is_built = complete.exists()
            if not is_built:
                log.info(f"Building NeMo's grammar for {language} in {folder}. This takes minutes, once.")
            grammar = Normalizer("cased", lang=language, cache_dir=str(folder), overwrite_cache=not is_built)
            complete.touch()
    except OSError as error:
        raise UserError(f"{folder} cannot be written ({error}). Set XDG_CACHE_HOME to a folder that can.") from error
    return grammar
