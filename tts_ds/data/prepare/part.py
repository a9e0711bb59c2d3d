"""A finished shard that has not joined the index yet. Three files in the work folder:

shard-NNNNNN.tar    the shard
shard-NNNNNN.npy    its rows (ROW), in the order of the tar
shard-NNNNNN.json   the strings of those rows, and the clips that were skipped; written last
"""

import io
import json
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tts_ds.data.index import COLUMNS
from tts_ds.data.prepare.skipped import Skip
from tts_ds.data.shards import END_OF_SHARD
from tts_ds.storage import publish, write_atomically

# The other columns of the index depend on the whole corpus.
ROW = np.dtype([(name, kind) for name, kind in COLUMNS.items() if name not in ("speaker", "language", "held_out")])


class Label(NamedTuple):
    line: int
    source: str
    text: str
    speaker: str
    language: str


@dataclass(frozen=True)
class Part:
    folder: Path
    number: int

    @property
    def tar(self) -> Path:
        return self.folder / f"shard-{self.number:06d}.tar"

    def rows(self) -> NDArray[Any]:
        return np.load(self.tar.with_suffix(".npy"), allow_pickle=False)

    def labels_and_skips(self) -> tuple[list[Label], list[Skip]]:
        labels, skips = json.loads(self.tar.with_suffix(".json").read_bytes())
        return [Label(*label) for label in labels], [Skip(*skip) for skip in skips]

    def write(self, spans: BinaryIO, rows: NDArray[Any], labels: list[Label], skips: Iterable[Skip]) -> None:
        """Make the shard of `rows`, in their order. Their offsets point into `spans`."""
        temporary = self.tar.with_suffix(".tmp")
        rows = rows.copy()
        with temporary.open("wb") as tar:
            for row in rows:
                spans.seek(int(row["offset"]))
                row["offset"] = tar.tell()
                tar.write(spans.read(int(row["size"])))
            tar.write(END_OF_SHARD)
        publish(temporary, self.tar)
        array = io.BytesIO()
        np.save(array, rows)
        write_atomically(self.tar.with_suffix(".npy"), array.getvalue())
        write_atomically(self.tar.with_suffix(".json"), json.dumps([labels, list(skips)]))
