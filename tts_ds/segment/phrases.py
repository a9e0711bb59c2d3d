"""Speech between two pauses: what clips are made of."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from tts_ds.segment.pauses import MARGIN_SECONDS, Window


@dataclass
class Phrase:
    # Seconds in the recording.
    start: float
    end: float
    # Its audio, with some of the pauses around it.
    sound: Window
    # Of the transcript, if there is one.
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

    @classmethod
    def within(cls, window: Window, start: float, end: float) -> "Phrase":
        return cls(start, end, window.cut(start - MARGIN_SECONDS, end + MARGIN_SECONDS))


def plain_phrases(windows: Iterable[Window]) -> Iterator[Phrase]:
    return (Phrase.within(window, *times) for window in windows for times in window.speech)
