"""Corpora as people have them. A layout is a module with `recognises` and `read`, named in LAYOUTS."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from tts_ds.data.corpus import audio_folder, ljspeech, pipe_list
from tts_ds.data.corpus.entry import Entry
from tts_ds.data.corpus.lines import read_head
from tts_ds.data.corpus.table import not_a_list
from tts_ds.errors import UserError, suggest

__all__ = ["LAYOUTS", "Corpus", "Entry", "open_corpus"]

# The first that recognises a list reads it.
LAYOUTS = {"audio-folder": audio_folder, "ljspeech": ljspeech, "pipe": pipe_list}

_LIST_SUFFIXES = (".csv", ".jsonl", ".tsv", ".txt", ".psv", ".list")
_NOT_LISTS = ("readme", "license", "licence", ".")
_MOST_LISTS_SHOWN = 5


@dataclass(frozen=True)
class Corpus:
    path: Path
    layout: str
    encoding: str | None = None

    def entries(self) -> Iterator[Entry]:
        """Streams the list afresh, in its own order."""
        return LAYOUTS[self.layout].read(self.path, self.encoding)


def open_corpus(path: Path, layout: str | None = None, encoding: str | None = None) -> Corpus:
    """The corpus in a list file, or in the folder that holds one."""
    if layout is not None and layout not in LAYOUTS:
        raise UserError(f"--format {layout} is not a known layout. {suggest(layout, LAYOUTS)}")
    try:
        if not path.is_dir() and not path.is_file():
            problem = "is not a regular file" if path.exists() else "does not exist"
            raise UserError(f"{path} {problem}. Give a corpus's folder, or its list of clips.")
        file = _list_in(path) if path.is_dir() else path
    except OSError as error:
        raise UserError(f"{path} cannot be read ({error.strerror}). Check its path and permissions.") from error
    head = read_head(file, encoding)
    layout = layout or next((name for name, module in LAYOUTS.items() if module.recognises(head)), None)
    if layout is None:
        raise not_a_list(file, head)
    return Corpus(file, layout, encoding)


def _list_in(folder: Path) -> Path:
    lists = sorted(
        path
        for path in folder.iterdir()
        if path.suffix.lower() in _LIST_SUFFIXES and not path.name.lower().startswith(_NOT_LISTS) and path.is_file()
    )
    lists = [path for path in lists if path.stem.lower() == "metadata"] or lists
    if len(lists) == 1:
        return lists[0]
    if lists:
        names = ", ".join(path.name for path in lists[:_MOST_LISTS_SHOWN])
        raise UserError(f"{folder} has {len(lists)} files that could be its list ({names}). Give the list's own path.")
    below = sorted(str(path) for path in islice(folder.glob("*/metadata.*"), _MOST_LISTS_SHOWN))
    fix = f"Give one of {', '.join(below)}." if below else "Add a metadata.csv with lines of audio_file|text."
    raise UserError(f"{folder} has no list of clips. {fix}")
