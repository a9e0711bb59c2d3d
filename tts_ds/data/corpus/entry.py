"""The entry that the reader of every corpus format yields for each clip, and how its audio is found."""

import math
import os
import unicodedata
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple, Protocol

from tts_ds.audio.containers import checksum
from tts_ds.audio.decode import AudioError, Recording, opened, read_recording, read_segment, read_uncut
from tts_ds.audio.segment import Segment
from tts_ds.data.corpus.parsing.columns import Columns, plain_name
from tts_ds.data.corpus.parsing.fields import language_of, number_in, segment_of, speaker_of, text_of
from tts_ds.data.format.scores import numeric_cells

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
_LATEST_SECOND = 1e7
SPLIT_COLUMNS = frozenset({"split", "subset", "set", "partition", "datasplit", "datasetsplit"})


class Packed(Protocol):
    """A pointer to an audio file that lies inside another file, such as a Parquet file or a tar."""

    @property
    def source(self) -> str:
        """The packed audio file's name, relative to the folder of its corpus entry."""

    @property
    def path(self) -> Path:
        """The file that holds the audio."""

    def read(self) -> bytes | None:
        """Return the audio file's bytes, or None if it is not there. Raise AudioError if it cannot be read."""


class Audio(NamedTuple):
    """A corpus entry's audio once it has been found: a file or its bytes, and the stretch of it that is the clip."""

    # The audio's name in the corpus.
    source: str
    file: Path | bytes
    segment: Segment | None

    def read(self, max_seconds: float) -> tuple["Audio", Recording]:
        """Decode the clip, and return an `Audio` that describes it together with the decoded recording.

        That Audio has no segment if the file turns out to be cut to that stretch already.
        """
        if self.segment is None:
            return self, read_recording(self.file, max_seconds)
        if self.segment.may_be_cut_out and (whole := read_uncut(self.file, self.segment.seconds, max_seconds)):
            return Audio(self.source.removesuffix(str(self.segment)), self.file, None), whole
        return self, read_segment(self.file, self.segment, max_seconds)


@dataclass(frozen=True)
class Entry:
    """A clip as its corpus lists it. Reading a list touches no audio, so that workers can share that cost."""

    # Increases through the corpus. It is the line in the list, unless `origin` says otherwise.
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
    origin: str = ""
    # The path from the corpus's top to `folder`, with a slash at its end.
    within: str = ""
    # The reason under which a clip with a `problem` is counted in skipped.tsv.
    reason: str = "malformed_row"
    columns: Columns | None = None
    # The numbers in the columns that have no role, by the column's name.
    numbers: Mapping[str, float] = field(default_factory=dict)
    # The cell of a column such as `split`, which says whether the clip is for training.
    split: str = ""
    # The checksum that the audio file had when `segment` found this clip's times in it.
    stamp: str = ""

    def open_audio(self) -> Audio | None:
        """Return the entry's audio, ready to be read, or None if there is no such file.

        Raise AudioError if the file is not the one that the corpus was made from.
        """
        found: tuple[str, Path | bytes] | None
        if self.packed and (content := self.packed.read()) is not None:
            found = _printable(self.within + self.packed.source), content
        else:
            found = self.find_audio()
        if found and self.stamp and isinstance(found[1], Path):
            with opened(found[1]):
                if checksum(found[1]) != self.stamp:
                    raise AudioError("changed_audio", "the recording has changed since `segment` cut it")
        return found and Audio(f"{found[0]}{self.segment or ''}", found[1], self.segment)

    def find_audio(self) -> tuple[str, Path] | None:
        """Return the audio's path in the corpus and its path on this machine, or None if there is no such file."""
        for name in _spellings(self.audio):
            # Lists are Unicode even where the locale says that file names are not.
            path = self.folder / os.fsdecode(name.encode(errors="surrogateescape"))
            if os.path.isfile(path):  # noqa: PTH113 (Path.is_file raises on a name that is too long)
                return _printable(name if name.startswith("/") else self.within + name), path
        return None


def entry_of(
    line: int,
    folder: Path,
    fields: Mapping[str, str],
    columns: Columns | None = None,
    others: Mapping[str, object] | None = None,
) -> Entry:
    """Return the corpus entry for a row whose `fields` are keyed by role, such as audio or text.

    columns.py lists the roles. `others` has the row's other cells.
    """
    audio, problem = fields.get("audio", "").strip(), fields.get("problem", "")
    language, segment = "", None
    try:
        language, segment = language_of(fields), segment_of(fields)
    except ValueError as error:
        problem = problem or str(error)
    problem = problem or ("" if audio else "it names no audio file")
    quality = number_in(fields["quality"]) if "quality" in fields else math.nan
    labels = text_of(fields), speaker_of(fields), language
    entry = Entry(
        line, folder, audio, *labels, quality, problem, columns=columns, numbers=numeric_cells(others) if others else {}
    )
    if "stamp" in fields:
        entry = replace(entry, stamp=fields["stamp"])
    for name, cell in (others or {}).items():
        if isinstance(cell, str) and plain_name(name) in SPLIT_COLUMNS:
            entry = replace(entry, split=cell)
    return with_segment(entry, segment) if segment else entry


def with_segment(entry: Entry, segment: Segment) -> Entry:
    """Return the corpus entry narrowed to a stretch of its audio file, or marked as faulty for impossible times."""
    if 0 <= segment.start < _LATEST_SECOND and segment.seconds > 0:
        return replace(entry, segment=segment)
    problem = f"its segment, from {segment.start:g} s to {segment.end:g} s, is not a stretch of time"
    return replace(entry, problem=entry.problem or problem)


def names_audio(cell: str) -> bool:
    """Return whether a cell ends in the extension of an audio file."""
    return cell.strip().strip('"').rstrip().lower().endswith(AUDIO_SUFFIXES)


def _printable(name: str) -> str:
    """Return a file name as valid Unicode. A file's name need not be UTF-8, but a clip's source must be."""
    return unicodedata.normalize("NFC", name).encode(errors="surrogateescape").decode(errors="backslashreplace")


def _spellings(written: str) -> Iterator[str]:
    """Yield the names that a listed file may have on disk, the likeliest first."""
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
