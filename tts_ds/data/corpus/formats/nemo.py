"""NeMo: JSON Lines with `audio_filepath` and `text`. `duration` counts only beside an `offset`."""

from collections.abc import Iterator
from pathlib import Path

from tts_ds.data.corpus.entry import Entry
from tts_ds.data.corpus.parsing.json_lines import keys_in, read_json_lines
from tts_ds.data.corpus.parsing.lines import Line


def recognises(head: list[Line]) -> bool:
    return "audiofilepath" in keys_in(head)


def read(path: Path, encoding: str | None) -> Iterator[Entry]:
    return read_json_lines(path, encoding)
