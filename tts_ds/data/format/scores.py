"""Numbers for each clip, by the rows of the shards: the corpus's own columns, and those that `tts-ds score` adds.

    SHARDS/
      index/columns/NAME.npy   a numeric column of the corpus, which `prepare` kept; index.json lists them
      scores/NAME-N.npy        version N of a score, from 1. No version ever changes, so a run can stay with its own.
      scores/NAME-N.json       the format version, the shards' fingerprint, and how it was measured; written last

All are float32, with NaN where a clip has no value. The other files in scores/ are those of the search for duplicates.
"""

import json
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from itertools import count
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tts_ds.data.format import storage
from tts_ds.data.format.arrays import ArrayWriter, writing_array
from tts_ds.data.format.index import Index
from tts_ds.errors import UserError, check_version

FORMAT_VERSION = 1
FOLDER = "scores"
MEASURES = ("quality", "mos", "bandwidth", "clipping", "speaking_rate", "wer")
DUPLICATE, FINGERPRINT = "duplicate", "fingerprint"
# Values of `duplicate`: a copy of a training clip, and one of a validation or test clip.
COPY, LEAK = 1, 2
# The edition that stands for a column of the corpus.
CORPUS_EDITION = 0
MOST_CORPUS_COLUMNS = 32
_BOOLEANS = {"false": 0, "true": 1}


def numeric_cells(cells: Mapping[str, Any]) -> dict[str, float]:
    """Return the cells of a row that hold numbers, under names that a recipe key can hold and that no score has."""
    numbers: dict[str, float] = {}
    for written, cell in cells.items():
        cell = _BOOLEANS.get(str(cell)[:10].strip().lower(), cell)
        name = re.sub(r"[^a-z0-9]+", "_", written.lower()).strip("_")[:40]
        if (
            name
            and len(numbers) < MOST_CORPUS_COLUMNS
            and re.fullmatch(r"\s*[-+]?\d*[.,]?\d+([eE][-+]?\d\d?)?\s*", str(cell)[:50])
        ):
            name = f"corpus_{name}" if name in (*MEASURES, DUPLICATE, FINGERPRINT) else name
            numbers[name] = float(np.clip(float(str(cell)[:50].replace(",", ".")), -3e38, 3e38))
    return numbers


def corpus_column_file(name: str) -> str:
    """Return the path of one of the corpus's own numeric columns, relative to the folder of shards."""
    return f"index/columns/{name}.npy"


def newest(index: Index, name: str) -> int | None:
    """Return the number of the newest stored version of a per-clip score or column, or None if the shards have none.

    Each version is asked for in turn, as a web server need not list its folders.
    """
    if name in index.summary.columns:
        return CORPUS_EDITION
    if name not in (*MEASURES, DUPLICATE):
        return None
    return next(edition for edition in count() if not exists(index, name, edition + 1)) or None


def available(index: Index) -> dict[str, int]:
    """Return the number of the newest stored version of every per-clip score and column that a recipe can filter by."""
    editions = {name: newest(index, name) for name in (*MEASURES, DUPLICATE, *index.summary.columns)}
    return {name: edition for name, edition in editions.items() if edition is not None}


def values(index: Index, name: str, edition: int) -> NDArray[Any]:
    """Return one stored version of a per-clip score or column, with a value for each row of the index."""
    return index.array(corpus_column_file(name) if edition == CORPUS_EDITION else f"{FOLDER}/{name}-{edition}.npy")


def method(index: Index, name: str, edition: int) -> str:
    """Return the name of the method that measured one stored version of a per-clip score.

    Raise UserError if that version was not measured on these shards.
    """
    where = location(index, name, edition, "json")
    try:
        described = json.loads(storage.read_whole(where))
        check_version(where, described["version"], FORMAT_VERSION)
        if described["fingerprint"] == index.summary.fingerprint:
            return str(described["method"])
    except (storage.MissingError, ValueError, KeyError, TypeError):
        pass
    raise UserError(
        f"{where} is missing, damaged or of other shards. Restore it, or delete its folder and score again."
    )


def exists(index: Index, name: str, edition: int) -> bool:
    return storage.exists(location(index, name, edition, "json"))


@contextmanager
def writing(index: Index, name: str, edition: int, method_name: str) -> Iterator[ArrayWriter]:
    """Yield a writer for a new stored version of a per-clip score. It exists once the block ends without an error."""
    with writing_array(location(index, name, edition, "npy"), np.float32) as column:
        yield column
    described = {"version": FORMAT_VERSION, "fingerprint": index.summary.fingerprint, "method": method_name}
    storage.write(location(index, name, edition, "json"), json.dumps(described).encode())


def location(index: Index, name: str, edition: int, ending: str) -> str:
    """Return the path or URL of one numbered version of the clips' scores, with the suffix `npy` or `json`."""
    return storage.joined(index.location, f"{FOLDER}/{name}-{edition}.{ending}")
