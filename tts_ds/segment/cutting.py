"""Joining phrases into clips: sentences where there is a text, and otherwise the speech between the longest pauses.

No clip reaches across a change of speaker.
"""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np

from tts_ds.segment.pauses import RATE, Samples
from tts_ds.segment.phrases import Phrase
from tts_ds.segment.texts.transcript import Transcript
from tts_ds.segment.voices import MIXED

SHORTEST_SECONDS, LONGEST_SECONDS = 2.0, 30.0
# A clip takes this much of the pause on each side. One that would be too short takes up to the second length.
_PADDING, _MOST_PADDING = 0.3, 0.5
# The shortest pause to cut in, the shortest that may end a sentence without a text, and the longest inside a clip.
_CUT_SECONDS, _SENTENCE_PAUSE, _LONGEST_PAUSE = 0.09, 0.2, 1.5
# Clips are joined up to this length if they are for Whisper, which takes as long over a short clip as over a long one.
_JOINED_SECONDS = 15.0
# So are sentences whose pause is shorter than this.
_RUNNING_ON_SECONDS = 0.3
# Without a text, a pause under the first length is likely inside a sentence, and is bridged up to the second.
_COMMA_SECONDS, _JOINED_OVER_A_COMMA = 0.5, 26.0
# What is left of a partly dropped sentence is kept from this length on, if it is made of whole clauses.
_FRAGMENT_SECONDS = 8.0
# This much speech is held back, and cut at one time.
_HELD_SECONDS = 120.0
# An overlap hides up to this many words, at a change of speaker whose pause is shorter than this many seconds.
_DROWNED_WORDS, _QUICK_CHANGE = 5, 0.6
# A name belongs to the voice of the first phrase after it that is this long.
_NAMED_SECONDS = 0.5


@dataclass(frozen=True)
class Cut:
    """Consecutive phrases of a recording that become one clip, or one stretch in the list of what was dropped."""

    phrases: list[Phrase]
    # The middles of the pauses around it.
    earliest: float
    latest: float
    # True where the speaker changes at that edge. Such an edge needs no pause, and may lie inside a sentence.
    opens_turn: bool = False
    closes_turn: bool = False
    # Why it is dropped, if it is.
    fault: str = ""

    @property
    def words(self) -> range:
        return range(self.phrases[0].words.start, self.phrases[-1].words.stop)

    @property
    def times(self) -> tuple[float, float]:
        """The clip's start and end, with its padding, in whole milliseconds."""
        first, last = self.phrases[0], self.phrases[-1]
        padding = min(_MOST_PADDING, max(_PADDING, (SHORTEST_SECONDS + 0.01 - (last.end - first.start)) / 2))
        start = max(first.start - padding, self.earliest, first.sound.start)
        end = min(last.end + padding, self.latest, last.sound.end)
        return math.ceil(start * 1000) / 1000, math.floor(end * 1000) / 1000

    @property
    def seconds(self) -> float:
        return self.times[1] - self.times[0]

    def samples(self) -> Samples:
        """Return the clip's audio. The middle of a long pause, which no phrase holds, is silence."""
        start, end = self.times
        whole = np.zeros(round((end - start) * RATE), np.float32)
        for sound in (phrase.sound.cut(start, end) for phrase in self.phrases):
            room = whole[max(0, round((sound.start - start) * RATE)) :][: len(sound.samples)]
            room[:] = sound.samples[: len(room)]
        return whole

    def pause_before(self, index: int) -> float:
        """Return the seconds between the phrase at this index and the one before it."""
        return self.phrases[index].start - self.phrases[index - 1].end

    def joined(self, following: "Cut") -> "Cut":
        phrases = self.phrases + following.phrases
        return Cut(phrases, self.earliest, following.latest, self.opens_turn, following.closes_turn)

    def split(self, index: int) -> tuple["Cut", "Cut"]:
        """Return the phrases before this index, and the rest."""
        middle = (self.phrases[index - 1].end + self.phrases[index].start) / 2
        return (
            Cut(self.phrases[:index], self.earliest, middle, opens_turn=self.opens_turn),
            Cut(self.phrases[index:], middle, self.latest, closes_turn=self.closes_turn),
        )


