"""LibriTTS: `SPEAKER/CHAPTER/ID.wav`, with `*.trans.tsv` of `ID, raw, normalised`, or `ID.normalized.txt`, or both."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from tts_ds.data.corpus.entry import Entry, entry_of
from tts_ds.data.corpus.formats.side_by_side import entry_of_pair
from tts_ds.data.corpus.parsing.folders import Folder
from tts_ds.data.corpus.parsing.keyed import read_keyed

_TABLE, _SINGLE = ".trans.tsv", ".normalized.txt"


def lists_in(folder: Folder, encoding: str | None) -> list[Path]:
    return [folder.path] if folder.ending_in(_TABLE, _SINGLE) else []


def read(path: Path, encoding: str | None) -> Iterator[Entry]:
    """Yield the entries of a chapter's folder, or of its table alone.

    A table is preferred to the single text files, since it saves opening a file for each clip.
    """
    folder = Folder.at(path if path.is_dir() else path.parent)
    unlisted = folder.by_stem(_SINGLE) if path.is_dir() else {}
    for table in folder.ending_in(_TABLE) if path.is_dir() else [path]:
        for number, fields in read_keyed(table, encoding, two_texts=True):
            key = fields.get("audio", "")
            unlisted.pop(key, None)
            entry = entry_of(number, folder.path, fields | {"audio": folder.audio.get(key, key)})
            yield replace(entry, origin=f"{table.name}, line {number}")
    for key, name in unlisted.items():
        yield entry_of_pair(folder.path, folder.audio.get(key, key), name, encoding, speaker=key.partition("_")[0])
