"""A user's list of words and how to say them: by a respelling, or by phonemes in [[ ]] or between slashes."""

import unicodedata
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import regex

from tts_ds.errors import UserError
from tts_ds.text.spoken.typography import folded

MAX_ENTRIES = 50_000
_LONGEST_ENTRY = 300
_UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}"
_LETTERS = rf"[\w--[{_UNSPACED}]]+"
# An entry matches whole units. So "Don" is found in "Don's" and "Orly" in "d'Orly", but neither "Don" in "don't" nor
# "5" in "5.5".
_UNIT = regex.compile(
    rf"""
    (?:[cdjlmnst]|qu|un|[dn]?[ae]ll|sull)['’](?=\w)
    | ['’]s\b
    | {_LETTERS}(?:(?:['’](?!s\b)|(?<=\d)[.,:](?=\d)){_LETTERS})*
    | \s+
    | .\p{{M}}*
    """,
    regex.VERBOSE | regex.IGNORECASE | regex.V1,
)
_SLASHED = regex.compile(r"(?<![^\s,;])(?|/([^/]+)/|\[([^\[\]]*[\u0250-\u02afˈˌː][^\[\]]*)\])(?![^\s,;])")
_ALTERNATIVES = regex.compile(r"\]\] ?[,;] ?\[\[")
_ARPABET = regex.compile(r"(?=.*[AEIOU][A-Z][012])(?:[A-Z]{1,2}[012]?(?: +|$))+", regex.IGNORECASE)


@dataclass(frozen=True)
class LexiconEntry:
    """A word or phrase of a lexicon, and how to say it."""

    word: str
    # Text to stand in its place, in which any phonemes are in [[ ]].
    said: str
    # What an error calls it, such as "Line 3 of names.csv".
    name: str

    @classmethod
    def of(cls, word: str, said: str, name: str) -> Self:
        """Return the entry for two cells as they were typed, or raise UserError."""
        word, said = (" ".join(unicodedata.normalize("NFC", cell).split()) for cell in (word, said))
        if not (word and said):
            raise UserError(f"{name} does not have both a word and how to say it. Write them as: SQL,sequel")
        if len(word) + len(said) > _LONGEST_ENTRY:
            raise UserError(f"{name} has over {_LONGEST_ENTRY} characters. Give one word or phrase on each line.")
        if _SLASHED.fullmatch(word) or word.startswith("[["):
            raise UserError(f"{name} has phonemes where its word should be. Put the word first.")
        if _ARPABET.fullmatch(said):
            raise UserError(f"{name} has {said!r}, which is ARPAbet. Give a respelling, or IPA such as /həˈloʊ/.")
        said = _SLASHED.sub(r"[[\1]]", said)
        if " " not in word and _ALTERNATIVES.search(said):
            raise UserError(f"{name} gives two ways to say its word. Keep one.")
        return cls(word, said, name)


@dataclass(frozen=True)
class Lexicon:
    """Words and how to say them. They match in any letter case, unless two entries differ only by it."""

    entries: tuple[LexiconEntry, ...] = ()

    @classmethod
    def of(cls, entries: Iterable[LexiconEntry]) -> Self:
        """Return a lexicon of these entries, or raise UserError if two say one word differently."""
        by_word: dict[str, LexiconEntry] = {}
        for entry in entries:
            earlier = by_word.setdefault(entry.word, entry)
            if earlier.said != entry.said:
                raise UserError(
                    f"{entry.name} says {entry.word!r} as {entry.said!r}. {earlier.name} says it as {earlier.said!r}. "
                    "Keep one of them."
                )
            if len(by_word) > MAX_ENTRIES:
                raise UserError(f"{entry.name} is past a lexicon's limit of {MAX_ENTRIES:,} words. Give fewer.")
        return cls(tuple(by_word.values()))

    @classmethod
    def of_mapping(cls, words: Mapping[str, str]) -> Self:
        """Return the lexicon for a mapping from words to how they are said, or raise UserError."""
        if not all(isinstance(cell, str) for pair in words.items() for cell in pair):
            raise UserError("The lexicon holds something that is not text. Give one such as {'SQL': 'sequel'}.")
        return cls.of(
            LexiconEntry.of(word, said, f"The lexicon's entry for {word[:40]!r}") for word, said in words.items()
        )

    def __hash__(self) -> int:
        # It is looked up for every text, and may have many entries.
        return hash((len(self.entries), self.entries[:1]))

    def applied(self, text: str, said: Callable[[LexiconEntry], str]) -> str:
        """Return the text with `said(entry)` in place of each word that has an entry. The longest match wins."""
        if not self.entries:
            return text
        units = _UNIT.findall(text)
        keys = [_key(unit) for unit in units]
        parts, start = [], 0
        while start < len(units):
            for size in self._sizes.get(keys[start], ()):
                if entries := self._by_key.get(tuple(keys[start : start + size])):
                    parts.append(said(_by_case(entries, "".join(units[start : start + size]))))
                    start += size
                    break
            else:
                parts.append(units[start])
                start += 1
        return "".join(parts)

    @cached_property
    def _by_key(self) -> dict[tuple[str, ...], list[LexiconEntry]]:
        found: dict[tuple[str, ...], list[LexiconEntry]] = {}
        for entry in self.entries:
            found.setdefault(tuple(map(_key, _UNIT.findall(entry.word))), []).append(entry)
        return found

    @cached_property
    def _sizes(self) -> dict[str, list[int]]:
        """The lengths, in words, spaces and marks, of the lexicon's entries by their first word, longest first."""
        found: dict[str, set[int]] = {}
        for key in self._by_key:
            found.setdefault(key[0], set()).add(len(key))
        return {first: sorted(sizes, reverse=True) for first, sizes in found.items()}


def _key(unit: str) -> str:
    if unit.isspace():
        # No entry reaches over the end of a paragraph.
        return " " if unit.count("\n") < 2 else "\n"
    return folded(unit).replace("İ", "i").casefold()


def _by_case(entries: list[LexiconEntry], written: str) -> LexiconEntry:
    """Return the entry in the word's own case, or else the one in small letters, or else the first."""
    by_word = {entry.word: entry for entry in entries}
    return by_word.get(written) or by_word.get(written.lower()) or entries[0]
