"""Phrases to clips: sentences where there is a text, and otherwise one speaker's speech between the longest pauses."""

import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import chain, pairwise

import numpy as np

from tts_ds.pretrained.speaker import SpeakerModel
from tts_ds.segment.pauses import RATE, Samples
from tts_ds.segment.phrases import Phrase
from tts_ds.segment.texts.transcript import Transcript
from tts_ds.segment.voices import Voice

SHORTEST_SECONDS, LONGEST_SECONDS = 2.0, 30.0
# Of the pause on each side of a clip: as a rule, and for a clip that would be too short.
_PADDING, _MOST_PADDING = 0.3, 0.5
# Pauses: the shortest to cut in, the shortest that may part two speakers' turns, and the longest inside a clip.
_CUT_SECONDS, _TURN_SECONDS, _LONGEST_PAUSE = 0.09, 0.2, 1.5
# Clips are joined up to the first: sentences with a pause under the second, and any that are for Whisper, which
# takes as long over a short clip as over a long one.
_JOINED_SECONDS, _RUNNING_ON_SECONDS = 15.0, 0.3
# Without a text, a pause under the first is likely inside a sentence, and is bridged up to the second.
_COMMA_SECONDS, _JOINED_OVER_A_COMMA = 0.5, 26.0
# Less than this, of a sentence whose rest is dropped, goes with it.
_FRAGMENT_SECONDS = 8.0
# So much is decided at a time.
_HELD_SECONDS = 120.0


@dataclass(frozen=True)
class Cut:
    phrases: list[Phrase]
    # The middles of the pauses around it.
    earliest: float
    latest: float
    voice: Voice | None = None
    fault: str = ""

    @property
    def words(self) -> range:
        return range(self.phrases[0].words.start, self.phrases[-1].words.stop)

    @property
    def times(self) -> tuple[float, float]:
        first, last = self.phrases[0], self.phrases[-1]
        padding = min(_MOST_PADDING, max(_PADDING, (SHORTEST_SECONDS + 0.01 - (last.end - first.start)) / 2))
        start = max(first.start - padding, self.earliest, first.sound.start)
        return math.ceil(start * 1000) / 1000, math.floor(
            min(last.end + padding, self.latest, last.sound.end) * 1000
        ) / 1000

    @property
    def seconds(self) -> float:
        return self.times[1] - self.times[0]

    def samples(self) -> Samples:
        start, end = self.times
        whole = np.zeros(round((end - start) * RATE), np.float32)
        for sound in (phrase.sound.cut(start, end) for phrase in self.phrases):
            room = whole[max(0, round((sound.start - start) * RATE)) :][: len(sound.samples)]
            room[:] = sound.samples[: len(room)]
        return whole

    def joined(self, following: "Cut") -> "Cut":
        voice = self.voice and following.voice and self.voice + following.voice
        return Cut(self.phrases + following.phrases, self.earliest, following.latest, voice)

    def split(self, place: int) -> tuple["Cut", "Cut"]:
        middle = (self.phrases[place - 1].end + self.phrases[place].start) / 2
        return Cut(self.phrases[:place], self.earliest, middle), Cut(self.phrases[place:], middle, self.latest)


