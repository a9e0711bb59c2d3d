"""Sharing an update's clips among ranks, and cutting them into micro-batches. Neither changes the gradient."""

import heapq
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

# Positions of clips within an update.
Positions = NDArray[np.intp]

# At this length a clip's attention costs as much as the rest of a transformer of width 1024. A model may state its own.
ATTENTION_MILLISECONDS = 45_000
# Evening out stops here, because every further exchange parts neighbours and costs a request.
_IMBALANCE = 1.03
_WORST_IMBALANCE = 1.045
_EXCHANGE_PARTNERS = 16
_EXCHANGES_PER_RANK = 8
# A family that pads gets another micro-batch once padding would waste this fraction of a micro-batch.
_WASTE = 0.02
# Where every rank gets long and short clips alike, they come in runs of about so many neighbours.
_RUN = 8


def cost(milliseconds: NDArray[np.int64], attention_milliseconds: int = ATTENTION_MILLISECONDS) -> NDArray[np.int64]:
    """Return the work that each clip takes to train on. It is a whole number, so that every machine balances alike."""
    return milliseconds + milliseconds**2 // attention_milliseconds


def balance(
    milliseconds: NDArray[np.int64],
    ranks: int,
    equally_many: bool = False,
    attention_milliseconds: int = ATTENTION_MILLISECONDS,
) -> list[Positions]:
    """Return the positions in the update of each rank's clips, from its longest clip to its shortest.

    Each rank gets a stretch of the update of about equal cost, which a few exchanges then even out. `equally_many`
    evens out the numbers of clips too, for a family that spends about as much on any clip.
    """
    costs = cost(milliseconds, attention_milliseconds)
    by_rank = _back_and_forth(len(costs), ranks) if equally_many else _stretches(costs, ranks)
    if _even_out(by_rank, costs, may_move=not equally_many) > _WORST_IMBALANCE and not equally_many:
        # With few clips a rank, only a mix of long and short ones can be even.
        by_rank = _costliest_first(costs, ranks)
        _even_out(by_rank, costs)
    return [of_rank[np.argsort(-milliseconds[of_rank], kind="stable")] for of_rank in by_rank]


def micro_batch_order(micro_batches: Sequence[NDArray[np.int64]]) -> list[int]:
    """Return the order in which to run micro-batches, given their clips' milliseconds.

    The costliest comes first, so that the long micro-batches of all ranks fall together.
    """
    return sorted(range(len(micro_batches)), key=lambda position: -cost(micro_batches[position]).sum())


def _even_out(by_rank: list[Positions], costs: NDArray[np.int64], may_move: bool = True) -> float:
    """Exchange clips among the ranks in place, and return the busiest rank's load divided by the mean load."""
    loads = np.array([costs[of_rank].sum() for of_rank in by_rank])
    # Exchanges among the other ranks can free a clip that the busiest can use, so they are tried when it is stuck.
    for _ in range(_EXCHANGES_PER_RANK * len(by_rank)):
        by_load = np.argsort(loads, kind="stable")
        if loads.max() <= _IMBALANCE * loads.mean() or not any(
            _exchange(giver, partners, by_rank, loads, costs, may_move)
            for giver in by_load[::-1][:_EXCHANGE_PARTNERS]
            for partners in (by_load[:_EXCHANGE_PARTNERS], by_load)
        ):
            break
    return float(loads.max() / loads.mean())


