"""Following a reader through a transcript: each phrase gets its words, and the aligner confirms them."""

from collections.abc import Iterable, Iterator
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from tts_ds.segment.pauses import Window
from tts_ds.segment.phrases import Phrase
from tts_ds.segment.texts.aligner import CtcAligner
from tts_ds.segment.texts.matching import match
from tts_ds.segment.texts.transcript import Transcript

# In nats. docs/reference/raw-recordings.md says what it keeps and catches.
MOST_MISFIT = 35.0
# So many letters at a sentence's edge may have gone unheard. The aligner then decides.
_UNHEARD_LETTERS = 6
# A shorter sound without letters counts as a pause.
_BREATH_SECONDS = 0.7


class Follower:
    def __init__(self, transcript: Transcript, aligner: CtcAligner, language: str) -> None:
        self._transcript, self._aligner, self._language = transcript, aligner, language
        self.next_word = 0

    def phrases(self, windows: Iterable[Window]) -> Iterator[Phrase]:
        for window in windows:
            yield from self._phrases_in(window)

    def _phrases_in(self, window: Window) -> Iterator[Phrase]:
        aligner, transcript = self._aligner, self._transcript
        emissions = aligner.emissions(window.samples)
        frame_seconds = (window.end - window.start) / len(emissions)
        ids, frames = (np.array(each, np.int32) for each in aligner.heard(emissions))
        times = window.start + (frames + 0.5) * frame_seconds
        middles = [(end + start) / 2 for (_, end), (start, _) in pairwise(window.speech)]
        stretch_of_all = np.searchsorted(middles, times)
        is_letter = ids != aligner.space
        stretch = stretch_of_all[is_letter]
        places, passes = match(transcript, ids[is_letter], np.diff(stretch, prepend=-1) != 0, self.next_word)
        words = np.where(places < 0, -1, transcript.word_at(places).clip(max=len(transcript) - 1))

        edges = [window.start, *middles, window.end]
        for first, last in _joined(stretch, words, passes, len(window.speech)):
            own = (stretch >= first) & (stretch <= last)
            start, end = window.speech[first][0], window.speech[last][1]
            # Soft speech that only the aligner heard must lie within the clip too.
            heard_at = times[is_letter][own]
            start, end = min([start, *heard_at[:1]]), max([end, *heard_at[-1:]])
            phrase = Phrase.within(window, float(start), float(end))
            spoken = ids[(stretch_of_all >= first) & (stretch_of_all <= last)].tolist()
            phrase.heard = "".join(aligner.letters.get(id_, " ") for id_ in spoken).strip()
            if not own.any() and end - start < _BREATH_SECONDS:
                continue
            if not own.any() and transcript.follows_tag[self.next_word]:
                # This is the tag's sound, which stays in the clip.
                phrase.words = range(self.next_word, self.next_word)
            elif not own.any():
                phrase.fault = "no_words"
            elif (words[own] < 0).mean() > 0.5:
                phrase.fault = "not_in_text"
            else:
                following = words[stretch > last][:1]
                found = words[own][words[own] >= 0]
                phrase.words = self._whole(range(found[0], max(found[0], found[-1]) + 1), following)
                self.next_word = phrase.words.stop
                span = slice(*(round((edges[edge] - window.start) / frame_seconds) for edge in (first, last + 1)))
                is_one_pass = len(found) == own.sum() and len(set(passes[own])) == 1
                if not is_one_pass or not self._fits(emissions[span], phrase.words):
                    phrase.fault = "words_differ"
            yield phrase

    def _fits(self, emissions: Tensor, words: range) -> bool:
        """A reader may say "that is" for "i.e.", or the letters."""
        text = self._transcript.spoken(words)
        spellings = (self._aligner.spell(text, language) for language in (self._language, None))
        return any(self._aligner.misfit(emissions, ids) <= MOST_MISFIT for ids in spellings)

    def _whole(self, words: range, following: NDArray[np.intp]) -> range:
        """With the short words that were not heard between it and its neighbours in the sentence."""
        offsets, opens = self._transcript.offsets, self._transcript.opens_sentence
        start, stop = words.start, words.stop
        while (
            not opens[start] and start != self.next_word and offsets[words.start] - offsets[start] <= _UNHEARD_LETTERS
        ):
            start -= 1
        while not opens[stop] and stop not in following and offsets[stop] - offsets[words.stop] <= _UNHEARD_LETTERS:
            stop += 1
        start = start if offsets[words.start] - offsets[start] <= _UNHEARD_LETTERS else words.start
        return range(
            start, stop if opens[stop] and offsets[stop] - offsets[words.stop] <= _UNHEARD_LETTERS else words.stop
        )


def _joined(
    stretch: NDArray[np.intp], words: NDArray[np.intp], passes: NDArray[np.intp], count: int
) -> Iterator[tuple[int, int]]:
    """The first and last stretch of speech in each phrase. A silence inside a word is no pause."""
    is_one_word = (np.diff(words) == 0) & (np.diff(passes) == 0) & (words[1:] >= 0)
    inside = {each for at in np.flatnonzero(is_one_word) for each in range(stretch[at], stretch[at + 1])}
    lasts = [each for each in range(count) if each not in inside]
    return zip([0, *(last + 1 for last in lasts)], lasts, strict=False)
