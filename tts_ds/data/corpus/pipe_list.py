"""A list of `audio_file|text` or `audio_file|text|speaker`, with that header or none. Quotes are text."""

from collections.abc import Iterator
from pathlib import Path

from tts_ds.data.corpus.entry import Entry, from_project_folder
from tts_ds.data.corpus.lines import Line
from tts_ds.data.corpus.table import find_shape, read_table


def recognises(head: list[Line]) -> bool:
    shape = find_shape(head)
    return shape is not None and shape.names_files


def read(path: Path, encoding: str | None) -> Iterator[Entry]:
    return from_project_folder(read_table(path, encoding, csv_quoting=False))
