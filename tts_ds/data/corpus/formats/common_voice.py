"""Common Voice: `validated.tsv`, with `client_id`, `path`, `sentence` and `locale`, beside `clips/`. Quotes are text.

The other tables are parts of that one, or hold clips that no listener has approved. One is read when it is given.
"""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from tts_ds.data.corpus.entry import Entry
from tts_ds.data.corpus.parsing.columns import plain_name
from tts_ds.data.corpus.parsing.folders import Folder
from tts_ds.data.corpus.parsing.lines import Line
from tts_ds.data.corpus.parsing.shape import find_shape
from tts_ds.data.corpus.parsing.table import read_table


def lists_in(folder: Folder, encoding: str | None) -> list[Path]:
    return folder.named("validated.tsv")


def recognises(head: list[Line]) -> bool:
    shape = find_shape(head)
    return shape is not None and {"clientid", "path", "sentence"} <= set(map(plain_name, shape.header))


def read(path: Path, encoding: str | None) -> Iterator[Entry]:
    has_clips = (path.parent / "clips").is_dir()
    for entry in read_table(path, encoding, csv_quoting=False):
        is_bare_name = entry.audio and "/" not in entry.audio and "\\" not in entry.audio
        yield replace(entry, audio=f"clips/{entry.audio}") if has_clips and is_bare_name else entry
