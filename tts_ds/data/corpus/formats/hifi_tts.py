"""Hi-Fi TTS: NeMo manifests named `SPEAKER_manifest_clean_train.json`. Only that name tells the speaker."""

import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from tts_ds.data.corpus.entry import Entry
from tts_ds.data.corpus.parsing.folders import Folder
from tts_ds.data.corpus.parsing.json_lines import read_json_lines

_NAME = re.compile(r"\d+_manifest_(clean|other)_(train|dev|test)\.json")


def lists_in(folder: Folder, encoding: str | None) -> list[Path]:
    return [folder.path / name for name in folder.files if _NAME.fullmatch(name)]


def read(path: Path, encoding: str | None) -> Iterator[Entry]:
    speaker = path.name.partition("_")[0]
    for entry in read_json_lines(path, encoding):
        yield replace(entry, speaker=entry.speaker or speaker, language=entry.language or "en")
