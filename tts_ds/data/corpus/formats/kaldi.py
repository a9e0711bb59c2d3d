"""Kaldi: a folder of tables, each with a key and then a value on every line.

    text       UTTERANCE words
    wav.scp    RECORDING path                            keyed by utterance where there is no `segments`
    segments   UTTERANCE RECORDING START END [CHANNEL]   optional; in seconds, and an END of -1 is the recording's
    utt2spk    UTTERANCE speaker                         optional, as is utt2lang

`text` is streamed. The others are held in memory, since nothing says that they are in the same order.
"""

import math
import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from tts_ds.audio.segment import Segment
from tts_ds.data.corpus.entry import Entry, entry_of, with_segment
from tts_ds.data.corpus.parsing.fields import number_in
from tts_ds.data.corpus.parsing.folders import Folder
from tts_ds.data.corpus.parsing.lines import is_filler, read_lines
from tts_ds.errors import UserError

TABLES = ("wav.scp", "text", "segments", "utt2spk")
# No value holds a line break, so this cannot be one.
_CONFLICT = "\n"


def lists_in(folder: Folder, encoding: str | None) -> list[Path]:
    return [folder.path] if "wav.scp" in folder.files else []


def read(path: Path, encoding: str | None) -> Iterator[Entry]:
    folder = path if path.is_dir() else path.parent
    for name in ("wav.scp", "text"):
        if not (folder / name).is_file():
            raise UserError(f"{folder} has no file named {name}. A Kaldi corpus needs both wav.scp and text.")
    return _Tables(folder, encoding).entries()


class _Tables:
    """The tables of a Kaldi folder, joined by their keys."""

    def __init__(self, folder: Path, encoding: str | None) -> None:
        self._folder, self._encoding = folder, encoding
        self._recordings, self._speakers, self._languages = map(self._load, ("wav.scp", "utt2spk", "utt2lang"))
        self._segments = self._load("segments")
        self._utterance_table = "segments" if self._segments else "wav.scp"

    def entries(self) -> Iterator[Entry]:
        """Yield an entry for each line of `text`, and then one without a text for each utterance that has no line."""
        without_text = set(self._segments or self._recordings)
        for number, key, text in self._rows("text"):
            without_text.discard(key)
            yield replace(self._entry(number, key, text), origin=f"text, line {number}")
        if not without_text:
            return
        for number, key, _ in self._rows(self._utterance_table):
            if key in without_text:
                yield replace(self._entry(number, key, ""), origin=f"{self._utterance_table}, line {number}")

    def _entry(self, number: int, key: str, text: str) -> Entry:
        recording, *times = self._segments.get(key, "").split() or [key]
        fields = {"text": text, "speaker": self._speakers.get(key, ""), "language": self._languages.get(key, "")}
        fields["audio"] = self._recordings.get(recording, "")
        if _CONFLICT in (*fields.values(), self._segments.get(key)):
            problem = "a table has two lines for it that differ"
        elif self._segments and key not in self._segments:
            problem = "it has no line in segments"
        elif self._segments and not re.fullmatch(r"\S+ \S+( \d{1,3})?", " ".join(times)):
            problem = "its line in segments is not UTTERANCE RECORDING START END"
        else:
            problem = _problem_of(recording, fields["audio"])
        if problem:
            return entry_of(number, self._folder, {"audio": key, "problem": problem})
        entry = entry_of(number, self._folder, fields)
        if not times:
            return entry
        start, end = map(number_in, times[:2])
        channel = int(times[2]) if times[2:] else None
        return with_segment(entry, Segment(start, math.inf if end == -1 else end - start, channel))

    def _load(self, name: str) -> dict[str, str]:
        """Return a table's values by key, or none if its file is missing.

        A key with two different values gets _CONFLICT.
        """
        table: dict[str, str] = {}
        if (self._folder / name).is_file():
            for _, key, value in self._rows(name):
                table[key] = value if table.get(key, value) == value else _CONFLICT
        return table

    def _rows(self, name: str) -> Iterator[tuple[int, str, str]]:
        for number, line in read_lines(self._folder / name, self._encoding):
            if not is_filler(line) and not line.startswith("# ") and line.strip():
                key, *value = line.split(maxsplit=1)
                yield number, key, "".join(value).strip()


def _problem_of(recording: str, location: str) -> str:
    """Return why a recording's value in wav.scp cannot be used. The result is empty if it is a plain path."""
    if not location:
        return f"{recording[:80]} has no path in wav.scp"
    if location.endswith("|") or location.startswith("|") or location == "-":
        return "wav.scp gives a command for it, and commands are never run. Put the audio file's path there"
    if re.search(r"\.ark:\d+$", location):
        return "wav.scp points into a Kaldi archive. Unpack it, and put the audio file's path there"
    return ""
