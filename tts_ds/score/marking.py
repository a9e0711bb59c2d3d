"""Marking the duplicates of several folders of shards, and listing them.

SHARDS/scores/duplicate-N.jsonl   for each marked clip: its `source`, its `kind`, and the clip that it is a copy `of`
"""

import json
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tts_ds.data.format import scores, storage
from tts_ds.data.format.index import Index
from tts_ds.score.duplicates import originals
from tts_ds.score.parts import samples_at

KINDS = "test", "validation", "training"


def mark_duplicates(indexes: Sequence[Index], tests: Sequence[Index]) -> list[dict[str, Any]]:
    """Of each group, a test or validation clip stays, or else the one that sounds best. Returns the others."""
    everything = [*indexes, *tests]
    firsts = np.cumsum([0, *map(len, everything)])
    kinds = np.concatenate([*(2 - each["held_out"] for each in indexes), *(np.zeros(len(each), int) for each in tests)])
    quality = np.concatenate([*(_newest(each, "quality") for each in indexes), np.zeros(sum(map(len, tests)))])
    lengths = np.concatenate([each["milliseconds"] for each in everything]).astype(np.int64)
    ranks = np.argsort(np.lexsort((-lengths, -quality.round(1), kinds)))
    kept = originals(np.concatenate([_newest(each, scores.FINGERPRINT) for each in everything]), ranks)
    copies = np.flatnonzero((kept != np.arange(len(kept))) & (kinds == KINDS.index("training")))
    marks = np.zeros(len(kept), np.float32)
    marks[copies] = np.where(kinds[kept[copies]] == KINDS.index("training"), scores.COPY, scores.LEAK)

    named, names = np.union1d(copies, kept[copies]), dict[int, tuple[str | None, str]]()
    for number, index in enumerate(everything):
        own = named[(named >= firsts[number]) & (named < firsts[number + 1])]
        found = zip(own.tolist(), samples_at(index, own - firsts[number]), strict=True)
        names |= {place: (sample.source if sample else None, index.location) for place, sample in found}
    lines = [
        dict(zip(("source", "shards", "of", "of_shards"), (*names[copy], *names[original]), strict=True))
        | {"kind": KINDS[kinds[original]]}
        for copy, original in zip(copies.tolist(), kept[copies].tolist(), strict=True)
    ]
    for index, own_marks in zip(indexes, np.split(marks, firsts[1:]), strict=False):
        _store(index, own_marks, [line for line in lines if line["shards"] == index.location])
    return lines


def _newest(index: Index, name: str) -> NDArray[Any]:
    return scores.values(index, name, scores.newest(index, name) or 1)


def _store(index: Index, marks: NDArray[np.float32], lines: Sequence[dict[str, Any]]) -> None:
    edition = scores.newest(index, scores.DUPLICATE) or 0
    if not (edition and np.array_equal(marks, scores.values(index, scores.DUPLICATE, edition))):
        listing = "".join(json.dumps(line) + "\n" for line in lines)
        storage.write(scores.location(index, scores.DUPLICATE, edition + 1, "jsonl"), listing.encode())
        scores.add(index, scores.DUPLICATE, edition + 1, marks, "1")
