"""Finds when each word of a passage is said, from the times of its tokens."""

import difflib
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

from tts_ds.text.phonetics.voices import UnreadableTextError
from tts_ds.text.speller import Passage
from tts_ds.text.tokenizer import Tokenizer


class Word(NamedTuple):
    """A word as it is said, so with numbers written out, and the seconds at which it starts and ends."""

    text: str
    start: float
    end: float


def timed_words(tokenizer: Tokenizer, passage: Passage, language: str, token_times: Sequence[float]) -> list[Word]:
    """Return the words of a passage. `token_times` has the start of each token, and then the end of the last.

    espeak-ng runs some words together, and says others differently in a sentence. So each word is spelled alone, and
    those symbols are matched with the passage's.
    """
    words = [word for word in passage.reading.text.split() if any(map(str.isalnum, word))]
    pieces = [tokenizer.symbols[token] for token in passage.tokens]
    token_of = [index for index, piece in enumerate(pieces) for _ in piece]
    alone = [f" {_spelled_alone(tokenizer, word, language)}" for word in words]
    word_of = [index for index, symbols in enumerate(alone) for _ in symbols]
    wanted, spoken = "".join(alone), "".join(pieces)

    tokens: list[list[int]] = [[] for _ in words]
    for _, first, stop, start, end in difflib.SequenceMatcher(None, wanted, spoken, autojunk=False).get_opcodes():
        for position in range(start, end):
            if spoken[position].isalnum() and words:
                # A symbol that the sentence has added goes to the word before it, unless it begins a word.
                matched = first + (position - start) * (stop - first) // (end - start)
                if first == stop and spoken[position - 1] != " ":
                    matched -= 1
                tokens[word_of[min(max(matched, 0), len(word_of) - 1)]].append(token_of[position])

    found, last_end = [], token_times[0]
    for word, of_word in zip(words, tokens, strict=True):
        start_time = max(last_end, token_times[of_word[0]]) if of_word else last_end
        last_end = max(start_time, token_times[of_word[-1] + 1]) if of_word else last_end
        found.append(Word(word, start_time, last_end))
    return found


def _spelled_alone(tokenizer: Tokenizer, word: str, language: str) -> str:
    if tokenizer.voice and "[" not in word:
        with suppress(UnreadableTextError):
            return tokenizer.front_end.phonemized(word, language)
    return word
