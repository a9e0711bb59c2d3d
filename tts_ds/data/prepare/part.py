"""A finished shard that has not joined the index yet. These are its files in the work folder:

part-NNNNNN.tar        the shard, unless it is a tar that is indexed where it lies
part-NNNNNN.npy        its rows of the index (ROW), in the order of the tar
part-NNNNNN.contents   its labels as arrays and its skipped clips, for the merge: see contents.py
part-NNNNNN.json       the format version, the rows' labels, and the audio's stamp; written last
"""

import io
import json
import zlib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tts_ds.data.format.index import COLUMNS
from tts_ds.data.format.sample import Sample
from tts_ds.data.prepare.contents import Contents, Label
from tts_ds.data.prepare.skipped import Skip
from tts_ds.errors import UserError
from tts_ds.utils.files import write_atomically
from tts_ds.utils.rng import key_of

# The format version of all files in the work folder. Raise it too when a corpus would give other shards.
WORK_VERSION = 3
FINISHED_PARTS = "part-*.json"
# The other columns of the index depend on the whole corpus.
ROW = np.dtype([(name, kind) for name, kind in COLUMNS.items() if name not in ("speaker", "language", "held_out")])


class Tar(NamedTuple):
    """A tar from elsewhere that is indexed where it lies: its path or URL, and its size in bytes."""

    location: str
    size: int


def row_of(offset: int, span: bytes, sample: Sample, seconds: float, quality: float, audio_hash: int) -> Any:
    """Return the index row for a clip whose bytes are `span`, and which starts at `offset` in its tar."""
    row = {"offset": offset, "size": len(span), "milliseconds": round(seconds * 1000), "characters": len(sample.text)}
    hashes = {"checksum": zlib.crc32(span), "audio_hash": audio_hash, "source_hash": key_of(sample.source)}
    values = {**row, **hashes, "quality": quality}
    return np.array(tuple(values[name] for name in ROW.names or ()), ROW)[()]


@dataclass(frozen=True)
class Part:
    """A shard in the making, known by its number and by the work folder that holds its files."""

    folder: Path
    number: int
    in_place: Tar | None = None

    @property
    def tar(self) -> Path:
        return self.folder / f"part-{self.number:06d}.tar"

    @property
    def name(self) -> str:
        """The name under which the index lists the shard."""
        return self.in_place.location if self.in_place else f"shard-{self.number:06d}.tar"

    def is_finished(self) -> bool:
        return self.tar.with_suffix(".json").exists()

    def size(self) -> int:
        """Return the size of the shard's tar in bytes."""
        return self.in_place.size if self.in_place else self.tar.stat().st_size

    def rows(self) -> NDArray[Any]:
        with self._damage_explained():
            return np.load(self.tar.with_suffix(".npy"), allow_pickle=False)

    def contents(self) -> Contents:
        """Return the speakers, languages and other labels of the shard's clips, as arrays."""
        with self._damage_explained():
            return Contents.from_bytes(self.tar.with_suffix(".contents").read_bytes())

    def labels(self, rows: Sequence[int]) -> list[Label]:
        """Return the text, speaker, language and path of the clips in some rows of the shard."""
        if not rows:
            return []
        with self._damage_explained():
            labels = self._record()["labels"]
            return [Label(*labels[row]) for row in rows]

    def stamp(self) -> str:
        """Return the hash of the sizes and times that the shard's audio files had when the shard was made."""
        with self._damage_explained():
            return self._record()["stamp"]

    def forget(self) -> None:
        """Mark the shard as unfinished, so that it is made again."""
        self.tar.with_suffix(".json").unlink(missing_ok=True)
        self.tar.with_suffix(".contents").unlink(missing_ok=True)

    def finish(self, rows: NDArray[Any], labels: list[Label], skips: Iterable[Skip], stamp: str = "") -> None:
        """Write the shard's index rows and its clips' labels, which marks it as finished."""
        np.save(array := io.BytesIO(), rows)
        write_atomically(self.tar.with_suffix(".npy"), array.getvalue())
        write_atomically(self.tar.with_suffix(".contents"), Contents.of(labels, skips).to_bytes())
        record = {"version": WORK_VERSION, "labels": labels, "stamp": stamp}
        write_atomically(self.tar.with_suffix(".json"), json.dumps(record))

    def _record(self) -> dict[str, Any]:
        record = json.loads(self.tar.with_suffix(".json").read_bytes())
        if record["version"] != WORK_VERSION:
            raise ValueError(f"it has format {record['version']}")
        return record

    @contextmanager
    def _damage_explained(self) -> Iterator[None]:
        try:
            yield
        except (FileNotFoundError, EOFError, LookupError, TypeError, ValueError) as error:
            fix = f"Delete {self.tar.with_suffix('.json')}, and run it again."
            raise UserError(f"The work on shard {self.number} is damaged ({error}). {fix}") from error
