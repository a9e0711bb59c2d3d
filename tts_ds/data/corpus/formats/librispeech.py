"""LibriSpeech: `SPEAKER/CHAPTER/*.trans.txt` with lines of `ID TEXT`, beside `ID.flac`."""

from collections.abc import Iterator
from pathlib import Path

from tts_ds.data.corpus.entry import Entry, entry_of
from tts_ds.data.corpus.parsing.folders import Folder
from tts_ds.data.corpus.parsing.keyed import read_keyed


def lists_in(folder: Folder, encoding: str | None) -> list[Path]:
    return folder.ending_in(".trans.txt")


def read(path: Path, encoding: str | None) -> Iterator[Entry]:
    folder = Folder.at(path.parent)
    for number, fields in read_keyed(path, encoding):
        key = fields.get("audio", "")
        yield entry_of(number, folder.path, fields | {"audio": folder.audio.get(key, key)})
