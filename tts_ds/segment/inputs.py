"""The recordings in a folder, and the texts that lie beside each."""

import re
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import langcodes

from tts_ds.data.corpus.entry import AUDIO_SUFFIXES
from tts_ds.data.corpus.parsing.folders import Folder, composed, walk
from tts_ds.errors import UserError
from tts_ds.text.languages import language_tag, takes_in
from tts_ds.utils.console import log, printable

_MEDIA = (*AUDIO_SUFFIXES, ".m4b", ".oga", ".mkv", ".mov", ".m4v")
# Where a recording has several texts in one language, the one whose ending comes first here is taken.
_TEXTS = (".srt", ".vtt", ".txt")
# This text serves every recording in its folder that has none, unless a recording is named `book` too.
BOOK = "book.txt"


class RecordingError(Exception):
    """A fault that keeps a whole recording from giving any clip. `reason` is a short name to count by."""

    def __init__(self, reason: str, detail: str) -> None:
        super().__init__(detail)
        self.reason = reason


@dataclass(frozen=True)
class Input:
    """A recording to cut, with the texts that lie beside it."""

    path: Path
    # Its path below RECORDINGS.
    name: str
    # Each text's path, and the language in its name, as in talk.de.srt. That is empty if the name has none.
    texts: tuple[tuple[Path, str], ...] = ()

    def text(self, language: str) -> tuple[Path, str] | None:
        """Return the text to use and its language, which may be unknown, or None if the recording has no text."""
        fitting = [(path, tag) for path, tag in self.texts if not (language and tag) or _is_same(tag, language)]
        if self.texts and not fitting:
            raise RecordingError("other_language", f"its text is {self.texts[0][0].name}, and --language is {language}")
        if len(tags := sorted({tag.partition("-")[0] for _, tag in fitting if tag})) > 1:
            raise RecordingError(
                "several_texts", f"it has texts in {', '.join(tags)}. Name the spoken one with --language"
            )
        return (fitting[0][0], language or fitting[0][1]) if fitting else None

    def size(self) -> int:
        return self.stamp()[0][1]

    def stamp(self) -> list[list[int]]:
        """Return the modification time and the size of the recording and of each of its texts."""
        stamps = []
        for path in (self.path, *(path for path, _ in self.texts)):
            stamps.append([0, 0])
            with suppress(OSError):
                stamps[-1] = [(status := path.stat()).st_mtime_ns, status.st_size]
        return stamps


def find_inputs(top: Path) -> list[Input]:
    """Return the recordings at any depth below a folder, or the one that `top` itself is."""
    if top.is_file():
        found = [recording for recording in _in_folder(Folder.at(top.parent), top.parent) if recording.path == top]
    elif top.is_dir():
        found = [recording for folder in walk(top) for recording in _in_folder(folder, top)]
    else:
        raise UserError(f"{top} does not exist. Give a folder of recordings.")
    if not found:
        raise UserError(f"{top} holds no recording. These kinds are read: {' '.join(_MEDIA)}.")
    return found


def _in_folder(folder: Folder, top: Path) -> Iterator[Input]:
    """Yield the recordings of one folder, each with the texts whose names start with its name."""
    media, texts = folder.ending_in(*_MEDIA), defaultdict(list)
    names = {_key(name) for path in media for name in (path.stem, path.name)}
    candidates: list[Path] = []
    for ending in _TEXTS:
        candidates += sorted(folder.ending_in(ending), key=lambda path: len(path.name))
    for path in candidates:
        parts, is_subtitles = _key(path.stem).split("."), path.suffix.lower() != ".txt"
        size = next((size for size in range(len(parts), 0, -1) if ".".join(parts[:size]) in names), 0)
        tag = next(filter(None, map(_language_named, parts[size:])), "")
        # talk.notes.txt is no transcript. But talk.srt.txt is, as Notepad adds its own ending to a name.
        is_plainly_named = all(f".{part}" in _TEXTS for part in parts[size:])
        if size and (tag or is_subtitles or is_plainly_named):
            texts[".".join(parts[:size])].append((path, tag))
        elif is_subtitles and media:
            log.warning(printable(f"{path} is not used, as no recording beside it has its name.", None))
    book = [(path, "") for path in folder.named(BOOK) if _key(path.stem) not in names]
    for path in media:
        beside = [*texts[_key(path.stem)], *texts[_key(path.name)]] or book
        yield Input(path, composed(str(path.relative_to(top))), tuple(beside))


def _language_named(part: str) -> str:
    """Return the tag of the language that a part of a file name stands for, such as pt-BR, ger or English.

    Any word may be a rare language's code, so only common languages count. Other words give an empty string.
    """
    tag = language_tag(part.removesuffix("-orig")) or ""
    if len(tag.partition("-")[0]) != 2:
        return ""
    return tag if len(re.split("[-_]", part)[0]) <= 3 or langcodes.get(tag).language_name().lower() == part else ""


def _key(name: str) -> str:
    return composed(name).casefold()


def _is_same(tag: str, other: str) -> bool:
    return takes_in(tag, other) or takes_in(other, tag)
