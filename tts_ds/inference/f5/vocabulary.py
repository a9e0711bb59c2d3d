"""Reads and writes f5-tts's vocab.txt, in which the symbol on line n has the id n - 1. The first is a space."""

import re
import unicodedata
from pathlib import Path

from tts_ds.errors import UserError
from tts_ds.inference.texts import read_text
from tts_ds.text.f5_vocab import F5Vocabulary
from tts_ds.text.tokenizer import Tokenizer
from tts_ds.utils.console import log

FILE = "vocab.txt"
_LARGEST_BYTES = 4 << 20
# The longest pinyin syllable with its tone, zhuang4, and some room.
_LONGEST_SYMBOL = 16
_FIX = "Give the vocab.txt that the checkpoint was trained with, as --vocab."


def read_vocabulary(path: Path, size: int) -> Tokenizer:
    """Return a tokenizer from a vocab.txt, checked against the checkpoint's number of tokens, `size`."""
    lines = [_symbol(line) for line in re.split(r"\r*\n|\r", read_text(path, _LARGEST_BYTES, _FIX, _FIX))]
    while len(lines) > size and not lines[-1]:
        lines.pop()
    if not any(lines):
        raise UserError(f"{path} is empty. {_FIX}")
    # Editors strip the space from the first line.
    if lines[0] == "" and " " not in lines:
        lines[0] = " "
    # f5-tts sizes its table by the distinct lines, and numbers them by their places all the same.
    if size not in (len(lines), len(set(lines))):
        raise UserError(f"{path} has {len(lines):,} lines, and the checkpoint has {size:,} tokens. {_FIX}")
    if " " not in lines[:size]:
        raise UserError(f"{path} has no line with a space, which should be its first. {_FIX}")
    if long := next((number for number, line in enumerate(lines, 1) if len(line) > _LONGEST_SYMBOL), None):
        raise UserError(f"Line {long} of {path} is too long to be a symbol. {_FIX}")
    if beyond := [line for line in lines[size:] if line not in lines[:size]]:
        log.warning(f"{path} repeats lines, so the checkpoint has no weights for its last symbols: {' '.join(beyond)}")
    if lines[0] != " ":
        log.warning(f"{path} does not start with a space, so unknown symbols are read as {lines[0]!r}. Is it in order?")
    return Tokenizer(F5Vocabulary(lines[:size]).stored())


def exported_ids(tokenizer: Tokenizer) -> list[int]:
    """Return the id of our token that each line of the exported vocab.txt stands for."""
    symbols = tokenizer.symbols
    if tokenizer.is_from_f5:
        return list(range(len(symbols)))
    if " " not in symbols or any(len(symbol) > 1 for symbol in symbols):
        raise UserError("f5-tts reads single characters, and this model has longer pieces. Train with text.kind=char.")
    return [symbols.index(" "), *(token for token, symbol in enumerate(symbols) if symbol not in ("", " ", "\n", "\r"))]


def vocabulary_text(symbols: list[str]) -> str:
    """Return the content of a vocab.txt, with one line for each symbol.

    Repeated lines would shrink the table that f5-tts builds, so all but the last get names that no text holds.
    """
    last = {symbol: index for index, symbol in enumerate(symbols)}
    return "".join(f"{symbol if last[symbol] == index else f'<{index}>'}\n" for index, symbol in enumerate(symbols))


def _symbol(line: str) -> str:
    """Return the symbol on a line of vocab.txt.

    A single character is kept as it is, and a longer one is composed (NFC).
    """
    symbol = line.strip(" \t") or line[:1]
    return symbol if len(symbol) == 1 else unicodedata.normalize("NFC", symbol)
