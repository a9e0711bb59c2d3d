"""The index of a folder of shards: where each clip lies and what the sampler needs to know about it.

    SHARDS/
      shard-000000.tar ...   plain WebDataset tars of KEY.flac (or the source's compressed audio) and KEY.json
      index/COLUMN.npy       one memory-mapped array for each of COLUMNS, with a row for each clip
      index/utterance_hash.npy   likewise, from format 3 on
      index/texts.json       a sample of the training transcripts, for BPE and unigram tokenizers
      index/speakers.json    the speakers' names, by number
      features/              what `encode` has added: see features.py
      scores/                what `score` has added: see scores.py
      skipped.tsv            the clips that `prepare` left out, and why
      index.json             the Summary; written last, so a folder without it is unfinished

Rows follow the order of the shards, and the order of the clips in each.
"""

import dataclasses
import itertools
import json
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tts_ds.config.schema import DataConfig
from tts_ds.data.format import storage
from tts_ds.data.format.cache import cache_folder, local_copy
from tts_ds.errors import UserError, check_version
from tts_ds.features import Features
from tts_ds.utils import documents, rng
from tts_ds.utils.files import user_path

FORMAT_VERSION = 3
SUMMARY_FILE = "index.json"
TEXTS_FILE = "index/texts.json"
SPEAKERS_FILE = "index/speakers.json"
_DEFAULTS = DataConfig()
# A mistyped address should not take as long to report as an outage in mid-run.
_OPENING_SECONDS = 15
_PIECE_BYTES = 32 << 20
_MOST_ROWS_IN_MEMORY = 1 << 20

COLUMNS: dict[str, type[np.generic]] = {
    "offset": np.uint64,  # of the clip's first tar header
    "size": np.uint32,  # from there to the end of its last member, padded to a tar block
    "checksum": np.uint32,  # CRC-32 of those bytes
    "milliseconds": np.uint32,  # of the decoded audio
    "characters": np.uint16,  # of the text
    "speaker": np.uint32,  # an index into the list in index/speakers.json
    "language": np.uint16,  # an index into Summary.languages
    "quality": np.float32,  # the corpus's own score, or NaN
    "audio_hash": np.uint64,  # of the audio, to find it again in other shards
    "source_hash": np.uint64,  # rng.key_of(source), for exclusion lists
    "held_out": np.bool_,
}
# A uint64 column that shards of formats 1 and 2 lack: a hash of the speaker's name and the words, to find other takes.
UTTERANCE_HASH = "utterance_hash"


def column_file(name: str) -> str:
    """Return the path of a column's file, relative to the folder of shards."""
    return f"index/{name}.npy"


@dataclass(frozen=True)
class Shard:
    """A tar of a corpus, with its number of clips and its size in bytes."""

    # A file in the folder, or the whole path or URL of a tar that was indexed where it lies.
    name: str
    clips: int
    size: int


@dataclass(frozen=True)
class Summary:
    """The content of index.json: the totals, tars and fingerprint of a folder of shards.

    Counts include validation clips.
    """

    # The default sample rate of a run. Single clips may have lower rates.
    sample_rate: int
    clips: int
    seconds: float
    held_out: int
    speakers: int
    languages: list[str]
    shards: list[Shard]
    # How often each character occurs in the transcripts.
    symbols: dict[str, int]
    # A hash of the clips, their order and the validation set, and not of where the folder is.
    fingerprint: str
    skipped: dict[str, int] = field(default_factory=dict)
    # The speakers whose clips are all held out, if `prepare` was asked to hold out whole speakers.
    held_out_speakers: list[str] = field(default_factory=list)
    # The seconds of audio at each sample rate, where a clip counts at the lower of its recorded and its stored rate.
    # Format 1 knows only `sample_rate`.
    seconds_by_rate: dict[str, float] = field(default_factory=dict)
    # The kind of each array that the tars hold, by its name, where that is known.
    features: dict[str, Features] = field(default_factory=dict)
    has_audio: bool = True
    # The corpus's own numeric columns: see scores.py.
    columns: list[str] = field(default_factory=list)
    has_utterance_hashes: bool = False
    version: int = FORMAT_VERSION

    def to_json(self) -> str:
        return json.dumps(dataclasses.asdict(self), ensure_ascii=False, indent=1)


