"""A finished shard that has not joined the index yet. Its files in the work folder:

part-NNNNNN.tar    the shard, unless it is indexed where it lies
part-NNNNNN.npy    its rows (ROW), in the order of the tar
part-NNNNNN.json   the format version, those rows' labels, the skipped clips, and the audio's stamp; written last
"""

import io
import json
import uuid
import zlib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tts_ds.data.format.index import COLUMNS, Shard
from tts_ds.data.format.sample import END_OF_SHARD, Sample
from tts_ds.data.prepare.skipped import Skip
from tts_ds.errors import UserError
from tts_ds.utils.files import publish, write_atomically
from tts_ds.utils.rng import key_of

# Of all files in the work folder. Raise it too when a corpus would give other shards.
WORK_VERSION = 2
FINISHED_PARTS = "part-*.json"
# The other columns of the index depend on the whole corpus.
ROW = np.dtype([(name, kind) for name, kind in COLUMNS.items() if name not in ("speaker", "language", "held_out")])


class Label(NamedTuple):
    line: int
    source: str
    text: str
    speaker: str
    language: str
    sample_rate: int
    numbers: Mapping[str, float] = {}

    @classmethod
    def of(cls, line: int, sample: Sample, sample_rate: int, numbers: Mapping[str, float]) -> "Label":
        return cls(line, sample.source, sample.text, sample.speaker, sample.language, sample_rate, dict(numbers))


class Tar(NamedTuple):
    """One that is indexed where it lies."""

    location: str
    size: int


def row_of(start: int, end: int, sample: Sample, seconds: float, quality: float, audio_hash: int) -> Any:
    """Without its checksum."""
    row = {"offset": start, "size": end - start, "milliseconds": round(seconds * 1000), "characters": len(sample.text)}
    hashes = {"checksum": 0, "audio_hash": audio_hash, "source_hash": key_of(sample.source)}
    values = {**row, **hashes, "quality": quality}
    return np.array(tuple(values[name] for name in ROW.names or ()), ROW)[()]


@dataclass(frozen=True)
class Part:
    folder: Path
    number: int
    in_place: Tar | None = None

    @property
    def tar(self) -> Path:
        return self.folder / f"part-{self.number:06d}.tar"

    @property
    def name(self) -> str:
        """In the index."""
        return self.in_place.location if self.in_place else f"shard-{self.number:06d}.tar"

    def is_finished(self) -> bool:
        return self.tar.with_suffix(".json").exists()

    def shard(self) -> Shard:
        return Shard(self.name, len(self.rows()), self.in_place.size if self.in_place else self.tar.stat().st_size)

    def rows(self) -> NDArray[Any]:
        try:
            return np.load(self.tar.with_suffix(".npy"), allow_pickle=False)
        except (FileNotFoundError, ValueError, EOFError) as error:
            raise self._damaged(error) from error

    def labels_and_skips(self) -> tuple[list[Label], list[Skip]]:
        try:
            content = json.loads(self.tar.with_suffix(".json").read_bytes())
            if content["version"] != WORK_VERSION:
                raise ValueError(f"it has format {content['version']}")
            return [Label(*label) for label in content["labels"]], [Skip(*skip) for skip in content["skips"]]
        except (KeyError, TypeError, ValueError) as error:
            raise self._damaged(error) from error

    def stamp(self) -> str:
        try:
            return json.loads(self.tar.with_suffix(".json").read_bytes())["stamp"]
        except (KeyError, TypeError, ValueError) as error:
            raise self._damaged(error) from error

    def forget(self) -> None:
        self.tar.with_suffix(".json").unlink(missing_ok=True)

    def write_tar(self, spans: BinaryIO, rows: NDArray[Any]) -> NDArray[Any]:
        """Make the shard of `rows`, whose offsets point into `spans`, and return them with their new offsets."""
        # A task that Slurm has given up on may still be writing.
        temporary = self.tar.with_suffix(f".{uuid.uuid4().hex}.tmp")
        rows = rows.copy()
        with temporary.open("wb") as tar:
            for row in rows:
                spans.seek(int(row["offset"]))
                row["offset"] = tar.tell()
                tar.write(span := spans.read(int(row["size"])))
                row["checksum"] = row["checksum"] or zlib.crc32(span)
            tar.write(END_OF_SHARD)
        publish(temporary, self.tar)
        return rows

    def finish(self, rows: NDArray[Any], labels: list[Label], skips: Iterable[Skip], stamp: str = "") -> None:
        array = io.BytesIO()
        np.save(array, rows)
        write_atomically(self.tar.with_suffix(".npy"), array.getvalue())
        content = {"version": WORK_VERSION, "labels": labels, "skips": list(skips), "stamp": stamp}
        write_atomically(self.tar.with_suffix(".json"), json.dumps(content))

    def _damaged(self, cause: Exception) -> UserError:
        record = self.tar.with_suffix(".json")
        return UserError(f"The work on shard {self.number} is damaged ({cause}). Delete {record}, and run it again.")
