"""The list that `tts-ds segment` writes: `segments.jsonl`, whose lines point into long recordings."""

import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from tts_ds.data.corpus.entry import Entry
from tts_ds.data.corpus.parsing.folders import Folder
from tts_ds.data.corpus.parsing.json_lines import read_json_lines

# The first format numbered the speakers within each recording, as in `talk.flac#2`, and never compared them.
_NAMED_BY_RECORDING = re.compile(r".+#\d+")


def lists_in(folder: Folder, encoding: str | None) -> list[Path]:
    return folder.named("segments.jsonl")


def read(path: Path, encoding: str | None) -> Iterator[Entry]:
    """Yield the clips of a `segments.jsonl`.

    A speaker who is named after one recording may be in others too, and so is not marked as a distinct voice.
    """
    for entry in read_json_lines(path, encoding):
        if "model_labelled" in entry.numbers and _NAMED_BY_RECORDING.fullmatch(entry.speaker):
            entry = replace(entry, numbers={**entry.numbers, "distinct_voice": 0.0})
        yield entry
