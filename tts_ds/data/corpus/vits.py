"""VITS: `FILE.wav|speaker|text`, with no header."""

from collections.abc import Iterator
from pathlib import Path

from tts_ds.data.corpus.entry import Entry, from_project_folder
from tts_ds.data.corpus.lines import Line
from tts_ds.data.corpus.table import read_table, roles_without_header

_ORDER = ("audio", "speaker", "text")


def recognises(head: list[Line]) -> bool:
    return roles_without_header(head) == _ORDER


def read(path: Path, encoding: str | None) -> Iterator[Entry]:
    return from_project_folder(read_table(path, encoding, csv_quoting=False, order=_ORDER))
