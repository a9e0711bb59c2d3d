"""Following a recording through its transcript: each spoken phrase gets its words, and a CTC aligner confirms them."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from tts_ds.segment.pauses import RATE, Window
from tts_ds.segment.phrases import Phrase
from tts_ds.segment.texts.aligner import CtcAligner
from tts_ds.segment.texts.document import Turn
from tts_ds.segment.texts.fitting import Fitter
from tts_ds.segment.texts.matching import match
from tts_ds.segment.texts.transcript import Transcript
from tts_ds.segment.turns import divided
from tts_ds.segment.voices import MIXED
from tts_ds.text.comparison.words import plain

# This many letters at a sentence's edge may have gone unheard. The aligner then decides.
_UNHEARD_LETTERS = 6
# A shorter sound without letters counts as a pause.
_BREATH_SECONDS = 0.7
# Loudness is averaged over this many samples to find the quietest moment between two words.
_QUIET_SAMPLES = RATE // 50


@dataclass(frozen=True)
class _Letters:
    """The letters that a CTC model heard, with each one's time and its word in the transcript."""

    # Seconds in the recording.
    times: NDArray[np.float64]
    # The word of the transcript, or -1 if it lacks the letter.
    words: NDArray[np.intp]
    # A number that is equal for letters that were read in one go.
    passes: NDArray[np.intp]

    def where(self, mask: NDArray[np.bool_]) -> "_Letters":
        """Return the letters for which the mask is true."""
        return _Letters(self.times[mask], self.words[mask], self.passes[mask])

    def word_spans(self) -> list[tuple[float, float]]:
        """Return the times of the first and last letter of each word that the transcript has."""
        runs = np.split(np.arange(len(self.words)), np.flatnonzero(np.diff(self.words)) + 1)
        return [(self.times[run[0]], self.times[run[-1]]) for run in runs if len(run) and self.words[run[0]] >= 0]


