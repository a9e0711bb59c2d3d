"""MLS: `transcripts.txt` of `SPEAKER_BOOK_N<tab>text`, and `audio/SPEAKER/BOOK/ID.flac` or `.opus`."""

import re
from collections.abc import Iterator
from pathlib import Path

from tts_ds.data.corpus.entry import Entry, entry_of
from tts_ds.data.corpus.parsing.folders import Folder
from tts_ds.data.corpus.parsing.keyed import first_id, read_keyed
from tts_ds.text.languages import language_tag


def lists_in(folder: Folder, encoding: str | None) -> list[Path]:
    """Return the folder's MLS `transcripts.txt`. Other corpora have a file of that name too, but not MLS's IDs."""
    paths = folder.named("transcripts.txt")
    return [path for path in paths if re.fullmatch(r"\d+_\d+_\d+", first_id(path, encoding)[1])]


def read(path: Path, encoding: str | None) -> Iterator[Entry]:
    folder = path.parent
    # Only the name of the download tells the language: mls_german_opus/train/transcripts.txt.
    download = re.match(r"mls_([a-z]+)", folder.resolve().parent.name.lower())
    language = (language_tag(download[1]) if download else "") or ""
    for number, fields in read_keyed(path, encoding):
        if key := fields.get("audio"):
            fields["audio"] = "/".join(["audio", *key.split("_")[:2], key])
        yield entry_of(number, folder, fields | {"language": language})
