"""Indexes which rank's file of a checkpoint holds which range of a parameter, compactly for any number of ranks."""

from collections.abc import Iterable, Iterator, Mapping, Sequence

# The (start, size) of each parameter's slice in one file, by name.
FileSlices = Mapping[str, tuple[int, int]]
# [rank, count, start, size]: `count` files, from that of `rank` on, hold `size` elements each, end to end from `start`.
Span = Sequence[int]


def index_of(files: Iterable[FileSlices]) -> dict[str, list[list[int]]]:
    """Build the index of which rank's checkpoint file holds which range of each parameter, from the files' slices."""
    index: dict[str, list[list[int]]] = {}
    for rank, slices in enumerate(files):
        for name, (start, size) in slices.items():
            spans = index.setdefault(name, [])
            if spans and (last := spans[-1]) == [rank - last[1], last[1], start - last[1] * size, size]:
                last[1] += 1
            elif size:
                spans.append([rank, 1, start, size])
    return index


def overlapping(spans: Iterable[Span], start: int, stop: int) -> Iterator[tuple[int, int, int]]:
    """Yield the (rank, start, size) of each stored slice that holds part of a range of a flattened parameter."""
    if start >= stop:
        return
    for rank, count, first, size in spans:
        for offset in range(max(0, (start - first) // size), min(count, -((first - stop) // size))):
            yield rank + offset, first + offset * size, size


def share_of(spans: Iterable[Span], files: int, reader: int, readers: int) -> Iterator[tuple[int, int]]:
    """Yield the (start, stop) ranges that one reader takes when several readers split a parameter between them.

    Each reader gets a run of neighbouring files, so that it opens few. With as many readers as files, it gets its own.
    """
    for rank, count, first, size in spans:
        low, high = (
            min(max(edge * files * size // readers - rank * size, 0), count * size) for edge in (reader, reader + 1)
        )
        if low < high:
            yield first + low, first + high
