"""Writing a folder of features, on a disk or in an object store. Any number of processes may do so at once.

    work/NNNNNN.json   a finished slice of the corpus: its tar, and the offset, size and checksum of each of its clips

A tar is named after its content, so one that two processes made differently never meets the other's record.
"""

import dataclasses
import io
import json
import tarfile
import zlib
from collections.abc import Sequence
from contextlib import ExitStack
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tts_ds.data.format import storage
from tts_ds.data.format.arrays import writing_array
from tts_ds.data.format.features import FEATURES_FOLDER, folder_name
from tts_ds.data.format.index import COLUMNS, SUMMARY_FILE, Index, Shard, column_file
from tts_ds.data.format.sample import END_OF_SHARD, Sample, key_at, span_of
from tts_ds.errors import UserError
from tts_ds.features import Features
from tts_ds.jobs.share import rows_of_parts
from tts_ds.jobs.work_folder import WorkFolder

_COLUMNS = ("offset", "size", "checksum")


class Encoded(NamedTuple):
    """A clip's row in the shards, its labels, and its features, shaped (frames, channels)."""

    row: int
    sample: Sample
    values: NDArray[Any]


class FeatureStore:
    """The folder that holds one extractor's features for a folder of shards, while it is being written."""

    def __init__(self, shards: Index, name: str, features: Features, channels: int) -> None:
        if not name.isidentifier():
            raise UserError(f"{features.extractor} has the name {name!r}. Use letters, digits and underscores.")
        self.shards, self._name = shards, name
        self.features = dataclasses.replace(features, channels=channels)
        self._folder = folder_name(name, self.features, shards)
        self.location = storage.joined(shards.location, f"{FEATURES_FOLDER}/{self._folder}")
        self._work = WorkFolder(self._path("work"), "json")
        self._rows = rows_of_parts(len(shards))
        self.parts = len(self._rows)

    def rows(self, part: int) -> range:
        return self._rows[part]

    def is_finished(self) -> bool:
        return storage.exists(self._path(SUMMARY_FILE))

    def has_part(self, part: int) -> bool:
        """Return whether the features of this slice of the corpus are stored, alone or within the finished folder."""
        return self._work.has(part) or self.is_finished()

    def finished_parts(self) -> set[int]:
        return self._work.finished()

    def write_part(self, part: int, clips: Sequence[Encoded]) -> None:
        """Store the tar of features for one slice of the corpus, and then its record.

        A row with no clip gets the size 0.
        """
        rows, spans = self.rows(part), {}
        for row, sample, values in clips:
            files = {f"{self._name}.npy": _npy(np.ascontiguousarray(values))}
            spans[row] = span_of(sample.key or key_at(row), sample, files, int(self.shards["milliseconds"][row]) / 1000)
        tar, found = bytearray(), []
        for row in rows:
            span = spans.get(row, b"")
            found.append([len(tar), len(span), zlib.crc32(span)])
            tar += span
        tar += END_OF_SHARD
        content = bytes(tar + bytes(-len(tar) % tarfile.RECORDSIZE))
        shard = Shard(f"shard-{part:06d}-{zlib.crc32(content):08x}.tar", len(rows), len(content))
        if not self.has_part(part):
            storage.write(self._path(shard.name), content)
            self._work.write(part, json.dumps({"shard": dataclasses.asdict(shard), "rows": found}).encode())

    def finish(self) -> None:
        """Write the index of the folder of features if every slice of the corpus is stored, or else do nothing."""
        if len(self.finished_parts()) < self.parts:
            return
        try:
            shards = self._write_columns()
        except UserError:
            if self.is_finished():  # another task has merged the parts, and removed their records
                return
            raise
        summary = dataclasses.replace(
            self.shards.summary,
            shards=shards,
            features={self._name: self.features},
            has_audio=False,
            fingerprint=self._folder,
        )
        storage.write(self._path(SUMMARY_FILE), summary.to_json().encode())
        self._work.remove()

    def _write_columns(self) -> list[Shard]:
        """Join the records of the corpus's slices into the index's columns, one at a time, and return their tars."""
        shards = []
        with ExitStack() as stack:
            writers = [
                stack.enter_context(writing_array(self._path(column_file(name)), COLUMNS[name])) for name in _COLUMNS
            ]
            for part, rows in enumerate(self._rows):
                shard, table = self._work.read(part, partial(_parse_record, clips=len(rows)))
                shards.append(shard)
                for writer, values in zip(writers, table.T, strict=True):
                    writer.append(values)
        return shards

    def _path(self, name: str) -> str:
        return storage.joined(self.location, name)


def _parse_record(content: bytes, clips: int) -> tuple[Shard, NDArray[np.uint64]]:
    """Return the tar of one slice of the corpus, and its clips' offsets, sizes and checksums, shaped (clips, 3)."""
    record = json.loads(content)
    return Shard(**record["shard"]), np.array(record["rows"], np.uint64).reshape(clips, len(_COLUMNS))


def _npy(values: NDArray[Any]) -> bytes:
    """Return the array as the bytes of a .npy file."""
    np.save(content := io.BytesIO(), values)
    return content.getvalue()
