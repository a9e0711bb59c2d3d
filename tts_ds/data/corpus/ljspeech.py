"""LJ Speech: `metadata.csv` of `ID|raw|normalised` or `ID|text`, beside `wavs/ID.wav`. Quotes are text.

The normalised text is used where a row has one, since it spells out what was said.
"""

from collections.abc import Iterator
from pathlib import Path

from tts_ds.data.corpus.entry import Entry
from tts_ds.data.corpus.lines import Line
from tts_ds.data.corpus.table import find_shape, read_table


def recognises(head: list[Line]) -> bool:
    shape = find_shape(head)
    return shape is not None and not shape.names_files


def read(path: Path, encoding: str | None) -> Iterator[Entry]:
    return read_table(path, encoding, csv_quoting=False)