class Cutter:
    """Cuts one recording's phrases into clips. Without a transcript, none is joined beyond `most_joined` seconds."""

    def __init__(self, transcript: Transcript | None, most_joined: float = math.inf) -> None:
        self._transcript, self._most_joined = transcript, most_joined

    def cuts(self, phrases: Iterable[Phrase]) -> Iterator[Cut]:
        """Yield the clips in order, together with the stretches to drop, whose `fault` gives the reason."""
        held, is_continued = Cut([], 0.0, math.inf), False
        for phrase in _without_stale_names(_with_overlaps_marked(phrases)):
            if held.phrases:
                last = held.phrases[-1]
                is_new_turn = self._is_new_turn(held.phrases, phrase)
                goes_on = not is_new_turn and self._follows(last, phrase)
                if not goes_on or last.end - held.phrases[0].start > _HELD_SECONDS:
                    middle = (last.end + phrase.start) / 2
                    done = self._cut_run(replace(held, latest=middle, closes_turn=is_new_turn), is_continued, goes_on)
                    # The last clip of a run that goes on may yet grow.
                    held = done.pop() if goes_on and len(done) > 1 else Cut([], middle, math.inf, is_new_turn)
                    is_continued = goes_on
                    yield from done
            held = Cut([*held.phrases, phrase], held.earliest, math.inf, held.opens_turn)
        if held.phrases:
            yield from self._cut_run(held, is_continued, goes_on=False)

    def _is_new_turn(self, before: list[Phrase], phrase: Phrase) -> bool:
        """Return True if the speaker changes before a phrase. The sound of a tag, such as a laugh, has no voice."""
        if phrase.opens_turn:
            return True
        if self._is_tag(phrase):
            return False
        if self._is_tag(before[-1]):
            voices = [earlier.voice_number for earlier in before if earlier.words]
            return bool(voices) and voices[-1] != phrase.voice_number
        return phrase.turn != before[-1].turn

    def _is_tag(self, phrase: Phrase) -> bool:
        return self._transcript is not None and not phrase.words and not phrase.fault

    def _follows(self, before: Phrase, phrase: Phrase) -> bool:
        """Return True if a phrase can join the one before: after a short pause, with the next words or its fault."""
        pause = phrase.start - before.end
        if before.fault or phrase.fault:
            return before.fault == phrase.fault and pause <= _LONGEST_PAUSE
        longest = 2 * _LONGEST_PAUSE if self._is_in_a_sentence(phrase.words.start) else _LONGEST_PAUSE
        return before.words.stop == phrase.words.start and pause <= longest

    def _cut_run(self, run: Cut, is_continued: bool, goes_on: bool) -> list[Cut]:
        """Cut up phrases that one speaker said in one go. The flags say if more of them came before, or will follow."""
        if fault := run.phrases[0].fault:
            return [replace(cut, fault=fault) for cut in self._short_enough(run)]
        cuts = [cut for sentence in self._sentences(run) for cut in self._short_enough(sentence)]
        if not (is_continued or run.opens_turn) and self._is_in_a_sentence(run.words.start):
            cuts[:1] = self._without_fragment(cuts[0], is_start_lost=True)
        if not (goes_on or run.closes_turn or cuts[-1].fault) and self._is_in_a_sentence(run.words.stop):
            cuts[-1:] = self._without_fragment(cuts[-1], is_start_lost=False)
        return [replace(cut, fault=self._fault(cut)) for cut in self._joined(cuts)]

    def _sentences(self, run: Cut) -> Iterator[Cut]:
        """Split consecutive phrases at each pause that ends a sentence, or that may do so where there is no text."""
        shortest = _CUT_SECONDS if self._transcript else _SENTENCE_PAUSE
        done = 0
        for index, (before, phrase) in enumerate(pairwise(run.phrases), 1):
            if phrase.start - before.end >= shortest and not self._is_in_a_sentence(phrase.words.start):
                sentence, run = run.split(index - done)
                done = index
                yield sentence
        yield run

    def _short_enough(self, cut: Cut) -> Iterator[Cut]:
        """Split a stretch of speech at its pauses until no piece is too long for a clip.

        The best pause leaves two usable clips, ends a clause, and is long.
        """

        def merit(index: int) -> tuple[bool, bool, float]:
            is_usable = min(half.seconds for half in cut.split(index)) >= SHORTEST_SECONDS
            return is_usable, self._opens_clause(cut.phrases[index].words.start), cut.pause_before(index)

        if cut.seconds <= LONGEST_SECONDS or not (indexes := _pauses(cut)):
            yield cut
        else:
            for half in cut.split(max(indexes, key=merit)):
                yield from self._short_enough(half)

    def _without_fragment(self, cut: Cut, is_start_lost: bool) -> list[Cut]:
        """Split a sentence that has lost its start or its end into whole clauses to keep, and a rest to drop."""
        fault = "part_of_a_sentence"
        if self._opens_clause(cut.words.start if is_start_lost else cut.words.stop):
            return [cut if cut.seconds >= _FRAGMENT_SECONDS else replace(cut, fault=fault)]
        if clauses := [index for index in _pauses(cut) if self._opens_clause(cut.phrases[index].words.start)]:
            first, second = cut.split(clauses[0] if is_start_lost else clauses[-1])
            if is_start_lost and second.seconds >= _FRAGMENT_SECONDS:
                return [replace(first, fault=fault), second]
            if not is_start_lost and first.seconds >= _FRAGMENT_SECONDS:
                return [first, replace(second, fault=fault)]
        return [replace(cut, fault=fault)]

    def _joined(self, cuts: list[Cut]) -> list[Cut]:
        """Join neighbouring pieces of speech that belong in one clip, across the shortest pauses first."""
        for _, middle in sorted((_pause(first, second), second.earliest) for first, second in pairwise(cuts)):
            index = [cut.earliest for cut in cuts].index(middle, 1)
            first, second = cuts[index - 1 : index + 1]
            if not (first.fault or second.fault) and self._belong_together(first, second):
                cuts[index - 1 : index + 1] = [first.joined(second)]
        return cuts

    def _belong_together(self, first: Cut, second: Cut) -> bool:
        seconds, pause = first.joined(second).seconds, _pause(first, second)
        # A cut without words is the sound of a tag that opens or closes the text.
        is_tag = self._transcript is not None and not (first.words and second.words)
        if is_tag or min(first.seconds, second.seconds) < SHORTEST_SECONDS:
            return seconds <= LONGEST_SECONDS
        if self._transcript:
            return pause < _RUNNING_ON_SECONDS and seconds <= _JOINED_SECONDS
        return seconds <= min(self._most_joined, _JOINED_OVER_A_COMMA if pause < _COMMA_SECONDS else _JOINED_SECONDS)

    def _fault(self, cut: Cut) -> str:
        if self._transcript and not cut.words:
            return "no_words"
        return cut.fault or _length_fault(cut)

    def _is_in_a_sentence(self, word: int) -> bool:
        return self._transcript is not None and not self._transcript.opens_sentence[word]

    def _opens_clause(self, word: int) -> bool:
        return self._transcript is None or bool(self._transcript.opens_clause[word])


