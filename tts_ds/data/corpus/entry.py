"""What every layout's reader yields."""

import math
import os
import unicodedata
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from itertools import chain, islice
from pathlib import Path
from typing import Protocol

from tts_ds.audio.segment import Segment
from tts_ds.text.normalize import normalize

AUDIO_SUFFIXES = (
    ".wav",
    ".flac",
    ".mp3",
    ".ogg",
    ".opus",
    ".m4a",
    ".webm",
    ".aac",
    ".mp4",
    ".aiff",
    ".aif",
    ".wma",
    ".sph",
)
_AUDIO_FOLDER = "wavs/"
_ENTRIES_TRIED = 20
_LATEST_SECOND = 1e7


class Packed(Protocol):
    """Points to an audio file inside another file."""

    @property
    def source(self) -> str:
        """Its name, from the entry's folder."""

    def read(self) -> bytes | None:
        """None if it is not there. Raises AudioError if it cannot be read."""


@dataclass(frozen=True)
class Entry:
    """A clip as its corpus lists it. Reading a list touches no audio, so that workers can share that cost."""

    # Increases through the corpus. It is the line in the list, unless `place` says otherwise.
    line: int
    # Where a relative `audio` starts from.
    folder: Path
    audio: str
    text: str
    speaker: str = ""
    language: str = ""
    quality: float = math.nan
    # Why the row could not be understood, if it could not.
    problem: str = ""
    segment: Segment | None = None
    packed: Packed | None = None
    # Where a user finds the row, if `line` does not tell: "dev/transcripts.txt, line 7".
    place: str = ""
    # The way from the corpus's top to `folder`, with a slash at its end.
    within: str = ""

    def open_audio(self) -> tuple[str, Path | bytes] | None:
        """The clip's name in the corpus, and the file that holds it. None if there is no such file."""
        found: tuple[str, Path | bytes] | None
        if self.packed and (content := self.packed.read()) is not None:
            found = _printable(self.within + self.packed.source), content
        else:
            found = self.find_audio()
        return found and (f"{found[0]}{self.segment or ''}", found[1])

    def find_audio(self) -> tuple[str, Path] | None:
        """The audio's path in the corpus and on this machine, or None if there is no such file."""
        for name in _spellings(self.audio):
            # Lists are Unicode even where the locale says that file names are not.
            path = self.folder / os.fsdecode(name.encode(errors="surrogateescape"))
            if os.path.isfile(path):  # noqa: PTH113 (Path.is_file raises on a name that is too long)
                return _printable(name if name.startswith("/") else self.within + name), path
        return None


def entry_of(line: int, folder: Path, fields: Mapping[str, str]) -> Entry:
    """An entry from a row whose fields are named by the roles in columns.py."""
    audio = fields.get("audio", "").strip()
    text = normalize(fields.get("normalised", "")) or normalize(fields.get("text", ""))
    speaker, language = normalize(fields.get("speaker", "")), normalize(fields.get("language", ""))
    problem = fields.get("problem", "" if audio else "it names no audio file")
    entry = Entry(line, folder, audio, text, speaker, language, number_in(fields.get("quality", "")), problem)
    if not fields.get("offset", "").strip():
        return entry
    # A duration alone says nothing that the audio does not, and is often wrong. So it may be from offset 0.
    start, seconds = number_in(fields["offset"]), number_in(fields.get("duration", ""))
    if start == 0 and math.isnan(seconds):
        return entry
    if not math.isfinite(start + seconds):
        return replace(entry, problem=problem or "its offset and its duration must both be numbers of seconds")
    return with_segment(entry, Segment(start, seconds) if start else Segment(0, seconds, overrun_seconds=math.inf))


def with_segment(entry: Entry, segment: Segment) -> Entry:
    if 0 <= segment.start < _LATEST_SECOND and segment.seconds > 0:
        return replace(entry, segment=segment)
    problem = f"its segment, from {segment.start:g} s to {segment.end:g} s, is not a stretch of time"
    return replace(entry, problem=entry.problem or problem)


def finds_audio(entries: Iterable[Entry]) -> bool:
    """Whether one of the first entries names a file that exists."""
    return any(entry.audio and entry.find_audio() for entry in islice(entries, _ENTRIES_TRIED))


def from_project_folder(entries: Iterator[Entry]) -> Iterator[Entry]:
    """For toolkits whose paths start where they were run: at the list's folder, or one or two above it.

    One folder is chosen for the whole list, so that a missing file is never taken from another.
    """
    first = list(islice(entries, _ENTRIES_TRIED))
    for up in (".", "..", "../.."):
        if finds_audio(replace(entry, folder=entry.folder / up) for entry in first):
            break
    else:
        up = "."
    for entry in chain(first, entries):
        yield entry if up == "." else replace(entry, folder=entry.folder / up)


def names_audio(cell: str) -> bool:
    return cell.strip().strip('"').rstrip().lower().endswith(AUDIO_SUFFIXES)


def number_in(cell: str) -> float:
    """NaN if there is none."""
    try:
        return float(cell.replace(",", "."))
    except ValueError:
        return math.nan


def _printable(name: str) -> str:
    """A file name need not be UTF-8, but a clip's source is."""
    return unicodedata.normalize("NFC", name).encode(errors="surrogateescape").decode(errors="backslashreplace")


def _spellings(written: str) -> Iterator[str]:
    """The names that a listed file may have on disk, likeliest first."""
    slashed = written.replace("\\", "/").removeprefix("./")
    for name in dict.fromkeys([slashed, *(unicodedata.normalize(form, slashed) for form in ("NFC", "NFD"))]):
        if names_audio(name):
            stem, dot, extension = name.rpartition(".")
            folders = [""] if "/" in name else ["", _AUDIO_FOLDER]
            endings = [dot + spelling for spelling in (extension, extension.lower(), extension.upper())]
        else:
            stem, folders = name, ["", _AUDIO_FOLDER] if "/" in name else [_AUDIO_FOLDER, ""]
            endings = [*AUDIO_SUFFIXES, *map(str.upper, AUDIO_SUFFIXES), ""]
        yield from (folder + stem + ending for folder in folders for ending in dict.fromkeys(endings))
