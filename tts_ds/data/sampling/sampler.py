"""The clips of each update, for the whole job. They follow from the seed, the indexes and the recipe alone."""

import threading
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from tts_ds.config.schema import DataConfig
from tts_ds.data.sampling.filters import LanguageSelection, Selection
from tts_ds.data.sampling.shuffle import ShuffledOrder
from tts_ds.data.sampling.sources import Source
from tts_ds.utils import rng

# Shares become whole numbers, so that every machine divides an update alike.
_SHARE_UNITS = 10**9


@dataclass(frozen=True)
class SampledClips:
    """A choice of clips from a run's sources, as parallel arrays with an entry for each clip."""

    sources: NDArray[np.intp]  # indexes into the run's list of sources
    rows: NDArray[np.intp]
    milliseconds: NDArray[np.int64]
    # Seeds of the clips' random numbers. They differ by epoch, as a small corpus can fit twice in an update.
    keys: NDArray[np.uint64]

    @classmethod
    def of(cls, sources: Sequence[Source], number: int, rows: NDArray[np.intp], epoch: int = 0) -> Self:
        """Return the clips at these rows of source `number`, with the random keys of their noise in this epoch."""
        source = sources[number]
        keys = rng.hashed(rng.key_of(source.name, epoch), rows)
        return cls(np.full(len(rows), number), rows, source.index["milliseconds"][rows].astype(np.int64), keys)

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        return cls(*(np.concatenate(arrays) for arrays in zip(*(vars(part).values() for part in parts), strict=True)))

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, positions: slice | NDArray[np.intp]) -> Self:
        return type(self)(*(array[positions] for array in vars(self).values()))


@dataclass(frozen=True)
class Position:
    """The number of passes made over each corpus after an update, keyed by FINGERPRINT or FINGERPRINT/LANGUAGE."""

    update: int = 0
    passes: dict[str, float] = field(default_factory=dict)
    # The name that each corpus first had in the run, which goes on seeding its order.
    names: dict[str, str] = field(default_factory=dict)


class StreamShare(NamedTuple):
    """A corpus, or one of its languages, with its own share of the data mix.

    Each group of clips comes from just one.
    """

    source: str
    # Empty without data.language_temperature.
    language: str
    share: float

    @property
    def name(self) -> str:
        return f"{self.source}/{self.language}" if self.language else self.source


@dataclass(frozen=True)
class _Stream:
    """A source, or one of its languages, as an endless sequence of groups of clips."""

    source: int
    # Its key in `Position.passes`.
    name: str
    share: int
    order: ShuffledOrder


class GlobalSampler:
    """Gives the clips of any update for the whole job, without going through the updates before it."""

    def __init__(self, sources: Sequence[Source], data: DataConfig, seed: int, start: Position | None = None) -> None:
        """Plan the order of each source. If the run's data has changed, `start` says where the present data began."""
        self.sources = sources
        self._data, self._seed = data, seed
        self.start = start or Position()
        self._names = {source.fingerprint: source.name for source in sources} | self.start.names
        self.longest_milliseconds = max(source.selection.totals.longest_milliseconds for source in sources)
        batch = data.batch_seconds * 1000
        wanted_groups = round(data.batch_seconds / data.group_seconds)
        self._groups = max(1, min(wanted_groups, int(batch // self.longest_milliseconds)))
        self._streams = [
            _Stream(
                number,
                "/".join([source.fingerprint, *language]),
                max(1, round(share * _SHARE_UNITS)),
                ShuffledOrder(
                    selection,
                    group_milliseconds=batch / self._groups,
                    strata=self._groups,
                    neighbours=data.neighbours,
                    key=rng.key_of(seed, self._names[source.fingerprint], *language),
                ),
            )
            for number, source in enumerate(sources)
            for language, share, selection in _parts(source)
        ]
        self._lock = threading.Lock()

    def __reduce__(self) -> tuple[object, ...]:
        return GlobalSampler, (self.sources, self._data, self._seed, self.start)

    def stream_shares(self) -> list[StreamShare]:
        return [
            StreamShare(source.name, language, share)
            for source in self.sources
            for language, share in (source.language_shares or {"": source.share}).items()
        ]

    def updates_per_epoch(self, number: int) -> float:
        """Return how many updates one pass over source `number` takes."""
        groups = sum(stream.order.groups_per_epoch for stream in self._streams if stream.source == number)
        return groups / (self._groups * self.sources[number].share)

    def position(self, update: int) -> Position:
        """Return how far each corpus has been read after an update."""
        reading = zip(self._streams, self._drawn(update), strict=True)
        passes = {stream.name: groups / stream.order.groups_per_epoch for stream, groups in reading}
        return Position(update, self.start.passes | passes, self._names)

    def update(self, update: int) -> SampledClips:
        """Return the clips of an update, counted from 1.

        Its groups come from the longest to the shortest, and neighbours in a shard stay together.
        """
        groups = []
        with self._lock:
            for stream, *span in zip(self._streams, self._drawn(update - 1), self._drawn(update), strict=True):
                for epoch, rows in map(stream.order.group, range(*span)):
                    groups.append(SampledClips.of(self.sources, stream.source, rows[::-1], epoch))
        return SampledClips.joined(sorted(groups, key=lambda group: -group.milliseconds.mean()))

    def _drawn(self, update: int) -> list[int]:
        """Return how many groups of clips each separately weighted corpus or language has given after an update.

        Each takes its share of the groups that those before it leave.
        """
        counts, groups = [], (update - self.start.update) * self._groups
        shares = sum(stream.share for stream in self._streams)
        for stream in self._streams:
            taken = (2 * groups * stream.share + shares) // (2 * shares)
            counts.append(round(self.start.passes.get(stream.name, 0) * stream.order.groups_per_epoch) + taken)
            groups, shares = groups - taken, shares - stream.share
        return counts


def _parts(source: Source) -> list[tuple[tuple[str, ...], float, Selection | LanguageSelection]]:
    """Return the language, share and clips of each separately sampled subset of a data source.

    A source is one subset, unless its languages have shares of their own.
    """
    if len(shares := source.language_shares or {}) < 2:
        return [((), source.share, source.selection)]
    return [((tag,), share, LanguageSelection(source.selection, tag)) for tag, share in shares.items()]