class Cutter:
    def __init__(
        self, speaker_model: SpeakerModel, transcript: Transcript | None, most_joined: float = math.inf
    ) -> None:
        self._speaker_model, self._transcript, self._most_joined = speaker_model, transcript, most_joined

    def cuts(self, phrases: Iterable[Phrase]) -> Iterator[Cut]:
        """In order. Those with a fault are to be dropped."""
        held: list[Phrase] = []
        earliest, is_continued = 0.0, False
        for phrase in chain(phrases, [None]):
            if held:
                goes_on = phrase is not None and self._follows(held[-1], phrase)
                if not goes_on or held[-1].end - held[0].start > _HELD_SECONDS:
                    latest = (held[-1].end + phrase.start) / 2 if phrase else math.inf
                    done = self._cut(Cut(held, earliest, latest), is_continued, goes_on)
                    rest = done.pop() if goes_on and len(done) > 1 else Cut([], latest, latest)
                    held, earliest, is_continued = rest.phrases, rest.earliest, goes_on
                    yield from done
            held += [phrase] if phrase else []

    def _follows(self, before: Phrase, phrase: Phrase) -> bool:
        if before.fault or phrase.fault:
            return before.fault == phrase.fault and phrase.start - before.end <= _LONGEST_PAUSE
        longest = _LONGEST_PAUSE * (1 + self._is_in_a_sentence(phrase.words.start))
        return before.words.stop == phrase.words.start and phrase.start - before.end <= longest

    def _cut(self, run: Cut, is_continued: bool, goes_on: bool) -> list[Cut]:
        """`run` was read in one go, as far as is known."""
        if fault := run.phrases[0].fault:
            return [replace(each, fault=fault) for each in _short_enough(run)]
        cuts = [short for each in self._at_pauses(run) for short in _short_enough(each)]
        cuts = [replace(each, voice=Voice.of(self._speaker_model, _speech(each))) for each in cuts]
        cuts = _joined([replace(each, fault=_voice_fault(each)) for each in cuts], self._are_one_sentence)
        for place, is_open in ((0, not is_continued), (-1, not goes_on)):
            word = cuts[place].words.stop if place else cuts[place].words.start
            if is_open and self._is_in_a_sentence(word) and cuts[place].seconds < _FRAGMENT_SECONDS:
                cuts[place] = replace(cuts[place], fault="part_of_a_sentence")
        return [replace(each, fault=self._fault(each)) for each in _joined(cuts, self._belong_together)]

    def _fault(self, cut: Cut) -> str:
        if self._transcript and not cut.words:
            return "no_words"
        return cut.fault or _length_fault(cut)

    def _is_in_a_sentence(self, word: int) -> bool:
        return self._transcript is not None and not self._transcript.opens_sentence[word]

    def _at_pauses(self, run: Cut) -> Iterator[Cut]:
        done = 0
        for place, (before, phrase) in enumerate(pairwise(run.phrases), 1):
            is_sentence_end = self._transcript and not self._is_in_a_sentence(phrase.words.start)
            if phrase.start - before.end >= (_CUT_SECONDS if is_sentence_end else _TURN_SECONDS):
                cut, run = run.split(place - done)
                done = place
                yield cut
        yield run

    def _are_one_sentence(self, first: Cut, second: Cut) -> bool:
        both = first.joined(second)
        return self._is_in_a_sentence(second.words.start) and both.seconds <= LONGEST_SECONDS and not _voice_fault(both)

    def _belong_together(self, first: Cut, second: Cut) -> bool:
        is_short = min(first.seconds, second.seconds) < SHORTEST_SECONDS
        if self._transcript and not (first.words and second.words):
            # One is the sound of a tag that opens or closes the text.
            return first.joined(second).seconds <= LONGEST_SECONDS
        if self._transcript:
            most = _JOINED_SECONDS * (_pause(first, second) < _RUNNING_ON_SECONDS)
        else:
            most = _JOINED_OVER_A_COMMA if _pause(first, second) < _COMMA_SECONDS else _JOINED_SECONDS
        most = LONGEST_SECONDS if is_short else min(most, self._most_joined)
        assert first.voice and second.voice
        return first.joined(second).seconds <= most and first.voice.may_join(second.voice)


def _joined(cuts: list[Cut], may_join: Callable[[Cut, Cut], bool]) -> list[Cut]:
    """Across the shortest pauses first, so that the longest remain."""
    by_pause = sorted((_pause(*pair), pair[1].earliest) for pair in pairwise(cuts))
    turn = 0
    while turn < len(by_pause):
        place = next(place for place, each in enumerate(cuts) if each.earliest == by_pause[turn][1])
        first, second = cuts[place - 1 : place + 1]
        if not (first.fault or second.fault) and may_join(first, second):
            cuts[place - 1 : place + 1] = [first.joined(second)]
            # A longer cut has a clearer voice, so a neighbour that was refused may now be taken.
            by_pause, turn = by_pause[:turn] + by_pause[turn + 1 :], 0
        else:
            turn += 1
    return cuts


def _pause(first: Cut, second: Cut) -> float:
    return second.phrases[0].start - first.phrases[-1].end


def _short_enough(cut: Cut) -> Iterator[Cut]:
    """Split at the longest pause, and at one that leaves two whole clips if there is any."""

    def merit(place: int) -> tuple[bool, float]:
        is_usable = min(half.seconds for half in cut.split(place)) >= SHORTEST_SECONDS
        return is_usable, cut.phrases[place].start - cut.phrases[place - 1].end

    places = [at for at, (one, other) in enumerate(pairwise(cut.phrases), 1) if other.start - one.end >= _CUT_SECONDS]
    if cut.seconds <= LONGEST_SECONDS or not places:
        yield cut
    else:
        for half in cut.split(max(places, key=merit)):
            yield from _short_enough(half)


def _speech(cut: Cut) -> Samples:
    return np.concatenate([phrase.sound.cut(phrase.start, phrase.end).samples for phrase in cut.phrases])


def _voice_fault(cut: Cut) -> str:
    return "" if cut.voice and cut.voice.is_one() else "several_speakers"


def _length_fault(cut: Cut) -> str:
    has_pauses = cut.phrases[0].start - cut.earliest >= _CUT_SECONDS / 2 or not cut.earliest
    if not (has_pauses and cut.latest - cut.phrases[-1].end >= _CUT_SECONDS / 2) or cut.seconds > LONGEST_SECONDS:
        return "no_pause"
    return "too_short" if cut.seconds < SHORTEST_SECONDS else ""
