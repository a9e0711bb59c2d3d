"""Looking through a corpus's folders, in the same order on every machine."""

import os
import re
import unicodedata
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from tts_ds.data.corpus.entry import AUDIO_SUFFIXES
from tts_ds.errors import UserError

TRAIN = "train"

_EVALUATION = r"val|valid|validation|dev|devel|development|devtest|eval|evaluation|test|testing|tst|h[eo]ld[-_ ]?out"
# Kaldi and ESPnet name a training split for what it lacks, as in tr_no_dev.
_SPLIT = re.compile(
    rf"(?<![a-z])(?:train|training|trn|trainval|(?:no|without)[-_ ]?(?:{_EVALUATION})|(?P<evaluation>{_EVALUATION}))"
    r"(?:set|data|list|split)?s?(?![a-z])"
)
_WORD_START = re.compile(r"(?<=[a-z])(?=[A-Z])")
_NOT_OF_THE_CORPUS = (".", "__MACOSX", "lost+found")


@dataclass(frozen=True)
class Folder:
    """A folder's path, and the sorted names of the files and folders in it."""

    path: Path
    files: list[str]
    folders: list[str]

    @classmethod
    def at(cls, path: Path) -> "Folder":
        """List a folder, without hidden files such as the `._NAME` twins that macOS packs into archives."""
        files: list[str] = []
        folders: list[str] = []
        try:
            with os.scandir(path) as children:
                for child in children:
                    if child.name.startswith(_NOT_OF_THE_CORPUS):
                        continue
                    # A broken link is a missing file, to be counted. A pipe or a device would block its reader.
                    if os.path.isdir(child) if child.is_symlink() else child.is_dir():  # noqa: PTH112
                        folders.append(child.name)
                    elif child.is_symlink() or child.is_file():
                        files.append(child.name)
        except OSError as error:
            raise UserError(f"{path} cannot be read ({error.strerror}). Check its path and permissions.") from error
        return cls(path, sorted(files, key=composed), sorted(folders, key=composed))

    def ending_in(self, *endings: str) -> list[Path]:
        return [self.path / name for name in self.files if name.lower().endswith(endings)]

    def named(self, name: str) -> list[Path]:
        """Return the file whose name in small letters is `name`, as a list that is empty if there is none."""
        return [self.path / file for file in self.files if file.lower() == name][:1]

    def by_stem(self, *endings: str) -> dict[str, str]:
        """Return the files that have one of the endings, by the rest of their name. Of two, the earlier ending wins."""
        found: dict[str, str] = {}
        for ending in reversed(endings):
            found |= {composed(name[: -len(ending)]): name for name in self.files if name.lower().endswith(ending)}
        return found

    @cached_property
    def audio(self) -> dict[str, str]:
        """The names of the folder's audio files, by their stems."""
        return self.by_stem(*AUDIO_SUFFIXES)


def walk(top: Path, above: frozenset[Path] = frozenset()) -> Iterator[Folder]:
    """Yield each folder before the folders in it, which the caller can pass over by clearing `folders`.

    Links are followed, but not in a circle.
    """
    if (real := top.resolve()) not in above:
        folder = Folder.at(top)
        yield folder
        for name in folder.folders:
            yield from walk(top / name, above | {real})


def split_of(name: str) -> str:
    """Return TRAIN for a name or path of a training split, the word such as `dev` for another split, or else ""."""
    matches = list(_SPLIT.finditer(_in_words(name)))
    if not matches:
        return ""
    # The last word decides: train_data_test.txt lists a test split.
    return matches[-1]["evaluation"] or TRAIN


def is_for_evaluation(name: str) -> bool:
    """Return whether a name or path is that of a dev or test split."""
    return split_of(name) not in ("", TRAIN)


def without_split(name: str) -> str:
    """Return a name with a star for its split, so that `train_list.txt` and `val_list.txt` give the same."""
    return _SPLIT.sub("*", _in_words(name))


def _in_words(name: str) -> str:
    return _WORD_START.sub(" ", name).lower()


def composed(name: str) -> str:
    """Return a name in Unicode's composed form (NFC), as macOS stores names decomposed."""
    return unicodedata.normalize("NFC", name)