def _with_overlaps_marked(phrases: Iterable[Phrase]) -> Iterator[Phrase]:
    """Yield the phrases, with those that may hold two voices marked to be dropped."""
    before = None
    for phrase in phrases:
        if phrase.turn == MIXED:
            phrase.fault = "several_speakers"
        if before:
            if _has_drowned_words(before, phrase):
                before.fault = phrase.fault = "several_speakers"
            yield before
        before = phrase
    if before:
        yield before


def _has_drowned_words(before: Phrase, phrase: Phrase) -> bool:
    """Return True if a few words of the text went unheard at a quick change of speaker, as words in an overlap do."""
    if before.turn == phrase.turn or MIXED in (before.turn, phrase.turn) or not (before.words and phrase.words):
        return False
    return 0 < phrase.words.start - before.words.stop <= _DROWNED_WORDS and phrase.start - before.end < _QUICK_CHANGE


def _without_stale_names(phrases: Iterable[Phrase]) -> Iterator[Phrase]:
    """Yield the phrases, with the text's name for a speaker only until the voice changes.

    Subtitles for the deaf name only some turns, so the next name may come much later.
    """
    named_turn = None
    for phrase in phrases:
        if phrase.opens_turn:
            named_turn = None
        if named_turn is None and phrase.turn != MIXED and phrase.end - phrase.start >= _NAMED_SECONDS:
            named_turn = phrase.turn
        if named_turn not in (None, phrase.turn):
            phrase.speaker = ""
        yield phrase


def _pause(first: Cut, second: Cut) -> float:
    return second.phrases[0].start - first.phrases[-1].end


def _pauses(cut: Cut) -> list[int]:
    """Return the indexes of the phrases that follow a pause which is long enough to cut in."""
    return [index for index in range(1, len(cut.phrases)) if cut.pause_before(index) >= _CUT_SECONDS]


def _length_fault(cut: Cut) -> str:
    starts_well = cut.opens_turn or not cut.earliest or cut.phrases[0].start - cut.earliest >= _CUT_SECONDS / 2
    ends_well = cut.closes_turn or cut.latest - cut.phrases[-1].end >= _CUT_SECONDS / 2
    if not (starts_well and ends_well) or cut.seconds > LONGEST_SECONDS:
        return "no_pause"
    return "too_short" if cut.seconds < SHORTEST_SECONDS else ""
