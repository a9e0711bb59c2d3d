"""Marking the duplicates of several folders of shards, and listing them.

SHARDS/scores/duplicate-N.jsonl   for each marked clip: its `source`, its `kind`, and the clip that it is a copy `of`
"""

import json
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tts_ds.data.format import scores, storage
from tts_ds.data.format.index import Index
from tts_ds.errors import UserError
from tts_ds.score.duplicates import originals
from tts_ds.score.parts import samples_at

KINDS = "test", "validation", "training"

Line = dict[str, Any]


def mark_duplicates(indexes: Sequence[Index], tests: Sequence[Index]) -> list[dict[str, Any]]:
    """Of each group, a test or validation clip stays, or else the one that sounds best. Returns the others.

    A clip that was marked as a copy of one in other shards than these stays so.
    """
    everything = [*indexes, *tests]
    firsts = np.cumsum([0, *map(len, everything)])
    kinds = np.concatenate([*(2 - each["held_out"] for each in indexes), *(np.zeros(len(each), int) for each in tests)])
    quality = np.concatenate([*(_newest(each, "quality") for each in indexes), np.zeros(sum(map(len, tests)))])
    lengths = np.concatenate([each["milliseconds"] for each in everything]).astype(np.int64)
    ranks = np.argsort(np.lexsort((-lengths, -quality.round(1), kinds)))
    kept = originals(np.concatenate([_newest(each, scores.FINGERPRINT) for each in everything]), ranks)
    copies = np.flatnonzero((kept != np.arange(len(kept))) & (kinds == KINDS.index("training")))

    named, places = np.union1d(copies, kept[copies]), dict[int, Line]()
    for number, index in enumerate(everything):
        own = named[(named >= firsts[number]) & (named < firsts[number + 1])]
        for place, sample in zip(own.tolist(), samples_at(index, own - firsts[number]), strict=True):
            where = {
                "shards": index.location,
                "fingerprint": index.summary.fingerprint,
                "row": int(place - firsts[number]),
            }
            places[place] = {"source": sample.source if sample else None, **where}
    lines = [
        {"source": places[copy]["source"], "shards": places[copy]["shards"], "row": places[copy]["row"]}
        | {"of": places[original]["source"], "kind": KINDS[kinds[original]]}
        | {f"of_{key}": places[original][key] for key in ("shards", "fingerprint")}
        for copy, original in zip(copies.tolist(), kept[copies].tolist(), strict=True)
    ]
    compared = {index.summary.fingerprint for index in everything}
    return [
        line
        for index in indexes
        for line in _store(index, [it for it in lines if it["shards"] == index.location], compared)
    ]


def _newest(index: Index, name: str) -> NDArray[Any]:
    return scores.values(index, name, scores.newest(index, name) or 1)


def _store(index: Index, found: list[Line], compared: Collection[str]) -> list[Line]:
    edition = scores.newest(index, scores.DUPLICATE) or 0
    earlier = _listed(index, edition) if edition else []
    lasting = [line | {"shards": index.location} for line in earlier if line["of_fingerprint"] not in compared]
    # Of two lines for a clip, a leak comes last and counts.
    by_row = {line["row"]: line for line in sorted([*lasting, *found], key=lambda line: line["kind"] != "training")}
    lines, marks = [by_row[row] for row in sorted(by_row)], np.zeros(len(index), np.float32)
    for line in lines:
        marks[line["row"]] = scores.COPY if line["kind"] == "training" else scores.LEAK
    if not edition or lines != earlier:
        listing = "".join(json.dumps(line) + "\n" for line in lines)
        storage.write(scores.location(index, scores.DUPLICATE, edition + 1, "jsonl"), listing.encode())
        scores.add(index, scores.DUPLICATE, edition + 1, marks, "1")
    return lines


def _listed(index: Index, edition: int) -> list[Line]:
    where = scores.location(index, scores.DUPLICATE, edition, "jsonl")
    try:
        return [json.loads(line) for line in storage.read_whole(where).splitlines()]
    except (storage.MissingError, ValueError) as error:
        raise UserError(f"{where} is damaged ({error}). Restore it, or empty it to forget those marks.") from error
