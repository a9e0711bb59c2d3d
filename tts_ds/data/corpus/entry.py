"""What every layout's reader yields."""

import math
import os
import unicodedata
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from tts_ds.text.normalize import normalize

AUDIO_SUFFIXES = (".wav", ".flac", ".mp3", ".ogg", ".opus", ".m4a", ".webm", ".aac", ".mp4", ".aiff", ".aif", ".wma")
_AUDIO_FOLDER = "wavs/"


@dataclass(frozen=True)
class Entry:
    """A clip as its corpus lists it. Reading a list touches no audio, so that workers can share that cost."""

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

    def find_audio(self) -> tuple[str, Path] | None:
        """The audio's path in the corpus and on this machine, or None if there is no such file."""
        for name in _spellings(self.audio):
            # Lists are Unicode even where the locale says that file names are not.
            path = self.folder / os.fsdecode(name.encode())
            if os.path.isfile(path):  # noqa: PTH113 (Path.is_file raises on a name that is too long)
                return unicodedata.normalize("NFC", name), path
        return None


def entry_of(line: int, folder: Path, fields: Mapping[str, str]) -> Entry:
    """An entry from a row whose fields are named by the roles in columns.py."""
    audio = fields.get("audio", "").strip()
    text = normalize(fields.get("normalised", "")) or normalize(fields.get("text", ""))
    speaker, language = normalize(fields.get("speaker", "")), normalize(fields.get("language", ""))
    problem = fields.get("problem", "" if audio else "it names no audio file")
    return Entry(line, folder, audio, text, speaker, language, _score(fields.get("quality", "")), problem)


def names_audio(cell: str) -> bool:
    return cell.strip().strip('"').rstrip().lower().endswith(AUDIO_SUFFIXES)


def _score(cell: str) -> float:
    try:
        return float(cell.replace(",", "."))
    except ValueError:
        return math.nan


def _spellings(written: str) -> Iterator[str]:
    """The names that a listed file may have on disk, likeliest first."""
    slashed = written.replace("\\", "/").removeprefix("./")
    for name in dict.fromkeys([slashed, *(unicodedata.normalize(form, slashed) for form in ("NFC", "NFD"))]):
        if names_audio(name):
            stem, dot, extension = name.rpartition(".")
            folders = [""] if "/" in name else ["", _AUDIO_FOLDER]
            endings = [dot + spelling for spelling in (extension, extension.lower(), extension.upper())]
        else:
            stem, folders = name, [_AUDIO_FOLDER, ""]
            endings = [*AUDIO_SUFFIXES, *map(str.upper, AUDIO_SUFFIXES), ""]
        yield from (folder + stem + ending for folder in folders for ending in dict.fromkeys(endings))
