"""Speech between two pauses: what clips are made of."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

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

    @classmethod
    def within(cls, window: Window, start: float, end: float) -> "Phrase":
        return cls(start, end, window.cut(start - MARGIN_SECONDS, end + MARGIN_SECONDS))


def plain_phrases(windows: Iterable[Window]) -> Iterator[Phrase]:
    return (Phrase.within(window, *times) for window in windows for times in window.speech)
