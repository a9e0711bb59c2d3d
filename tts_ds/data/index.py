"""The index of a folder of shards: where each clip lies and what the plan needs to know about it.

    SHARDS/
      shard-000000.tar ...   plain WebDataset tars of KEY.flac (or the source's compressed audio) and KEY.json
      index/COLUMN.npy       one memory-mapped array for each of COLUMNS, with a row for each clip
      index/texts.json       a sample of the training transcripts, for BPE and unigram tokenizers
      index/speakers.json    the speakers' names, by number
      skipped.tsv            the clips that `prepare` left out, and why
      index.json             the Summary; written last, so a folder without it is unfinished

Rows follow the order of the shards, and the order of the clips in each.
"""

import dataclasses
import json
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tts_ds.errors import UserError

FORMAT_VERSION = 1
SUMMARY_FILE = "index.json"
TEXTS_FILE = "index/texts.json"

COLUMNS: dict[str, type[np.generic]] = {
    "offset": np.uint64,  # of the clip's first tar header
    "size": np.uint32,  # from there to the end of its last member, padded to a tar block
    "checksum": np.uint32,  # CRC-32 of those bytes
    "milliseconds": np.uint32,  # of the decoded audio
    "characters": np.uint16,  # of the text
    "speaker": np.uint32,  # a place in index/speakers.json
    "language": np.uint16,  # a place in Summary.languages
    "quality": np.float32,  # the corpus's own score, or NaN
    "audio_hash": np.uint64,  # of the audio, to find it again in other shards
    "source_hash": np.uint64,  # rng.key_of(source), for exclusion lists
    "held_out": np.bool_,
}


def column_file(name: str) -> str:
    return f"index/{name}.npy"


@dataclass(frozen=True)
class Shard:
    name: str
    clips: int
    size: int


@dataclass(frozen=True)
class Summary:
    """The content of index.json. Counts include the held-out clips."""

    sample_rate: int
    clips: int
    seconds: float
    held_out: int
    speakers: int
    languages: list[str]
    shards: list[Shard]
    # How often each character occurs in the transcripts.
    symbols: dict[str, int]
    # A hash of the clips, their order and the held-out set, and not of where the folder is.
    fingerprint: str
    skipped: dict[str, int] = field(default_factory=dict)
    version: int = FORMAT_VERSION

    def to_json(self) -> str:
        return json.dumps(dataclasses.asdict(self), ensure_ascii=False, indent=1)


class Index:
    """A prepared folder, opened for reading. Columns are mapped, so ranks on a node share their memory."""

    def __init__(self, location: str | Path) -> None:
        self.location = str(location)
        self.summary = self._read_summary()
        self._first_rows = np.cumsum([0, *(shard.clips for shard in self.summary.shards)])
        self._columns: dict[str, NDArray[Any]] = {}

    def __len__(self) -> int:
        return self.summary.clips

    def __getitem__(self, column: str) -> NDArray[Any]:
        if column not in self._columns:
            path = Path(self.location, column_file(column))
            try:
                values = np.load(path, mmap_mode="r", allow_pickle=False)
            except (OSError, ValueError, EOFError) as error:
                raise self._damaged(path, error) from error
            if values.shape != (len(self),):
                raise self._damaged(path, f"it should have {len(self)} rows")
            self._columns[column] = np.asarray(values)
        return self._columns[column]

    def shard_numbers(self, rows: NDArray[np.integer]) -> NDArray[np.intp]:
        return np.searchsorted(self._first_rows, rows, side="right") - 1

    def shard_location(self, number: int) -> str:
        return str(Path(self.location, self.summary.shards[number].name))

    @cached_property
    def held_out_rows(self) -> NDArray[np.intp]:
        return np.flatnonzero(self["held_out"])

    def sample_texts(self) -> list[str]:
        return self._read_json(TEXTS_FILE)

    def _read_summary(self) -> Summary:
        folder = Path(self.location)
        if not (folder / SUMMARY_FILE).is_file():
            problem = f"has no {SUMMARY_FILE}, so it is not a finished folder of shards"
            raise UserError(
                f"{folder} {problem if folder.exists() else 'does not exist'}. "
                "Make shards with `tts-ds prepare CORPUS SHARDS`, and give the SHARDS folder here."
            )
        fields = self._read_json(SUMMARY_FILE)
        try:
            if fields["version"] > FORMAT_VERSION:
                raise UserError(f"{folder} has index format {fields['version']}, from a newer tts_ds. Upgrade tts_ds.")
            return Summary(**fields | {"shards": [Shard(**shard) for shard in fields["shards"]]})
        except (KeyError, TypeError) as error:
            raise self._damaged(folder / SUMMARY_FILE, repr(error)) from error

    def _read_json(self, name: str) -> Any:
        path = Path(self.location, name)
        try:
            return json.loads(path.read_bytes())
        except (OSError, ValueError) as error:
            raise self._damaged(path, error) from error

    @staticmethod
    def _damaged(path: Path, cause: object) -> UserError:
        return UserError(f"{path} cannot be read ({cause}). Copy the shards again, or run `tts-ds prepare` anew.")
