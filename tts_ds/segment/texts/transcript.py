"""A text as its words: how they are written, and how an aligner would spell them."""

import re
from collections.abc import Callable, Sequence
from functools import cache
from pathlib import Path

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from tts_ds.data.corpus.parsing.lines import read_lines
from tts_ds.errors import UserError
from tts_ds.segment.inputs import RecordingError
from tts_ds.segment.texts.subtitles import spoken_cues
from tts_ds.text.comparison.words import UNSPACED
from tts_ds.text.normalize import normalize
from tts_ds.text.sentences import CLAUSE_END, sentence_ends
from tts_ds.text.tags import pattern_of, without

LARGEST_BYTES = 20_000_000
# A word takes the marks around it. Where a script has no spaces, each character is one.
_WORD = re.compile(
    rf"[^\w\s]*[{UNSPACED}][^\w\s“‘「『（《]*|[^\s{UNSPACED}]+?(?:(?:--+|[—–]+)(?=\w)|(?=\s|$|[{UNSPACED}]))"
)
_ENDS_IN_A_MARK = re.compile(r"[.!?…。！？]\W*$")
# A time, a speaker's name, or both, at the start of a line.
_TIME, _NAME = (
    r"[\[(]?\d{1,2}(?::\d\d){1,2}(?:[.,]\d+)?[\])]?",
    r"(?:[QA]\.|[A-ZÀ-ÞА-Я][\w.'-]{0,20}(?: [A-ZÀ-ÞА-Я\d][\w.'-]{0,20}){0,2}:)",
)
_LABEL = re.compile(rf"^(?:{_TIME}(?:\s+{_NAME})?|{_NAME}(?:\s+{_TIME})?)(?:\s+|$)")
_LEAST_LABELLED = 0.05
# In letters. A stretch this long is rare enough to look a place up by.
_GRAM = 9


def read_text(path: Path, encoding: str | None, tags: tuple[str, ...] = ()) -> str:
    """With a line break wherever its layout ends a sentence, and no other."""
    try:
        if path.stat().st_size > LARGEST_BYTES:
            raise UserError(f"{path} is over {LARGEST_BYTES // 10**6} MB. Give each recording its own text.")
        lines = [line for _, line in read_lines(path, encoding)]
    except (UserError, OSError) as error:
        raise RecordingError("unreadable_text", str(error).rstrip(".")) from error
    is_subtitles = path.suffix.lower() != ".txt" or any("-->" in line for line in lines[:6])
    cues = list(spoken_cues(lines, tags)) if is_subtitles else [[line.strip()] for line in lines]
    # In an interview they are common. In a book, what looks like one is likely read aloud.
    labelled = sum(bool(_LABEL.match(line)) for cue in cues for line in cue)
    has_labels = labelled >= max(2, _LEAST_LABELLED * sum(map(any, cues)))
    lines = [normalize(" ".join(_LABEL.sub("", line) if has_labels else line for line in cue)) for cue in cues]
    if not (filled := list(filter(None, lines))):
        raise RecordingError("unreadable_text", f"{path.name} holds no words. Delete it to have them transcribed")
    marked = sum(bool(_ENDS_IN_A_MARK.search(line)) for line in filled)
    has_no_marks = sum(len(sentence_ends(line)) for line in (f"{each} " for each in filled)) < len(filled) / 20
    if has_no_marks or (marked > 0.8 * len(filled) and not is_subtitles):
        return "\n".join(filled)
    joined = " ".join(line or "\n" for line in lines)
    return re.sub(rf"(?<=[{UNSPACED}，。、！？]) (?=[{UNSPACED}])", "", joined)


class Transcript:
    def __init__(self, text: str, spell: Callable[[str], Sequence[int]], tags: tuple[str, ...] = ()) -> None:
        """`spell` gives the aligner's ids for the letters of a written word. `tags` stay in the text, as no words."""
        self._text, self._tags, spell = text, tags, cache(spell)
        tag_starts = [tag.start() for tag in pattern_of(tags).finditer(text)]
        text = pattern_of(tags).sub(lambda tag: " " * len(tag[0]), text)
        starts, letters, sizes = [], bytearray(), []
        for word in _WORD.finditer(text):
            if own := spell(word[0]):
                starts.append(word.start())
                sizes.append(len(own))
                letters += np.array(own, np.int32).tobytes()
        self._starts = np.array([*starts, len(text)])
        self.letters = np.frombuffer(letters, np.int32)
        # Where each word begins in `letters`, and then their end.
        self.offsets = np.cumsum([0, *sizes])
        # Whether a sentence begins at each of those.
        self.opens_sentence = np.zeros(len(self._starts), bool)
        self.opens_sentence[np.searchsorted(self._starts, sentence_ends(text))] = True
        # Whether a tag stands before each. Its sound may be on either side of a pause, so no clip should end there.
        self.follows_tag = np.zeros(len(self._starts), bool)
        self.follows_tag[np.searchsorted(self._starts, tag_starts)] = True
        self.opens_sentence &= ~self.follows_tag
        self.opens_sentence[[0, -1]] = True
        self.opens_clause = self.opens_sentence.copy()
        self.opens_clause[np.searchsorted(self._starts, [end.end() for end in CLAUSE_END.finditer(text)])] = True
        self._starts[0] = min([self._starts[0], *tag_starts[:1]])
        hashes = _hashes(self.letters)
        self._order = np.argsort(hashes, kind="stable").astype(np.int32)
        self._sorted_hashes = hashes[self._order]

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def written(self, words: range) -> str:
        """A mark that stands by itself goes with the word before, unless it opens a quotation."""
        text = self._text[self._reach(words.start) : self._reach(words.stop)]
        return " ".join(text.split())

    def spoken(self, words: range) -> str:
        """Return the words as they are written, without any tags."""
        return without(self.written(words), self._tags)

    def word_at(self, letters: NDArray[np.integer]) -> NDArray[np.intp]:
        return np.searchsorted(self.offsets, letters, side="right") - 1

    def places_of(self, heard: NDArray[np.int32], most: int = 20) -> NDArray[np.intp]:
        """Where in `letters` the heard ones would begin, by each stretch of them that is found at most so often."""
        hashes = _hashes(heard)
        firsts, lasts = (np.searchsorted(self._sorted_hashes, hashes, side) for side in ("left", "right"))
        found = [self._order[first:last] - at for at, (first, last) in enumerate(zip(firsts, lasts, strict=True))]
        return np.concatenate([np.zeros(0, np.intp), *(each for each in found if len(each) <= most)])

    def _reach(self, word: int) -> int:
        start = int(self._starts[word])
        opening = re.search(r"(?:(?<=\s)|^)[«“‘„(\[—–¿¡]+\s+$", self._text[max(0, start - 6) : start])
        return start - (len(opening[0]) if opening and word < len(self) and self.opens_sentence[word] else 0)


def _hashes(letters: NDArray[np.int32]) -> NDArray[np.uint32]:
    if len(letters) < _GRAM:
        return np.zeros(0, np.uint32)
    return sliding_window_view(letters.view(np.uint32), _GRAM) @ np.uint32(16_777_619) ** np.arange(
        _GRAM, dtype=np.uint32
    )
