"""Dropping audio that the corpus holds more than once. The first in the list stays.

A repeat is left out of the index, and no shard is copied for it. In our own shards its tar header is overwritten,
so that other readers of the tar pass over it too. A tar from elsewhere is never changed.
"""

import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tts_ds.data.format.tar import hiding_header
from tts_ds.data.prepare.contents import Contents
from tts_ds.data.prepare.part import Part
from tts_ds.data.prepare.skipped import Skip
from tts_ds.utils.files import write_atomically

_MARKS_FOLDER = "distinct"


@dataclass(frozen=True)
class DistinctPart:
    """A finished shard, seen without the clips whose audio repeats that of earlier ones."""

    part: Part
    # The repeats, by their rows in the part.
    repeats: dict[int, Skip] = field(default_factory=dict)
    # The texts of the repeats, joined.
    repeated_texts: str = ""

    def rows(self) -> NDArray[Any]:
        return np.delete(self.part.rows(), list(self.repeats))

    def contents(self) -> Contents:
        contents = self.part.contents()
        if not self.repeats:
            return contents
        return contents.without(list(self.repeats), self.repeated_texts, self.repeats.values())

    def texts(self, is_wanted: NDArray[np.bool_]) -> list[str]:
        """Return the texts of the wanted clips of a shard.

        The mask has an entry for each clip that is not a duplicate.
        """
        rows = np.delete(np.arange(len(is_wanted) + len(self.repeats)), list(self.repeats))
        return [label.text for label in self.part.labels(rows[is_wanted].tolist())]

    def hide_repeats(self) -> None:
        """Turn each duplicate clip in a tar that `prepare` wrote into one member that readers skip.

        This is idempotent.
        """
        if not self.repeats or self.part.in_place:
            return
        # The mark comes first, so that no tar is ever changed without one.
        _mark_of(self.part).parent.mkdir(exist_ok=True)
        write_atomically(_mark_of(self.part), "{}")
        with self.part.tar.open("r+b", buffering=0) as tar:
            for row in self.part.rows()[list(self.repeats)]:
                os.pwrite(tar.fileno(), hiding_header(int(row["size"])), int(row["offset"]))
            os.fsync(tar.fileno())


def without_duplicates(parts: Sequence[Part]) -> list[DistinctPart]:
    """Find each shard's duplicate clips. No file changes, so a merge that was killed finds the same ones again."""
    repeated = _repeated_hashes(parts)
    if not len(repeated):
        return [DistinctPart(part) for part in parts]
    # Where each repeated hash first occurs.
    first_parts, first_lines = np.full(len(repeated), -1), np.zeros(len(repeated), np.int64)
    distinct = []
    for number, part in enumerate(parts):
        hashes = part.rows()["audio_hash"]
        indexes = np.searchsorted(repeated, hashes).clip(max=len(repeated) - 1)
        suspects = np.flatnonzero(repeated[indexes] == hashes)
        details = {}
        if len(suspects):
            lines = part.contents().table["line"]
            for row in suspects[np.argsort(lines[suspects])].tolist():
                index = indexes[row]
                if first_parts[index] < 0:
                    first_parts[index], first_lines[index] = number, lines[row]
                else:
                    details[row] = _described(part, parts[first_parts[index]], first_lines[index])
        labels = dict(zip(details, part.labels(list(details)), strict=True))
        repeats = {
            row: Skip(label.line, "duplicate_audio", label.source, details[row]) for row, label in labels.items()
        }
        distinct.append(DistinctPart(part, repeats, "".join(label.text for label in labels.values())))
    return distinct


def finished_tar(part: Part) -> Path:
    """Return the path of the tar to move into the finished folder of shards.

    A merge that was begun in the earlier format 2 may have left a copy without duplicates, which is then used.
    """
    copy = _mark_of(part).with_suffix(".tar")
    return copy if copy.exists() and not part.tar.exists() else part.tar


def forget_hidden_repeats(parts: Sequence[Part]) -> None:
    """Mark as unfinished the shards whose duplicates were hidden, as these may be unique once other audio changes."""
    for part in parts:
        if _mark_of(part).exists():
            part.forget()
            _mark_of(part).unlink()


def _mark_of(part: Part) -> Path:
    """Return the marker file which says that duplicate clips have been hidden in this shard's tar."""
    return part.folder / _MARKS_FOLDER / part.tar.with_suffix(".json").name


def _described(part: Part, first_part: Part, first_line: int) -> str:
    if part.in_place and first_part.in_place:
        return f"it is the same as clip {first_line} of {first_part.in_place.location}, in {part.in_place.location}"
    return f"it is the same as line {first_line}"


def _repeated_hashes(parts: Sequence[Part]) -> NDArray[np.uint64]:
    """Return the sorted audio hashes that occur more than once. This takes nine bytes of memory a clip."""
    hashes = np.empty(sum(len(part.rows()) for part in parts), np.uint64)
    filled = 0
    for part in parts:
        of_part = part.rows()["audio_hash"]
        hashes[filled : filled + len(of_part)] = of_part
        filled += len(of_part)
    hashes.sort()
    return np.unique(hashes[1:][hashes[1:] == hashes[:-1]])
