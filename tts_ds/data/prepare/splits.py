"""Recognising a corpus's own dev and test splits, which stay out of shards that have its training split.

A clip's split is named by a column, by the path of its list, or by the folders of its audio, in that order. A name in
a path counts only if the path of some clip names the training split at the same depth, so that a speaker called Val
or a user's folder called dev is no split. Names with spaces must also agree in their other words, so that the books
Night Train and Child Development are none.
"""

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache
from pathlib import Path, PurePosixPath

from tts_ds.data.corpus import LAYOUTS, Corpus, Entry
from tts_ds.data.corpus.parsing.folders import TRAIN, Folder, is_for_evaluation, split_of, without_split
from tts_ds.data.prepare.part import Tar
from tts_ds.data.prepare.skipped import EVALUATION_SUBSET
from tts_ds.errors import UserError
from tts_ds.utils.console import log

HOW_TO_KEEP = "To train on them too, add --all-splits."

# These toolkits also name a training split by its size, as in libriheavy_cuts_small beside libriheavy_cuts_dev.
_WITH_A_LIST_FOR_EACH_SPLIT = ("kaldi", "lhotse")
_NOT_OF_A_TITLE = re.compile(r"\.\w+|\b(?:set|data|list|split)s?\b|[\W\d_]")
_ROW_IN_LIST = re.compile(r", (line|row|segment) \d+$")
_COMMON_VOICE_LIST, _COMMON_VOICE_SPLITS = "validated.tsv", ("dev.tsv", "test.tsv")

# Where a split is named: in which of a clip's paths, at what depth, and among which other words.
_Position = tuple[str, int, str]


class Splits:
    """Learns where a corpus names its splits from one pass over its entries, and then marks those to leave out."""

    def __init__(self, corpus: Corpus) -> None:
        self._corpus = corpus
        self._training: set[_Position] = set()
        self._evaluation: set[_Position] = set()
        self._has_listed_clips = False
        self._listed_beside = lru_cache(maxsize=1)(self._read_lists_beside)

    def observe(self, entry: Entry) -> None:
        """Note where this entry's column and paths name a split."""
        for position, split in _named_splits(entry):
            (self._training if split == TRAIN else self._evaluation).add(position)
        if not entry.problem:
            self._training.update(self._implied_training(entry))
        self._has_listed_clips = self._has_listed_clips or bool(self._split_listed_beside(entry))

    @property
    def leaves_clips_out(self) -> bool:
        return self._has_listed_clips or bool(self._training & self._evaluation)

    def marked(self, entry: Entry) -> Entry:
        """Return the entry, with a problem if it is in a dev or test split."""
        if self.leaves_clips_out and (split := self._evaluation_split(entry)):
            return replace(entry, problem=f"it is in the corpus's {split} split", reason=EVALUATION_SUBSET)
        return entry

    def _implied_training(self, entry: Entry) -> list[_Position]:
        """Return the positions at which the entry is for training merely because it names no split there."""
        positions = [] if _splits_in("column", entry.split) else [("column", 0, "")]
        if self._corpus.layout in _WITH_A_LIST_FOR_EACH_SPLIT and not _splits_in("list", listing := _list_of(entry)):
            positions += [("list", depth, "") for depth in range(listing.count("/") + 1)]
        return positions

    def _evaluation_split(self, entry: Entry) -> str | None:
        """Return the name of the dev or test split that the entry is in, or None."""
        telling = [
            (position[0], split)
            for position, split in _named_splits(entry)
            if position in self._training and position in self._evaluation
        ]
        for kind, split in telling:
            if kind == telling[0][0] and split != TRAIN:
                return split
        return self._split_listed_beside(entry)

    def _split_listed_beside(self, entry: Entry) -> str | None:
        """Return the dev or test split of a clip whose list holds all splits, if a list beside that names the clip."""
        # Common Voice has a list for each language. Otherwise such a list is the corpus's only one.
        listing = _list_of(entry) if self._corpus.layout == "common-voice" else ""
        return self._listed_beside(listing).get(entry.audio)

    def _read_lists_beside(self, listing: str) -> dict[str, str]:
        main, read = self._corpus.path / listing, LAYOUTS[self._corpus.layout].read
        splits: dict[str, str] = {}
        if main.name.lower() == _COMMON_VOICE_LIST:
            for path in filter(_has_rows, map(main.with_name, _COMMON_VOICE_SPLITS)):
                splits |= {entry.audio: path.stem for entry in read(path, self._corpus.encoding)}
        for path in _evaluation_lists_beside(main):
            # A file of such a name need not be a list.
            with suppress(UserError):
                splits |= {entry.audio: split_of(path.name) for entry in read(path, self._corpus.encoding)}
        splits.pop("", None)
        return splits


def training_tars(tars: Sequence[Tar]) -> list[Tar]:
    """Return the tars without those of a dev or test split that lies beside a training split."""
    named = [_splits_in("tar", tar.location.partition("?")[0]) for tar in tars]
    training = {position for of_tar in named for position, split in of_tar if split == TRAIN}
    kept, left_out = [], []
    for tar, of_tar in zip(tars, named, strict=True):
        if any(position in training and split != TRAIN for position, split in of_tar):
            left_out.append(tar)
        else:
            kept.append(tar)
    if left_out:
        example = left_out[0].location
        log.info(f"{len(left_out):,} tars of dev and test splits, such as {example}, are left out. {HOW_TO_KEEP}")
    return kept or list(tars)


def _evaluation_lists_beside(main: Path) -> list[Path]:
    """Return the lists of dev and test splits that lie beside a metadata file, if that of a training split does too."""
    if main.stem.lower() != "metadata" or not main.is_file():
        return []
    folder = Folder.at(main.parent)
    # A text file beside an audio file of its name is that clip's transcript.
    paths = [path for path in folder.ending_in(main.suffix.lower(), ".txt") if path.stem not in folder.audio]
    has_training = any(split_of(path.name) == TRAIN for path in paths)
    return [path for path in paths if has_training and is_for_evaluation(path.name)]


def _named_splits(entry: Entry) -> list[tuple[_Position, str]]:
    """Return each split that the entry's column, list path or audio folders name, with where it is named."""
    audio_folder = (entry.within + entry.audio.replace("\\", "/").removeprefix("./")).rpartition("/")[0]
    return [
        *_splits_in("column", entry.split),
        *_splits_in("list", _list_of(entry)),
        *_splits_in("audio", audio_folder),
    ]


def _list_of(entry: Entry) -> str:
    """Return the path of the entry's list within the corpus. It is empty where the corpus is one list."""
    if row := _ROW_IN_LIST.search(entry.origin):
        return entry.origin[: row.start()]
    # The clip has a text file of its own, whose name may hold any word.
    return entry.origin.rpartition("/")[0]


@lru_cache(maxsize=1024)
def _splits_in(kind: str, path: str) -> tuple[tuple[_Position, str], ...]:
    """Return each split that a name in the path stands for, with the kind of path and the name's depth."""
    found = []
    for depth, name in enumerate(PurePosixPath(path).parts):
        if split := split_of(name):
            title = _NOT_OF_A_TITLE.sub("", without_split(name)) if " " in name and kind != "column" else ""
            found.append(((kind, depth, title), split))
    return tuple(found)


def _has_rows(path: Path) -> bool:
    """Return whether a list has a row below its header. A small language has no clips in some of its lists."""
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return bool(file.readline() and file.readline().strip())
