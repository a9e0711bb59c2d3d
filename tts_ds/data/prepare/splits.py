"""Recognising a corpus's own dev and test splits, which stay out of shards that have its training split.

A clip's split is named by a column, by the path of its list, or by the folders of its audio, in that order. A name in
a path counts only if the path of some clip names the training split at the same depth, so that a speaker called Val
or a user's folder called dev is no split.
"""

import re
from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache
from pathlib import Path, PurePosixPath

from tts_ds.data.corpus import LAYOUTS, Corpus, Entry
from tts_ds.data.prepare.part import Tar
from tts_ds.data.prepare.skipped import EVALUATION_SUBSET
from tts_ds.utils.console import log

HOW_TO_KEEP = "To train on them too, add --all-splits."

_TRAIN = "train"
_NAMES = re.compile(
    r"(?<![a-z])(?:(?P<train>train|training|trn|trainval)"
    r"|val|valid|validation|dev|devel|development|devtest|eval|evaluation|test|testing|tst|h[eo]ld[-_ ]?out)"
    r"(?:set|data|list|split)?s?(?![a-z])"
)
_WORD_START = re.compile(r"(?<=[a-z])(?=[A-Z])")
_ROW_IN_LIST = re.compile(r", (line|row|segment) \d+$")
_COMMON_VOICE_LIST, _COMMON_VOICE_SPLITS = "validated.tsv", ("dev.tsv", "test.tsv")

# Where a split is named: in which of a clip's paths, and at what depth.
_Position = tuple[str, int]


class Splits:
    """Learns where a corpus names its splits from one pass over its entries, and then marks those to leave out."""

    def __init__(self, corpus: Corpus) -> None:
        self._corpus = corpus
        self._training: set[_Position] = set()
        self._evaluation: set[_Position] = set()
        self._is_common_voice = False
        self._common_voice_splits = lru_cache(maxsize=1)(self._read_common_voice_splits)

    def observe(self, entry: Entry) -> None:
        """Note where this entry's column and paths name a split."""
        for position, split in _named_splits(entry):
            (self._training if split == _TRAIN else self._evaluation).add(position)
        self._is_common_voice = self._is_common_voice or bool(self._common_voice_split(entry))

    @property
    def leaves_clips_out(self) -> bool:
        return self._is_common_voice or bool(self._training & self._evaluation)

    def marked(self, entry: Entry) -> Entry:
        """Return the entry, with a problem if it is in a dev or test split."""
        if self.leaves_clips_out and (split := self._evaluation_split(entry)):
            return replace(entry, problem=f"it is in the corpus's {split} split", reason=EVALUATION_SUBSET)
        return entry

    def _evaluation_split(self, entry: Entry) -> str | None:
        """Return the name of the dev or test split that the entry is in, or None."""
        telling = [
            (position[0], split)
            for position, split in _named_splits(entry)
            if position in self._training and position in self._evaluation
        ]
        for kind, split in telling:
            if kind == telling[0][0] and split != _TRAIN:
                return split
        return self._common_voice_split(entry)

    def _common_voice_split(self, entry: Entry) -> str | None:
        """Return `dev` or `test` for a Common Voice clip that is in such a list.

        Its main list holds every approved clip, and the lists beside it name those for evaluation.
        """
        if self._corpus.layout != "common-voice":
            return None
        return self._common_voice_splits(_list_of(entry)).get(entry.audio)

    def _read_common_voice_splits(self, listing: str) -> dict[str, str]:
        main = self._corpus.path / listing
        splits: dict[str, str] = {}
        if main.name.lower() == _COMMON_VOICE_LIST:
            for path in filter(_has_rows, map(main.with_name, _COMMON_VOICE_SPLITS)):
                for entry in LAYOUTS["common-voice"].read(path, self._corpus.encoding):
                    splits[entry.audio] = path.stem
        return splits


def training_tars(tars: Sequence[Tar]) -> list[Tar]:
    """Return the tars without those of a dev or test split that lies beside a training split."""
    named = [_splits_in("tar", tar.location.partition("?")[0]) for tar in tars]
    training = {position for of_tar in named for position, split in of_tar if split == _TRAIN}
    kept, left_out = [], []
    for tar, of_tar in zip(tars, named, strict=True):
        if any(position in training and split != _TRAIN for position, split in of_tar):
            left_out.append(tar)
        else:
            kept.append(tar)
    if left_out:
        example = left_out[0].location
        log.info(f"{len(left_out):,} tars of dev and test splits, such as {example}, are left out. {HOW_TO_KEEP}")
    return kept or list(tars)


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
        # The last word decides: train_data_test.txt lists a test split.
        if matches := list(_NAMES.finditer(_WORD_START.sub(" ", name).lower())):
            found.append(((kind, depth), _TRAIN if matches[-1][_TRAIN] else matches[-1][0]))
    return tuple(found)


def _has_rows(path: Path) -> bool:
    """Return whether a list has a row below its header. A small language has no clips in some of its lists."""
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return bool(file.readline() and file.readline().strip())