def _stretches(costs: NDArray[np.int64], ranks: int) -> list[Positions]:
    """Cut the update into a stretch of consecutive clips for each rank, of about equal cost."""
    middles = np.cumsum(costs) - (costs + 1) // 2
    return np.split(np.arange(len(costs)), np.searchsorted(middles, np.arange(1, ranks) * int(costs.sum()) // ranks))


def _back_and_forth(clips: int, ranks: int) -> list[Positions]:
    """Deal runs of neighbouring clips to the ranks from first to last and back, so that all get long and short ones."""
    runs = np.array_split(np.arange(clips), 2 * ranks * max(1, clips // (2 * ranks * _RUN)))
    return [np.concatenate(runs[rank :: 2 * ranks] + runs[2 * ranks - 1 - rank :: 2 * ranks]) for rank in range(ranks)]


def _costliest_first(costs: NDArray[np.int64], ranks: int) -> list[Positions]:
    """Give each clip, from the costliest on, to the rank that has the least work so far."""
    by_rank: list[list[int]] = [[] for _ in range(ranks)]
    lightest = [(0, rank) for rank in range(ranks)]
    for position in np.argsort(-costs, kind="stable"):
        load, rank = lightest[0]
        by_rank[rank].append(position)
        heapq.heapreplace(lightest, (load + int(costs[position]), rank))
    return [np.array(of_rank, dtype=np.intp) for of_rank in by_rank]


def _exchange(
    giver: int,
    partners: Positions,
    by_rank: list[Positions],
    loads: NDArray[np.int64],
    costs: NDArray[np.int64],
    may_move: bool,
) -> bool:
    """Make the move or swap of one clip that best evens out `giver` and one of `partners`.

    Return whether there was any that helps.
    """
    # Position -1 stands for taking nothing in return.
    offers = np.concatenate([np.full(len(partners), -1), *(by_rank[partner] for partner in partners)])
    owners = np.concatenate([partners, np.repeat(partners, [len(by_rank[partner]) for partner in partners])])
    relief = costs[by_rank[giver], None] - np.where(offers < 0, 0, costs[offers])
    gains = np.where((relief > 0) & (may_move | (offers >= 0)), relief * (loads[giver] - loads[owners] - relief), 0)
    if not gains.size or gains.max() <= 0:
        return False
    given, taken = np.unravel_index(gains.argmax(), gains.shape)
    partner, leaving, coming = owners[taken], by_rank[giver][given], offers[taken]
    by_rank[giver] = np.delete(by_rank[giver], given)
    if coming >= 0:
        by_rank[giver] = np.append(by_rank[giver], coming).astype(np.intp)
    by_rank[partner] = np.append(by_rank[partner][by_rank[partner] != coming], leaving)
    loads[giver] -= relief[given, taken]
    loads[partner] += relief[given, taken]
    return True


@dataclass(frozen=True)
class Packer:
    """Cuts clips, sorted from long to short, into micro-batches. A clip over the budget goes alone."""

    budget_milliseconds: float  # padding included
    padding_is_free: bool = False
    attention_milliseconds: int = ATTENTION_MILLISECONDS

    def count(self, milliseconds: NDArray[np.int64]) -> int:
        """Return how many micro-batches the clips need."""
        return len(self.cuts(milliseconds))

    def cuts(self, milliseconds: NDArray[np.int64]) -> list[slice]:
        """Cut the clips into the fewest micro-batches, each as full as it can be, and return their slices."""
        start, cuts = 0, []
        while start < len(milliseconds):
            fitting = milliseconds[start : start + self._room(milliseconds[start])]
            if not self.padding_is_free:
                fitting = fitting[np.cumsum(fitting[0] - fitting) <= _WASTE * self.budget_milliseconds]
            cuts.append(slice(start, start := start + len(fitting)))
        return cuts

    def pack(self, milliseconds: NDArray[np.int64], count: int) -> list[slice]:
        """Cut the clips into `count` micro-batches as evenly as possible, and return their slices.

        With fewer clips than that, each clip is a micro-batch.
        """
        clips = len(milliseconds)
        if clips <= count:
            return [slice(position, position + 1) for position in range(clips)]
        rooms = np.array([self._room(length) for length in milliseconds])
        sizes = np.arange(1, min(rooms.max(), clips - count + 1) + 1)
        prices = np.where(sizes <= rooms[:, None], self._prices(milliseconds, sizes), np.inf)
        ends = np.minimum(np.arange(clips)[:, None] + sizes, clips + 1)
        cheapest_rest = np.append(np.full(clips, np.inf), [0, np.inf])
        best_sizes = []
        for _ in range(count):
            totals = prices + cheapest_rest[ends]
            best_sizes.append(sizes[totals.argmin(axis=1)])
            cheapest_rest = np.append(totals.min(axis=1), [np.inf, np.inf])
        cuts = [0]
        for best_size in reversed(best_sizes):
            cuts.append(cuts[-1] + int(best_size[cuts[-1]]))
        return [slice(start, stop) for start, stop in pairwise(cuts)]

    def _prices(self, milliseconds: NDArray[np.int64], sizes: NDArray[np.int64]) -> NDArray[np.float64]:
        """Return the cost of a micro-batch of each size that starts at each clip, shaped (clips, sizes).

        Under ZeRO-2 and 3 the ranks meet in every micro-batch, so those must be even, and not only their sums.
        """
        if not self.padding_is_free:
            # A power just above 1 puts padding first, and then prefers even micro-batches.
            return (milliseconds[:, None] * sizes) ** 1.2
        before = np.append(0, np.cumsum(cost(milliseconds, self.attention_milliseconds))).astype(np.float64)
        ends = np.minimum(np.arange(len(milliseconds))[:, None] + sizes, len(milliseconds))
        return (before[ends] - before[:-1, None]) ** 2

    def _room(self, longest: int) -> int:
        """Return how many clips fit into a micro-batch whose longest clip has so many milliseconds."""
        return max(1, int(self.budget_milliseconds // longest))