class Index:
    """A prepared folder, opened for reading. Columns are mapped, so ranks on a node share their memory."""

    def __init__(self, location: str | Path, data: DataConfig = _DEFAULTS) -> None:
        """Open the folder or URL `location`.

        The keys in `data` say how long to wait for it, and where to keep a copy of a remote index.
        """
        self.location = str(location) if storage.is_remote(str(location)) else str(user_path(location))
        self._data = data
        described = self._read_summary_file()
        self.summary = self._parse_summary(described)
        self._copies = cache_folder(data.cache_dir) / "indexes" / f"{rng.key_of(self.location, described.hex()):016x}"
        self._first_rows = np.cumsum([0, *(shard.clips for shard in self.summary.shards)])
        self._columns: dict[str, NDArray[Any]] = {}

    def __getstate__(self) -> dict[str, Any]:
        """Leave the columns out of a pickle. A worker maps them for itself, and so shares their memory."""
        return vars(self) | {"_columns": {}}

    def __len__(self) -> int:
        return self.summary.clips

    def __getitem__(self, column: str) -> NDArray[Any]:
        return self.array(column_file(column))

    def array(self, column: str, rows: int | None = None) -> NDArray[Any]:
        """Map a .npy file of the folder into memory. It must have a row for each clip, unless `rows` says otherwise."""
        rows = len(self) if rows is None else rows
        if column not in self._columns:
            path = self._local(column)
            try:
                values = np.load(path, mmap_mode="r", allow_pickle=False)
            except (OSError, ValueError, EOFError) as error:
                if storage.is_remote(self.location):
                    path.unlink(missing_ok=True)  # this node's copy, which would outlive a repair
                raise self._damaged(path, error) from error
            if values.shape[:1] != (rows,):
                raise self._damaged(path, f"it should have {rows} rows")
            self._columns[column] = np.asarray(values)
        return self._columns[column]

    def derived_column(
        self, name: str, dtype: type[np.generic], pieces: Callable[[], Iterable[NDArray[Any]]]
    ) -> NDArray[Any]:
        """Return a column that follows from the index alone, and that `pieces` works out.

        For a large index it is worked out once on each node, kept in the cache folder and mapped into memory.
        """
        if len(self) > _MOST_ROWS_IN_MEMORY:
            path = self._copies / f"{name}.raw"
            # Without a usable cache folder, the run goes on with a copy of its own.
            with suppress(UserError, OSError, ValueError):
                local_copy(path, lambda: (piece.astype(dtype).tobytes() for piece in pieces()))
                return np.asarray(np.memmap(path, dtype, "r", shape=len(self)))
        return np.concatenate([piece.astype(dtype) for piece in pieces()])

    def shard_numbers(self, rows: NDArray[np.integer]) -> NDArray[np.intp]:
        """Return the number of the shard that holds each row."""
        return np.searchsorted(self._first_rows, rows, side="right") - 1

    def shard_location(self, number: int) -> str:
        return storage.joined(self.location, self.summary.shards[number].name)

    def sentinel(self, shard: str) -> str:
        """Return another file on the same storage as `shard`, which shows whether that storage is there at all."""
        if shard.startswith(self.location.rstrip("/") + "/") or len(self.summary.shards) == 1:
            return storage.joined(self.location, SUMMARY_FILE)
        return self.shard_location(0 if shard != self.shard_location(0) else -1)

    @cached_property
    def validation_rows(self) -> NDArray[np.intp]:
        return np.flatnonzero(self["held_out"])

    def sample_texts(self) -> list[str]:
        """Return the stored sample of the training transcripts."""
        return self._read_json(TEXTS_FILE)

    def speaker_names(self) -> list[str]:
        return self._read_json(SPEAKERS_FILE)

    def _read_summary_file(self) -> bytes:
        location = storage.joined(self.location, SUMMARY_FILE)
        try:
            return storage.with_retries(
                lambda: storage.read_once(location), location, min(self._data.retry_seconds, _OPENING_SECONDS)
            )
        except storage.OutageError as error:
            raise UserError(f"{error} Check the address, the credentials and the network.") from error
        except storage.MissingError:
            exists = storage.is_remote(self.location) or Path(self.location).exists()
            problem = f"has no {SUMMARY_FILE}, so it is not a finished folder of shards" if exists else "does not exist"
            raise UserError(
                f"{self.location} {problem}. "
                "Make shards with `tts-ds prepare CORPUS SHARDS`, and give the SHARDS folder here."
            ) from None

    def _parse_summary(self, described: bytes) -> Summary:
        try:
            fields = documents.parse_json(described)
            check_version(self.location, fields["version"], FORMAT_VERSION)
            fields.setdefault("seconds_by_rate", {str(fields["sample_rate"]): fields["seconds"]})
            fields["features"] = {name: Features(**kind) for name, kind in fields.get("features", {}).items()}
            return Summary(**fields | {"shards": [Shard(**shard) for shard in fields["shards"]]})
        except (KeyError, TypeError, ValueError) as error:
            raise self._damaged(storage.joined(self.location, SUMMARY_FILE), repr(error)) from error

    def _read_json(self, name: str) -> Any:
        path = self._local(name)
        try:
            return json.loads(path.read_bytes())
        except (OSError, ValueError, RecursionError) as error:
            raise self._damaged(path, error) from error

    def _local(self, name: str) -> Path:
        """Return the path of one of the folder's files on this node. A remote file is first copied to the cache."""
        location = storage.joined(self.location, name)
        if not storage.is_remote(location):
            return Path(location)

        def pieces() -> Iterator[bytes]:
            for start in itertools.count(0, _PIECE_BYTES):
                yield (
                    piece := storage.read(
                        location, start, _PIECE_BYTES, self._data.retry_seconds, self.sentinel(location)
                    )
                )
                if len(piece) < _PIECE_BYTES:
                    return

        try:
            return local_copy(self._copies / name, pieces)
        except storage.MissingError as error:
            raise self._damaged(location, error) from error

    @staticmethod
    def _damaged(path: Path | str, cause: object) -> UserError:
        return UserError(f"{path} cannot be read ({cause}). Copy the shards again, or run `tts-ds prepare` anew.")
