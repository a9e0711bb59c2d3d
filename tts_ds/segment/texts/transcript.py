"""A recording's text as numbered words: how they are written, and how an aligner would spell them."""

import re
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from functools import cache
from itertools import pairwise

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from tts_ds.segment.texts import roman
from tts_ds.segment.texts.document import Document, Turn
from tts_ds.text.comparison.words import UNSPACED
from tts_ds.text.sentences import CLAUSE_END, sentence_ends
from tts_ds.text.tags import pattern_of, without

# A word takes the marks around it. In a script without spaces, each character is a word.
_WORD = re.compile(
    rf"[^\w\s]*[{UNSPACED}][^\w\s“‘「『（《]*|[^\s{UNSPACED}]+?(?:(?:--+|[—–]+)(?=\w)|(?=\s|$|[{UNSPACED}]))"
)
_OPENING_MARK = re.compile(r"(?:(?<=\s)|^)[«“‘„(\[—–¿¡]+\s+$")
# While a text is put together, this stands for what was left out.
_GAP = "\0"
# These are the marks that a gap leaves stranded, and the space that it leaves before a closing mark.
_STRANDED = re.compile(
    rf"^\s*{_GAP}[\s{_GAP}]*[-–—,;:.!?…)”]+(?![^\s{_GAP}])"
    rf"|(?<=[,;:.!?…，。])\s*{_GAP}[\s{_GAP}]*[,;:.，。](?!\.)"
    rf"|\s*{_GAP}[\s{_GAP}]*(?=[\]}}]*[,;:.!?…)”，。])"
)
# A heading is an optional span on a line by itself.
_HEADING_END = re.compile(rf"(?<=\w)\}}(?=\n[\s{_GAP}]*[^\s{_GAP}])")
# A run of this many letters is rare enough in a text to look a passage up by.
_GRAM = 9
# A run of letters that the text has more often than this says nothing about where the reader is.
_MOST_OCCURRENCES = 20


