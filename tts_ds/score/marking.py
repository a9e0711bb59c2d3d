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
from tts_ds.score import measures
from tts_ds.score.duplicates import choose_originals, pairs_of_copies
from tts_ds.score.likeness import Fingerprints
from tts_ds.score.parts import samples_at

# The kinds of clip, in the order in which they are kept.
_KINDS = "test", "validation", "training"
_TEST, _VALIDATION, _TRAINING = range(len(_KINDS))

# One line of a list of duplicates.
Line = dict[str, Any]


def mark_duplicates(indexes: Sequence[Index], tests: Sequence[Index], prints: Fingerprints) -> list[Line]:
    """Mark the training clips that are copies of other clips, and return a line for each.

    Of each group of copies, the test and validation clips stay, or else the one that sounds best. A clip that was
    marked as a copy of one in other shards than these stays marked. `prints` are the acoustic fingerprints of
    `indexes`, then of `tests`.
    """
    folders = [*indexes, *tests]
    pairs = pairs_of_copies(prints)
    # Only the clips that have a copy are looked at from here on.
    clips = np.unique(pairs)
    numbers = np.searchsorted(prints.first_clips, clips, side="right") - 1
    rows = clips - prints.first_clips[numbers]
    kinds, sound, lengths = np.full(len(clips), _TEST), np.zeros(len(clips)), np.zeros(len(clips), np.int64)
    all_have_quality = all(scores.newest(index, "quality") for index in indexes)
    sources: list[str | None] = []
    for number, index in enumerate(folders):
        is_here = numbers == number
        lengths[is_here] = index["milliseconds"][rows[is_here]]
        sources += [sample.source if sample else None for sample in samples_at(index, rows[is_here])]
        if number < len(indexes):
            kinds[is_here] = np.where(index["held_out"][rows[is_here]], _VALIDATION, _TRAINING)
            sound[is_here] = _sound_scores(index, rows[is_here], all_have_quality)
    order = np.lexsort((-lengths, -sound.round(1), kinds))
    copies, originals = np.searchsorted(clips, choose_originals(prints, pairs, clips[order], kinds[order] != _TRAINING))

    found: list[list[Line]] = [[] for _ in indexes]
    for copy, original in zip(copies.tolist(), originals.tolist(), strict=True):
        found[numbers[copy]].append(
            {
                "source": sources[copy],
                "shards": folders[numbers[copy]].location,
                "row": int(rows[copy]),
                "of": sources[original],
                "kind": _KINDS[kinds[original]],
                "of_shards": folders[numbers[original]].location,
                "of_fingerprint": folders[numbers[original]].summary.fingerprint,
            }
        )
    compared = {index.summary.fingerprint for index in folders}
    return [line for index, lines in zip(indexes, found, strict=True) for line in _store(index, lines, compared)]


def _sound_scores(index: Index, rows: NDArray[np.int64], has_quality: bool) -> NDArray[np.floating]:
    """Return how good each clip sounds: by its `quality`, or else by its bandwidth and clipping alone."""

    def newest(name: str) -> NDArray[np.float32]:
        return scores.values(index, name, scores.newest(index, name) or 1)[rows]

    return newest("quality") if has_quality else -measures.penalty(newest("bandwidth"), newest("clipping"))


def _store(index: Index, found: list[Line], compared: Collection[str]) -> list[Line]:
    """Store a new version of a folder's list of duplicate clips if that has changed, and return its lines.

    `compared` holds the hashes that identify the folders that were searched. Earlier duplicates of clips in any other
    folder stay listed.
    """
    edition = scores.newest(index, scores.DUPLICATE) or 0
    earlier = _read_list(index, edition) if edition else []
    lasting = [line | {"shards": index.location} for line in earlier if line["of_fingerprint"] not in compared]
    # If a clip has two lines, that of a validation or test clip is sorted last, and so is the one that counts.
    by_row = {line["row"]: line for line in sorted([*lasting, *found], key=lambda line: line["kind"] != "training")}
    lines = [by_row[row] for row in sorted(by_row)]
    if not edition or lines != earlier:
        listing = "".join(json.dumps(line) + "\n" for line in lines)
        storage.write(scores.location(index, scores.DUPLICATE, edition + 1, "jsonl"), listing.encode())
        marks = np.zeros(len(index), np.float32)
        for line in lines:
            marks[line["row"]] = scores.COPY if line["kind"] == "training" else scores.LEAK
        with scores.writing(index, scores.DUPLICATE, edition + 1, "2") as column:
            column.append(marks)
    return lines


def _read_list(index: Index, edition: int) -> list[Line]:
    location = scores.location(index, scores.DUPLICATE, edition, "jsonl")
    try:
        return [json.loads(line) for line in storage.read_whole(location).splitlines()]
    except (storage.MissingError, ValueError) as error:
        raise UserError(f"{location} is damaged ({error}). Restore it, or empty it to forget those marks.") from error
