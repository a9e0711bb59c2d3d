"""Dropping audio that the corpus holds more than once. The first in the list stays."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from tts_ds.data.prepare.part import Part
from tts_ds.data.prepare.skipped import Skip


def drop_duplicates(parts: Sequence[Part]) -> None:
    """Shards that hold a repeat are written again without it, so that the tars and the index always agree."""
    repeated = _repeated_hashes(parts)
    if not len(repeated):
        return
    first_lines = np.zeros(len(repeated), np.int64)
    for part in parts:
        rows = part.rows()
        places = np.searchsorted(repeated, rows["audio_hash"]).clip(max=len(repeated) - 1)
        suspects = np.flatnonzero(repeated[places] == rows["audio_hash"])
        if not len(suspects):
            continue
        labels, skips = part.labels_and_skips()
        kept = np.ones(len(rows), bool)
        for row in sorted(suspects, key=lambda row: labels[row].line):
            label = labels[row]
            if first := first_lines[places[row]]:
                kept[row] = False
                skips.append(Skip(label.line, "duplicate_audio", label.source, f"it is the same as line {first}"))
            else:
                first_lines[places[row]] = label.line
        if not kept.all():
            with part.tar.open("rb") as spans:
                part.write(spans, rows[kept], [labels[row] for row in np.flatnonzero(kept)], skips)


def _repeated_hashes(parts: Sequence[Part]) -> NDArray[np.uint64]:
    """Sorted. This is the one step whose memory grows with the corpus: nine bytes a clip."""
    hashes = np.empty(sum(len(part.rows()) for part in parts), np.uint64)
    filled = 0
    for part in parts:
        some = part.rows()["audio_hash"]
        hashes[filled : filled + len(some)] = some
        filled += len(some)
    hashes.sort()
    return np.unique(hashes[1:][hashes[1:] == hashes[:-1]])
