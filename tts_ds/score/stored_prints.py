"""The files that hold the acoustic fingerprints of a folder of shards, by which duplicate clips are found.

    SHARDS/scores/fingerprints-VERSION-HASH/
      envelopes.npy   the envelopes of all clips, joined end to end
      records.npy     a RECORD for each clip; written last

HASH names the shards that they are of. A test set is never written to, so its fingerprints are kept in the first folder
that is scored against it. No run reads these files, and they can be deleted.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from tts_ds.data.format import scores, storage
from tts_ds.data.format.arrays import writing_array
from tts_ds.data.format.index import Index
from tts_ds.errors import UserError
from tts_ds.score.fingerprint import ENVELOPE_BANDS, RECORD, VERSION
from tts_ds.score.likeness import FolderPrints
from tts_ds.utils.rng import key_of


@dataclass(frozen=True)
class StoredPrints:
    """The acoustic fingerprints of the clips in the shards `index`, as files in the folder of the shards `home`."""

    index: Index
    home: Index

    @classmethod
    def find(cls, index: Index, writable: Index) -> Self:
        """Return the acoustic fingerprints stored with these shards, or else a place for them in `writable`."""
        beside_the_shards = cls(index, index)
        return beside_the_shards if beside_the_shards.exist() else cls(index, writable)

    def exist(self) -> bool:
        return storage.exists(self._location("records"))

    def open(self) -> FolderPrints:
        """Map the files into memory."""
        try:
            records = self.home.array(self._name("records"), len(self.index))
            steps = int(records[-1]["first_step"] + records[-1]["steps"])
            return FolderPrints(records, self.home.array(self._name("envelopes"), steps))
        except (UserError, IndexError) as error:
            folder = self._location("records").rpartition("/")[0]
            raise UserError(
                f"The fingerprints in {folder} are damaged. Delete that folder, and score again."
            ) from error

    @contextmanager
    def writing(self) -> Iterator[Callable[[NDArray[np.void], NDArray[np.uint8]], None]]:
        """Yield a function that appends the next clips' acoustic fingerprints: their records and their envelopes."""
        with (
            writing_array(self._location("records"), RECORD) as all_records,
            writing_array(self._location("envelopes"), np.uint8, (ENVELOPE_BANDS,)) as all_envelopes,
        ):

            def append(records: NDArray[np.void], envelopes: NDArray[np.uint8]) -> None:
                records = records.copy()
                records["first_step"] = all_envelopes.rows + np.cumsum(records["steps"]) - records["steps"]
                all_records.append(records)
                all_envelopes.append(envelopes)

            yield append

    def _name(self, stem: str) -> str:
        return f"{scores.FOLDER}/fingerprints-{VERSION}-{key_of(self.index.summary.fingerprint):016x}/{stem}.npy"

    def _location(self, stem: str) -> str:
        return storage.joined(self.home.location, self._name(stem))