class Transcript:
    """The words of a document, with their letters, their sentences and the spans that may not be spoken.

    Such a span, like a bracketed note, is known by its number. So is a hyphen that ended a line, which is written only
    if it is `said`. The arrays of flags have an entry for each word, and one more for the end of the text.
    """

    def __init__(self, document: Document, spell: Callable[[str], Sequence[int]], tags: tuple[str, ...] = ()) -> None:
        """Split the document into words.

        `spell` gives the aligner's ids for the letters of a written word. `tags` stay in the text, but are no words.
        """
        self._text, self._tags, self._turns = document.text, tags, document.turns
        starts, spellings = _words(document, cache(spell), tags)
        # The index in the text of each word's first character, and then the text's length.
        self._starts = np.array([*starts, len(document.text)])
        self.letters = np.fromiter((id_ for spelling in spellings for id_ in spelling), np.int32)
        # The index in `letters` at which each word begins, and then their end.
        self.offsets = np.cumsum([0, *map(len, spellings)])
        self._index_spans(document)
        self._turn_words = self._words_at(turn.start for turn in self._turns)
        self._mark_openings(document)
        hashes = _hashes(self.letters)
        self._order = np.argsort(hashes, kind="stable").astype(np.int32)
        self._sorted_hashes = hashes[self._order]

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def written(self, words: range, said: Collection[int] = ()) -> str:
        """Return the words as written, with punctuation and tags.

        Of asides that may be unspoken, only the `said` stay.
        """
        if not words:
            return ""
        start, end = self._first_character(words.start), self._first_character(words.stop)
        characters = list(self._text[start:end])
        for span in self._spans_between(start, end):
            first, last = max(self._extents[span][0], start) - start, min(self._extents[span][1], end) - start
            if span not in said:
                characters[first:last] = _GAP * (last - first)
        text = _STRANDED.sub("", re.sub(f"{_GAP}+", _GAP, "".join(characters)))
        # A full stop keeps a spoken heading apart from the sentence after it.
        parts = pattern_of(self._tags).split(_HEADING_END.sub(".", text))
        # The brackets around spoken words are markup.
        parts[::2] = [re.sub(rf"[\[\]{{}}{_GAP}]", "", part) for part in parts[::2]]
        return " ".join("".join(parts).split())

    def spoken(self, words: range, said: Collection[int] = ()) -> str:
        """Return the words with their punctuation and the `said` asides, but without tags such as [laugh]."""
        return without(self.written(words, said), self._tags)

    def optional_spans(self, words: range) -> dict[int, range]:
        """Return, for each aside that may be unspoken, such as a bracketed note, its words, if any is among these."""
        spans = self._spans_between(int(self._starts[words.start]), int(self._starts[words.stop]))
        found = {span: self._span_words[span] for span in spans}
        return {span: held for span, held in found.items() if max(held.start, words.start) < min(held.stop, words.stop)}

    def hyphenated(self, words: range) -> dict[int, tuple[str, str]]:
        """Return the two halves around each hyphen among the words that ended a line."""
        halves = {}
        for span in self._spans_between(int(self._starts[words.start]), int(self._starts[words.stop])):
            if (index := self._extents[span][0]) in self._hyphens:
                before, after = self._text[max(0, index - 40) : index], self._text[index + 1 : index + 41]
                halves[span] = re.split(r"\W", before)[-1], re.split(r"\W", after)[0]
        return halves

    def turn_at(self, word: int, is_said: Mapping[int, bool]) -> Turn | None:
        """Return the transcript's last mark of a speaker up to the word. `is_said` tells which labels were read aloud.

        A label that was spoken is no such mark. One that is not decided may be ordinary words, so it gives no name.
        """
        for number in reversed(range(bisect_right(self._turn_words, word))):
            turn = self._turns[number]
            if turn.label_end is None:
                return turn
            if (label := self._span_at.get((turn.start, turn.label_end), -1)) not in is_said:
                return turn._replace(name="")
            if not is_said[label]:
                return turn
        return None

    def has_turn(self, after: int, word: int) -> bool:
        """Return True if a mark of a speaker stands between two words, so that neither is part of its label."""
        numbers = range(bisect_right(self._turn_words, after), bisect_right(self._turn_words, word))
        label_ends = (self._turns[number].label_end for number in numbers)
        return any(end is None or end <= self._starts[word] for end in label_ends)

    def word_at(self, letters: NDArray[np.integer]) -> NDArray[np.intp]:
        """Return the word that holds each of these indexes of `letters`."""
        return np.searchsorted(self.offsets, letters, side="right") - 1

    def likely_starts(self, heard: NDArray[np.int32]) -> NDArray[np.intp]:
        """Return where in the transcript's letters the heard ones may begin: a guess for each rare shared n-gram."""
        hashes = _hashes(heard)
        firsts, lasts = (np.searchsorted(self._sorted_hashes, hashes, side) for side in ("left", "right"))
        found: list[NDArray[np.integer]] = [np.zeros(0, np.intp)]
        for index, (first, last) in enumerate(zip(firsts, lasts, strict=True)):
            if last - first <= _MOST_OCCURRENCES:
                found.append(self._order[first:last] - index)
        return np.concatenate(found, dtype=np.intp)

    def _words_at(self, indexes: Iterable[int]) -> list[int]:
        """Return the first word that begins at or after each index of the text."""
        return list(np.searchsorted(self._starts, list(indexes)).tolist())

    def _index_spans(self, document: Document) -> None:
        """Number the text's asides that may be unspoken and its hyphens at line ends, and find the words of each."""
        self._hyphens = set(document.hyphens)
        extents = {*document.optional, *((index, index + 1) for index in document.hyphens)}
        self._extents: list[tuple[int, int]] = []
        self._span_words: list[range] = []
        self._span_at: dict[tuple[int, int], int] = {}
        # For each word, the first word of the longest span that ends before it, and the end of the longest that begins
        # with it. Both are the word itself where there is none.
        self.skip_back, self.skip_ahead = np.arange(len(self) + 1), np.arange(len(self) + 1)
        span_with: dict[range, int] = {}
        for start, end in sorted(extents, key=lambda extent: (extent[0], -extent[1])):
            words = range(0) if start in self._hyphens else self._words_within(start, end)
            if words and words in span_with:
                # Two spans of the same words, such as [12] and its number, are one choice.
                span = span_with[words]
                self._extents[span] = (self._extents[span][0], max(self._extents[span][1], end))
            else:
                span = span_with[words] = len(self._extents)
                self._extents.append((start, end))
                self._span_words.append(words)
                self.skip_back[words.stop] = min(self.skip_back[words.stop], words.start)
                self.skip_ahead[words.start] = max(self.skip_ahead[words.start], words.stop)
            self._span_at[start, end] = span
        self._span_starts = [start for start, _ in self._extents]
        self._furthest_ends = np.maximum.accumulate([0, *(end for _, end in self._extents)])[1:]

    def _words_within(self, start: int, end: int) -> range:
        """Return the words whose letters lie in a range of the text.

        The first may begin before it, with a quotation mark.
        """
        first, stop = np.searchsorted(self._starts, [start, end]).tolist()
        has_letters = any(map(str.isalnum, self._text[start:end]))
        if first and has_letters and not any(map(str.isalnum, self._text[self._starts[first - 1] : start])):
            first -= 1
        return range(first, stop)

    def _spans_between(self, start: int, end: int) -> Iterator[int]:
        """Yield the possibly unspoken asides and line-end hyphens that overlap these characters of the text."""
        for span in range(
            int(np.searchsorted(self._furthest_ends, start, "right")), bisect_left(self._span_starts, end)
        ):
            if self._extents[span][1] > start:
                yield span

    def _mark_openings(self, document: Document) -> None:
        """Set the flags that say where a clip may begin or end."""
        tag_starts = [tag.start() for tag in pattern_of(self._tags).finditer(self._text)]
        # A tag's sound may be on either side of a pause, so no clip should end at a word that follows one.
        self.follows_tag = self._flags(tag_starts)
        for word in np.flatnonzero(self.follows_tag):
            self.follows_tag[self.skip_back[word] : self.skip_ahead[word] + 1] = True
        # Marks count with and without the optional spans, since "cold.[1] We" and "(Cold.) We" both end a sentence.
        texts = [_blanked(text, self._tags) for text in {self._text, document.without_asides()}]
        ends = [end for text in texts for end in sentence_ends(text)]
        self.opens_sentence = self._flags([*ends, *_likely_changes(self._turns)]) & ~self.follows_tag
        self.opens_sentence[[0, -1]] = True
        ends = [end.end() for text in texts for end in CLAUSE_END.finditer(text)]
        self.opens_clause = self.opens_sentence | (self._flags(ends) & ~self.follows_tag)
        self._starts[0] = min([self._starts[0], *tag_starts[:1]])

    def _flags(self, indexes: list[int]) -> NDArray[np.bool_]:
        flags = np.zeros(len(self._starts), bool)
        flags[self._words_at(indexes)] = True
        return flags

    def _first_character(self, word: int) -> int:
        """Return where the word's text begins. A lone mark goes with the word before, unless it opens a sentence."""
        start = int(self._starts[word])
        opening = _OPENING_MARK.search(self._text[max(0, start - 6) : start])
        if opening and word < len(self) and self.opens_sentence[word]:
            return start - len(opening[0])
        return start


