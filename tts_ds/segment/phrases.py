"""Phrases, which clips are made of. A phrase is the speech between two pauses or changes of speaker."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

import numpy as np

from tts_ds.segment.pauses import MARGIN_SECONDS, Window
from tts_ds.segment.turns import divided
from tts_ds.segment.voices import MIXED, Voice

# Times that differ by less than this are the same.
_SLACK_SECONDS = 0.03
# A change of speaker is found to within this many steps of 0.1 s.
_STRAY_STEPS = 2


@dataclass
class Phrase:
    """The speech between two pauses or changes of speaker, with its words if the recording has a text."""

    # Its start and end, in seconds in the recording.
    start: float
    end: float
    # Its audio, with some of the pauses around it.
    sound: Window
    # The indexes of its words in the transcript, if there is one.
    words: range = range(0)
    # Why it cannot be used, if so, and what the aligner heard.
    fault: str = ""
    heard: str = ""
    # The start and end of each of `words`, in seconds in the recording. A word that was not heard takes no time.
    word_times: list[tuple[float, float]] = field(default_factory=list)
    # How well its words fit the speech: 1 where they are just what was heard, and 0 where the phrase is dropped.
    fit: float = 1.0
    # The optional spans of the transcript that are spoken in it, as `Transcript.written` takes them.
    said: frozenset[int] = frozenset()
    # The name that the transcript gives to its speaker, if any.
    speaker: str = ""
    # True if the transcript marks a change of speaker between the phrase before and this one.
    opens_turn: bool = False
    # The number of the turn that it lies in, going by the voice, or MIXED if it may hold two voices.
    turn: int = 0
    # The number of its speaker within the recording, and the sound of that voice here.
    voice_number: int = 0
    voice: Voice | None = None

    @classmethod
    def within(cls, window: Window, start: float, end: float) -> "Phrase":
        """Return the phrase between two times in a stretch of a recording.

        Its audio stops short of another speaker's.
        """
        earliest, latest = start - MARGIN_SECONDS, end + MARGIN_SECONDS
        if window.track is None:
            return cls(start, end, window.cut(earliest, latest))
        turn = _turn_of(window, start, end)
        for other in window.speech:
            is_before, is_after = (
                earliest < other[1] <= start + _SLACK_SECONDS,
                end - _SLACK_SECONDS <= other[0] < latest,
            )
            if (is_before or is_after) and _turn_of(window, *other) != turn:
                if is_before:
                    earliest = other[1]
                else:
                    latest = other[0]
        track = window.track.between(start, end)
        number, voice = int(np.bincount(track.speakers).argmax()), Voice.of(track.embeddings)
        return cls(start, end, window.cut(earliest, latest), turn=turn, voice_number=number, voice=voice)


def plain_phrases(windows: Iterable[Window]) -> Iterator[Phrase]:
    """Yield a phrase for each stretch of speech, for a recording that has no text."""
    for window in map(divided, windows):
        for start, end in window.speech:
            yield Phrase.within(window, start, end)


def _turn_of(window: Window, start: float, end: float) -> int:
    assert window.track is not None
    if any(min(end, last) - max(start, first) > _SLACK_SECONDS for first, last in window.mixed):
        return MIXED
    turns, steps = np.unique(window.track.between(start, end).turns, return_counts=True)
    return int(turns[steps.argmax()]) if steps.sum() - steps.max() <= _STRAY_STEPS else MIXED
