"""Reading corpora in the formats that people have them in. layouts.py names these, and says what a new one needs."""

import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path

from tts_ds.data.corpus.entry import Entry
from tts_ds.data.corpus.formats import lhotse
from tts_ds.data.corpus.layouts import LAYOUTS, WITH_FIXED_PATHS, WITH_LISTS_ON_TOP
from tts_ds.data.corpus.parsing.folders import walk
from tts_ds.data.corpus.recognise import layout_of_file, layout_of_folder
from tts_ds.data.corpus.roots import rooted
from tts_ds.errors import UserError, suggest

__all__ = ["LAYOUTS", "Corpus", "Entry", "open_corpus"]


@dataclass(frozen=True)
class Corpus:
    """A corpus on disk whose format is known, and whose entries can be read any number of times."""

    # The list, or the folder where there are several.
    path: Path
    layout: str
    encoding: str | None = None
    # The lists to read. This is empty where the layout finds its own lists below `path`.
    lists: tuple[Path, ...] = ()
    # Where the lists' paths start. Unset: it is looked for.
    audio_root: Path | None = None
    # The language of the clips that state none.
    language: str = ""

    def entries(self) -> Iterator[Entry]:
        """Yield the entries of all lists, reading them afresh. Line numbers count on from one list to the next."""
        several = self.path.is_dir()
        top = self.path if several else self.path.parent
        line = 0
        for path in self.lists or self._found_lists():
            before, prefix = line, _path_below(top, path if path.is_dir() else path.parent)
            entries = LAYOUTS[self.layout].read(path, self.encoding)
            if self.audio_root or self.layout not in WITH_FIXED_PATHS:
                entries = rooted(entries, path, self.audio_root)
            folder, within = top, ""
            for entry in entries:
                line = max(line + 1, before + entry.line)
                if entry.folder is not folder:
                    folder, within = (
                        entry.folder,
                        "" if entry.folder is self.audio_root else _path_below(top, entry.folder),
                    )
                if several or entry.origin or line != entry.line:
                    origin = prefix + (entry.origin or f"{path.name}, line {entry.line}")
                    entry = replace(entry, line=line, origin=origin, within=within)
                elif within:
                    entry = replace(entry, within=within)
                yield replace(entry, language=self.language) if self.language and not entry.language else entry

    def _found_lists(self) -> Iterable[Path]:
        found = self._lists_below()
        return lhotse.without_repeats(list(found), self.path) if self.layout == "lhotse" else found

    def _lists_below(self) -> Iterator[Path]:
        for folder in walk(self.path):
            lists = LAYOUTS[self.layout].lists_in(folder, self.encoding)
            yield from lists
            if lists and self.layout in WITH_LISTS_ON_TOP:
                folder.folders.clear()


def open_corpus(
    path: Path, layout: str | None = None, encoding: str | None = None, untranscribed: bool = False
) -> Corpus:
    """Return the corpus in a list file or a folder. Its format is recognised unless `layout` names it.

    With `untranscribed`, a folder that has no list of clips is read as its audio files.
    """
    if layout is not None and layout not in LAYOUTS:
        raise UserError(f"--format {layout} is not a known layout. {suggest(layout, [*LAYOUTS, 'webdataset'])}")
    try:
        if path.is_file():
            if layout in ("vctk", "side-by-side"):
                raise UserError(f"{path} is a file, and the {layout} layout has no list. Give the corpus's folder.")
            return Corpus(path, layout or layout_of_file(path, encoding), encoding, (path,))
        if not path.is_dir():
            problem = "is not a regular file" if path.exists() else "does not exist"
            raise UserError(f"{path} {problem}. Give a corpus's folder, or its list of clips.")
        layout, lists = layout_of_folder(path, layout, encoding, untranscribed)
    except OSError as error:
        raise UserError(f"{path} cannot be read ({error.strerror}). Check its path and permissions.") from error
    return Corpus(lists[0] if len(lists) == 1 else path, layout, encoding, tuple(lists))


@lru_cache(maxsize=8)
def _path_below(top: Path, folder: Path) -> str:
    """Return the path from `top` down to `folder`, with a slash at its end. It is empty if `folder` is not below."""
    parts = Path(os.path.relpath(folder, top)).parts
    return "" if parts[:1] == ("..",) else "".join(f"{part}/" for part in parts)