def _blanked(text: str, tags: tuple[str, ...]) -> str:
    return pattern_of(tags).sub(lambda tag: " " * len(tag[0]), text)


def _words(
    document: Document, spell: Callable[[str], Sequence[int]], tags: tuple[str, ...]
) -> tuple[list[int], list[Sequence[int]]]:
    """Return the start and the letters of each word. The edge of a bracketed aside parts words, as in "letter[1]"."""
    text = _blanked(document.text, tags)
    edges = sorted({edge for extent in document.optional for edge in extent})
    starts, spellings = [], []
    for word in _WORD.finditer(text):
        inner = edges[bisect_right(edges, word.start()) : bisect_left(edges, word.end())]
        is_first = True
        for start, end in pairwise([word.start(), *inner, word.end()]):
            if spelling := spell(roman.with_digits(text[start:end])):
                starts.append(word.start() if is_first else start)
                spellings.append(spelling)
                is_first = False
    return starts, spellings


def _likely_changes(turns: Sequence[Turn]) -> Iterator[int]:
    """Yield the index in the text of each likely change of speaker. A name that is given again is no change."""
    name = ""
    for turn in turns:
        if turn.is_likely and (not turn.name or turn.name.casefold() != name):
            yield turn.start
        name = turn.name.casefold()


def _hashes(letters: NDArray[np.int32]) -> NDArray[np.uint32]:
    """Return a hash of each run of `_GRAM` letters."""
    if len(letters) < _GRAM:
        return np.zeros(0, np.uint32)
    powers = np.uint32(16_777_619) ** np.arange(_GRAM, dtype=np.uint32)
    return sliding_window_view(letters.view(np.uint32), _GRAM) @ powers