class Follower:
    """Follows the speech of one recording through its transcript."""

    def __init__(self, transcript: Transcript, aligner: CtcAligner, language: str) -> None:
        self._transcript, self._aligner, self._language = transcript, aligner, language
        # The word at which the reader is expected to go on.
        self.next_word = 0
        # Whether each optional span so far was spoken. A spoken label is no speaker's name.
        self._is_said: dict[int, bool] = {}
        self._turn: Turn | None = None

    def phrases(self, windows: Iterable[Window]) -> Iterator[Phrase]:
        """Yield a recording's phrases in order, each with its words from the transcript or with a reason to drop it."""
        for window in windows:
            yield from self._phrases_in(window)

    def _phrases_in(self, window: Window) -> Iterator[Phrase]:
        emissions = self._aligner.emissions(window.samples)
        frame_times = window.start + (np.arange(len(emissions)) + 0.5) * (window.end - window.start) / len(emissions)
        ids, frames = (np.array(values, np.int32) for values in self._aligner.heard(emissions))
        is_letter = ids != self._aligner.space
        letters = self._found(ids[is_letter], frame_times[frames[is_letter]], window)
        window = self._divided_at_turns(divided(window, letters.word_spans()), letters)

        stretch_of_letter = np.searchsorted(_middles(window), letters.times)
        stretch_of_frame = np.searchsorted(_middles(window), frame_times)
        for first, last in _joined(stretch_of_letter, letters, len(window.speech)):
            heard = letters.where((stretch_of_letter >= first) & (stretch_of_letter <= last))
            # Soft speech that only the aligner heard must lie within the clip too.
            start = min([window.speech[first][0], *heard.times[:1]])
            end = max([window.speech[last][1], *heard.times[-1:]])
            phrase = Phrase.within(window, float(start), float(end))
            if not len(heard.times) and end - start < _BREATH_SECONDS and phrase.turn != MIXED:
                continue
            its_emissions = emissions[slice(*np.searchsorted(stretch_of_frame, [first, last + 1]))]
            phrase.heard = self._aligner.heard_text(its_emissions)
            if len(heard.times):
                self._give_words(phrase, heard, its_emissions, letters.words[stretch_of_letter > last][:1])
            elif self._transcript.follows_tag[self.next_word]:
                # This is the tag's sound, which stays in the clip.
                phrase.words = range(self.next_word, self.next_word)
                phrase.speaker = self._turn.name if self._turn else ""
            else:
                phrase.fault = "no_words"
            yield phrase

    def _found(self, ids: NDArray[np.int32], times: NDArray[np.float64], window: Window) -> _Letters:
        """Find where in the transcript the letters that the CTC model heard are."""
        after_pause = np.diff(np.searchsorted(_middles(window), times), prepend=-1) != 0
        indexes, passes = match(self._transcript, ids, after_pause, self.next_word)
        words = self._transcript.word_at(indexes).clip(max=len(self._transcript) - 1)
        return _Letters(times, np.where(indexes < 0, -1, words), passes)

    def _divided_at_turns(self, window: Window, letters: _Letters) -> Window:
        """Return a piece of a recording with its speech divided wherever the transcript marks a new speaker."""
        cuts = []
        for index in np.flatnonzero((np.diff(letters.words) > 0) & (letters.words[:-1] >= 0)):
            if self._transcript.has_turn(*letters.words[index : index + 2].tolist()):
                cuts.append(letters.times[index : index + 2].tolist())
        speech: list[tuple[float, float]] = []
        for start, end in window.speech:
            inner = [_quietest(window, before, after) for before, after in cuts if start < before and after < end]
            speech += pairwise([start, *inner, end])
        return replace(window, speech=speech)

    def _give_words(self, phrase: Phrase, heard: _Letters, emissions: Tensor, following: NDArray[np.intp]) -> None:
        """Set a spoken phrase's words from the transcript, and their fit.

        `following` holds the next heard word, if any.
        """
        found = heard.words[heard.words >= 0]
        if len(found) < len(heard.words) / 2:
            phrase.fault = "not_in_text"
            return
        first, last = int(found[0]), int(max(found[0], found[-1]))
        phrase.words = range(self._start_from(first), self._stop_from(last + 1, following))
        self.next_word = phrase.words.stop
        self._fit(phrase, set(found.tolist()), emissions)
        if phrase.fit <= 0 or len(found) < len(heard.words) or len(set(heard.passes)) > 1:
            phrase.fault, phrase.fit = "words_differ", 0.0
        else:
            phrase.word_times = _word_times(phrase, heard)
        self._name_speaker(phrase, last if not phrase.fault else first)

    def _fit(self, phrase: Phrase, found: set[int], emissions: Tensor) -> None:
        """Decide from the speech which asides, labels and hyphens a phrase keeps, and how well its words fit."""
        transcript, words = self._transcript, phrase.words
        spans = transcript.optional_spans(words)
        # A span that reaches beyond the phrase is being read aloud.
        choices = [span for span, held in spans.items() if words.start <= held.start and held.stop <= words.stop]
        guess = frozenset(span for span, held in spans.items() if span not in choices or not found.isdisjoint(held))
        fitter = Fitter(self._aligner, emissions, self._language)
        phrase.fit, said = fitter.fit(lambda said: transcript.spoken(words, said), choices, guess)
        # The aligner writes "well known" as two words, and "absurdity" as one.
        hyphens = transcript.hyphenated(words)
        phrase.said = said | {span for span, halves in hyphens.items() if plain(" ".join(halves)) in phrase.heard}
        self._is_said |= {span: span in said for span in spans}

    def _name_speaker(self, phrase: Phrase, word: int) -> None:
        """Set a phrase's speaker from the transcript's last mark of a speaker, such as `Anna:`, up to this word."""
        before, turn = self._turn, self._transcript.turn_at(word, self._is_said)
        self._turn = turn
        if turn:
            is_named_again = before is not None and turn.name != "" and turn.name.casefold() == before.name.casefold()
            phrase.speaker, phrase.opens_turn = turn.name, turn != before and not is_named_again

    def _start_from(self, word: int) -> int:
        """Return the first word of a phrase that is heard from `word` on.

        Short unheard words are taken in, back to the start of the sentence or the phrase before, and so are the words
        that may be unspoken, such as bracketed notes, between the two phrases.
        """
        for start, _ in self._neighbours(word, -1):
            if self._transcript.opens_sentence[start] or start == self.next_word:
                word = start
                break
        return self.next_word if (self.next_word, 0) in self._neighbours(word, -1) else word

    def _stop_from(self, word: int, following: NDArray[np.intp]) -> int:
        """Return the end of a phrase that is heard up to `word`.

        Short unheard words are taken in up to the end of the sentence, or else words that may be unspoken, such as
        bracketed notes, up to a comma.
        """
        stops = list(self._neighbours(word, 1))
        if len(following) and following[0] >= word:
            stops = [(stop, letters) for stop, letters in stops if stop <= following[0]]
        ends = [stop for stop, _ in stops if self._transcript.opens_sentence[stop]]
        ends += [stop for stop, letters in stops if self._transcript.opens_clause[stop] and not letters]
        return ends[0] if ends else word

    def _neighbours(self, word: int, step: int) -> Iterator[tuple[int, int]]:
        """Yield a word of the transcript and those near enough to have gone unheard, each with its distance in letters.

        A stretch that may be unspoken, such as a bracketed note, is stepped over whole, and its letters do not count.
        """
        transcript, letters = self._transcript, 0
        skips = transcript.skip_ahead if step > 0 else transcript.skip_back
        while letters <= _UNHEARD_LETTERS:
            yield word, letters
            if skips[word] != word:
                word = int(skips[word])
            elif 0 <= word + step <= len(transcript):
                letters += abs(int(transcript.offsets[word + step] - transcript.offsets[word]))
                word += step
            else:
                return


def _middles(window: Window) -> list[float]:
    """Return the middle of each pause between the window's stretches of speech."""
    return [(end + start) / 2 for (_, end), (start, _) in pairwise(window.speech)]


def _quietest(window: Window, start: float, end: float) -> float:
    """Return the quietest moment between two times."""
    samples = window.cut(start, end).samples
    if len(samples) <= _QUIET_SAMPLES:
        return (start + end) / 2
    loudness = np.convolve(samples**2, np.ones(_QUIET_SAMPLES), "valid")
    return start + (int(loudness.argmin()) + _QUIET_SAMPLES / 2) / RATE


def _joined(stretch_of_letter: NDArray[np.intp], letters: _Letters, count: int) -> Iterator[tuple[int, int]]:
    """Return the first and last of the `count` stretches of speech in each phrase. A silence in a word is no pause."""
    is_one_word = (np.diff(letters.words) == 0) & (np.diff(letters.passes) == 0) & (letters.words[1:] >= 0)
    inside: set[int] = set()
    for index in np.flatnonzero(is_one_word):
        inside.update(range(stretch_of_letter[index], stretch_of_letter[index + 1]))
    lasts = [stretch for stretch in range(count) if stretch not in inside]
    return zip([0, *(last + 1 for last in lasts)], lasts, strict=False)


def _word_times(phrase: Phrase, heard: _Letters) -> list[tuple[float, float]]:
    """Return the times of the first and last letter of each of the phrase's words."""
    found, end = [], phrase.start
    for word in phrase.words:
        times = heard.times[heard.words == word].tolist() or [end]
        end = times[-1]
        found.append((times[0], end))
    return found
