"""The page on which to hear some kept clips, and some of each kind that was dropped."""

import heapq
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from tts_ds.audio.decode import AudioError, read_segment
from tts_ds.audio.segment import Segment
from tts_ds.report.gallery import playable
from tts_ds.report.page import filled
from tts_ds.segment.corpus import Totals
from tts_ds.segment.result import Line, Result
from tts_ds.utils import files, rng

_KEPT, _OF_A_REASON, _MOST_SECONDS = 16, 5, 30
REASONS = {
    "not_in_text": "Speech that the text does not have.",
    "words_differ": "The speech is not quite what the text says there.",
    "part_of_a_sentence": "The rest of its sentence was dropped.",
    "no_words": "The aligner heard no words in it.",
    "doubtful_text": "Whisper was unsure, repeated itself, or heard no speech.",
    "other_language": "It is not in the language that was given.",
    "several_speakers": "The speaker changes here, and the two voices may overlap.",
    "too_short": "It is under 2 s, with no neighbour of the same speaker to join.",
    "no_pause": "It has no pause to cut in.",
}


def write_page(path: Path, results: Iterable[Result], totals: Totals) -> None:
    """Write the page. Its clips are drawn from the whole corpus, and are the same each time."""
    chosen: defaultdict[str, list[Line]] = defaultdict(list)
    for result in results:
        for line in (*result.clips, *result.dropped):
            chosen[line.get("reason", "")].append(line)
        for reason, lines in chosen.items():
            chosen[reason] = heapq.nsmallest(_OF_A_REASON if reason else _KEPT, lines, key=_draw)
    shown = {reason: [line | {"audio": _audio(line)} for line in lines] for reason, lines in chosen.items()}
    page = filled("segments.html", name=path.resolve().parent.name, totals=totals, shown=shown, reasons=REASONS)
    files.write_atomically(path, page.encode(errors="replace"))


def _draw(line: Line) -> int:
    return rng.key_of(Path(line["recording"]).name, line.get("start", 0))


def _audio(line: Line) -> str | None:
    """Return a line's audio in a form that the page can play, or None if it has none that can be read."""
    with suppress(AudioError, KeyError):
        segment = Segment(line["start"], min(_MOST_SECONDS, line["end"] - line["start"]))
        found = read_segment(Path(line["recording"]), segment)
        return playable(found.samples, found.sample_rate)
    return None
