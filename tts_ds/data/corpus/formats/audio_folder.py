"""An audio folder: `metadata.csv`, with real CSV quoting, or `metadata.jsonl`, with `file_name` and a text."""

from collections.abc import Iterator
from pathlib import Path

from tts_ds.data.corpus.entry import Entry
from tts_ds.data.corpus.parsing.columns import plain_name
from tts_ds.data.corpus.parsing.json_lines import is_json_lines, read_json_lines
from tts_ds.data.corpus.parsing.lines import Line, read_head
from tts_ds.data.corpus.parsing.shape import find_shape
from tts_ds.data.corpus.parsing.table import read_table


def recognises(head: list[Line]) -> bool:
    if is_json_lines(head):
        return True
    shape = find_shape(head)
    return shape is not None and shape.separator != "|" and "filename" in map(plain_name, shape.header)


def read(path: Path, encoding: str | None) -> Iterator[Entry]:
    if is_json_lines(read_head(path, encoding)):
        return read_json_lines(path, encoding)
    return read_table(path, encoding, csv_quoting=True)
