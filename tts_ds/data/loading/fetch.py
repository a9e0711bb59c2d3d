"""Reads the stored bytes of sampled clips, in merged byte ranges, and checks them."""

import zlib
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from tts_ds.config.schema import DataConfig
from tts_ds.data.format import storage
from tts_ds.data.format.cache import ClipCache, cache_folder
from tts_ds.data.format.index import SUMMARY_FILE, Index
from tts_ds.data.sampling.sampler import SampledClips
from tts_ds.data.sampling.sources import Source

# An object store takes tens of milliseconds to answer, and answers many at once.
_REQUESTS_AT_ONCE = 16

Span = bytes | memoryview
Indexes = Mapping[str, Sequence[Index]]


@dataclass(frozen=True)
class Damage:
    """A record of a clip that is in the index but cannot be read, with where it lies and why."""

    shard: str
    offset: int
    reason: str

    def __str__(self) -> str:
        return f"the clip at byte {self.offset} of {self.shard} is damaged: {self.reason}"


def damage_of(index: Index, row: int, reason: str) -> Damage:
    """Return the record that the clip in this row of the index is damaged."""
    return Damage(index.shard_location(int(index.shard_numbers(np.array(row)))), int(index["offset"][row]), reason)


def stretches(index: Index, rows: NDArray[np.intp]) -> list[NDArray[np.intp]]:
    """Group clips that lie side by side in one shard, so that one request reads them. Return indexes into `rows`."""
    order = np.argsort(rows, kind="stable")
    offsets, sizes = index["offset"][rows[order]].astype(np.int64), index["size"][rows[order]]
    # Tars that were indexed in place can hold skipped clips between two neighbours.
    between = np.diff(offsets) - sizes[:-1]
    apart = (np.diff(index.shard_numbers(rows[order])) > 0) | (between > sizes[1:] // 8) | (np.diff(offsets) < 0)
    return np.split(order, np.flatnonzero(apart) + 1)


def fetch_rows(index: Index, rows: NDArray[np.intp], retry_seconds: float) -> list[Span | Damage]:
    """Read the bytes of the clips in these rows of an index, in the order given. A bad clip gives a `Damage`."""
    found: dict[int, Span | Damage] = {}
    for positions in stretches(index, rows):
        found.update(zip(positions.tolist(), _fetch(index, rows[positions].tolist(), retry_seconds), strict=True))
    return [found[position] for position in range(len(rows))]


class SpanReader:
    """A reader of the stored bytes of a run's clips, from local or remote shards, through an optional cache."""

    def __init__(self, sources: Sequence[Source], data: DataConfig, indexes: Indexes | None = None) -> None:
        """Open the reader. `indexes` lists, by source, the indexes of the tars that each hold some of a clip's files.

        Without it, each source's clips are read from its own tars.
        """
        self.sources = sources
        self._data = data
        self.indexes = indexes or {source.name: [source.index] for source in sources}
        every = [index for of_source in self.indexes.values() for index in of_source]
        corpora, size = [index.summary.fingerprint for index in every], int(data.cache_gigabytes * 1e9)
        self._cache = ClipCache(cache_folder(data.cache_dir), size, corpora) if size else None
        is_remote = any(storage.is_remote(index.shard_location(0)) for index in every)
        self._map = ThreadPoolExecutor(_REQUESTS_AT_ONCE, thread_name_prefix="fetch").map if is_remote else map

    def __reduce__(self) -> tuple[object, ...]:
        return SpanReader, (self.sources, self._data, self.indexes)

    def await_indexes(self) -> None:
        """Wait until every local index can be read, or raise OutageError.

        A remote one is read from this node's copy.
        """
        for source in self.sources:
            if not storage.is_remote(summary := storage.joined(source.index.location, SUMMARY_FILE)):
                storage.read(summary, 0, 1, self._data.retry_seconds, sentinel=summary)

    def requests(self, sampled: SampledClips) -> Iterator[tuple[Index, NDArray[np.intp]]]:
        """Yield the reads that fetch the sampled clips: each is an index, and the positions in `sampled` that it
        covers.
        """
        for number in np.unique(sampled.sources):
            positions = np.flatnonzero(sampled.sources == number)
            for index in self.indexes[self.sources[number].name]:
                yield from ((index, positions[stretch]) for stretch in stretches(index, sampled.rows[positions]))

    def read(self, sampled: SampledClips) -> list[Span | Damage]:
        """Return the bytes of each sampled clip, or its `Damage`, in order. Raise OutageError if storage stays away."""
        wanted = list(self.requests(sampled))
        answers = self._map(lambda request: self._stretch(request[0], sampled.rows[request[1]].tolist()), wanted)
        found: list[list[Span | Damage]] = [[] for _ in range(len(sampled))]
        for (_, positions), spans in zip(wanted, answers, strict=True):
            for position, span in zip(positions.tolist(), spans, strict=True):
                found[position].append(span)
        return list(map(_joined, found))

    def _stretch(self, index: Index, rows: list[int]) -> Sequence[Span | Damage]:
        if not self._cache:
            return _fetch(index, rows, self._data.retry_seconds)
        corpus = index.summary.fingerprint
        kept = {row: span for row in rows if (span := self._cache.get(corpus, row)) and _is_whole(index, row, span)}
        wanted = [row for row in rows if row not in kept]
        fetched = dict(zip(wanted, _fetch(index, wanted, self._data.retry_seconds), strict=True)) if wanted else {}
        for row, outcome in fetched.items():
            if not isinstance(outcome, Damage):
                self._cache.put(corpus, row, outcome)
        return [kept.get(row) or fetched[row] for row in rows]


def _joined(pieces: list[Span | Damage]) -> Span | Damage:
    """Join the bytes that several tars hold of one clip, such as its audio and codes, or return the first `Damage`.

    Pieces of tars, end to end, are still a tar.
    """
    spans = [piece for piece in pieces if not isinstance(piece, Damage)]
    if len(spans) < len(pieces):
        return next(piece for piece in pieces if isinstance(piece, Damage))
    return spans[0] if len(spans) == 1 else b"".join(spans)


def _fetch(index: Index, rows: list[int], retry_seconds: float) -> list[Span | Damage]:
    """Read clips that lie side by side in one shard with a single request, and check each against its checksum."""
    shard = index.shard_location(int(index.shard_numbers(np.array(rows[0]))))
    offsets, sizes = index["offset"][rows].tolist(), index["size"][rows].tolist()
    size = max(1, offsets[-1] + sizes[-1] - offsets[0])
    try:
        content = memoryview(storage.read(shard, offsets[0], size, retry_seconds, index.sentinel(shard)))
    except storage.MissingError as error:
        return [Damage(shard, offset, str(error)) for offset in offsets]
    spans: list[Span | Damage] = []
    for row, offset, size in zip(rows, offsets, sizes, strict=True):
        span = content[offset - offsets[0] :][:size]
        reason = "the shard is cut short" if len(span) < size else "its bytes have changed"
        reason = reason if size else "its audio was damaged when it was encoded"
        spans.append(span if size and _is_whole(index, row, span) else Damage(shard, offset, reason))
    return spans


def _is_whole(index: Index, row: int, span: Span) -> bool:
    return bool(zlib.crc32(span) == index["checksum"][row])
