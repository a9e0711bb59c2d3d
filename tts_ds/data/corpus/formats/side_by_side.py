"""Files side by side: `NAME.wav` with its text in `NAME.txt`, `NAME.lab` or `NAME.wav.txt`, in folders of any depth."""

import re
from collections.abc import Iterator
from dataclasses import replace
from itertools import islice
from pathlib import Path

from tts_ds.data.corpus.entry import Entry, entry_of
from tts_ds.data.corpus.parsing.folders import Folder, composed
from tts_ds.data.corpus.parsing.lines import read_lines

_NOT_TRANSCRIPTS = ("readme", "license", "licence")
_MOST_LINES = 1000
# A row of an HTK, Festival, TIMIT or Audacity label file.
_TIMED = re.compile(r"\d+(\.\d+)?\s+\d+(\.\d+)?\s+\S+")


def has_pairs(folder: Folder) -> bool:
    """Return whether the folder has an audio file and a text file of the same name."""
    texts = _texts(folder)
    return bool(texts) and not texts.keys().isdisjoint(folder.audio)


def lists_in(folder: Folder, encoding: str | None) -> list[Path]:
    """Return the folder itself if it has audio, even without texts, so that such clips are counted as skipped."""
    return [folder.path] if folder.audio else []


def read(path: Path, encoding: str | None) -> Iterator[Entry]:
    folder = Folder.at(path)
    texts = _texts(folder)
    for stem in sorted(folder.audio.keys() | texts.keys()):
        if stem in folder.audio or not stem.lower().startswith(_NOT_TRANSCRIPTS):
            yield entry_of_pair(path, folder.audio.get(stem, stem + ".wav"), texts.get(stem), encoding)


def entry_of_pair(folder: Path, audio: str, text_file: str | None, encoding: str | None, speaker: str = "") -> Entry:
    """Return the entry of an audio file whose text is in a file of its own, or is missing."""
    lines = []
    if text_file and (folder / text_file).is_file():
        lines = [line.strip(" \t\0\x1a") for _, line in islice(read_lines(folder / text_file, encoding), _MOST_LINES)]
    said = [line for line in lines if line and not line.startswith("```")]
    fields = {"audio": audio, "text": " ".join(said), "speaker": speaker}
    if len(lines) == _MOST_LINES:
        fields["problem"] = f"its text has {_MOST_LINES} lines or more"
    elif sum(bool(_TIMED.match(line)) for line in said) * 2 > len(said) and (len(said) > 1 or said[0][:2] == "0 "):
        fields["problem"] = "it holds timed labels, not a transcript. Put the plain text in a .txt file"
    return replace(entry_of(1, folder, fields), origin=text_file or audio)


def _texts(folder: Folder) -> dict[str, str]:
    """Return the names of the folder's text files, by the stem of the audio file that each belongs to."""
    texts = folder.by_stem(".txt", ".lab")
    if not texts:
        return texts
    # NAME.wav.txt belongs to NAME.wav, unless there is a NAME.wav.wav.
    for stem, name in folder.audio.items():
        if composed(name) not in folder.audio and (longer := texts.pop(composed(name), None)):
            texts.setdefault(stem, longer)
    return texts
