"""How an update's clips are shared among ranks and cut into micro-batches. None of it changes the gradient."""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

# At this length a clip's attention costs as much as the rest of a transformer of width 1024.
_ATTENTION_MILLISECONDS = 45_000
# Evening out stops here, because every further exchange parts neighbours and costs a request.
_IMBALANCE = 1.03
_EXCHANGE_PARTNERS = 16
# A family that pads gets another pass once padding would waste this share of a micro-batch.
_WASTE = 0.02


def cost(milliseconds: NDArray[np.int64]) -> NDArray[np.int64]:
    """In whole numbers, so that every machine deals alike."""
    return milliseconds + milliseconds**2 // _ATTENTION_MILLISECONDS


def deal(milliseconds: NDArray[np.int64], ranks: int) -> list[NDArray[np.intp]]:
    """Each rank's places in the update: a stretch of equal cost, evened out by a few exchanges."""
    costs = cost(milliseconds)
    middles = np.cumsum(costs) - (costs + 1) // 2
    cuts = np.searchsorted(middles, np.arange(1, ranks) * int(costs.sum()) // ranks)
    shares = np.split(np.arange(len(costs)), cuts)
    loads = np.array([costs[share].sum() for share in shares])
    while loads.max() > _IMBALANCE * loads.mean() and _relieve_busiest(shares, loads, costs):
        pass
    return [share[np.argsort(-milliseconds[share], kind="stable")] for share in shares]


def _relieve_busiest(shares: list[NDArray[np.intp]], loads: NDArray[np.int64], costs: NDArray[np.int64]) -> bool:
    """Make the best move or swap of one clip between the busiest rank and a light one, if any helps."""
    busiest = int(loads.argmax())
    lightest_first = np.argsort(loads, kind="stable")
    for partners in (lightest_first[:_EXCHANGE_PARTNERS], lightest_first):
        # Place -1 stands for taking nothing in return.
        offers = np.concatenate([np.full(len(partners), -1), *(shares[partner] for partner in partners)])
        owners = np.concatenate([partners, np.repeat(partners, [len(shares[partner]) for partner in partners])])
        relief = costs[shares[busiest], None] - np.where(offers < 0, 0, costs[offers])
        peaks = np.maximum(loads[busiest] - relief, loads[owners] + relief)
        given, taken = np.unravel_index(peaks.argmin(), peaks.shape)
        if peaks[given, taken] < loads[busiest]:
            partner, leaving, coming = owners[taken], shares[busiest][given], offers[taken]
            shares[busiest] = np.append(np.delete(shares[busiest], given), [coming] * int(coming >= 0)).astype(np.intp)
            shares[partner] = np.append(shares[partner][shares[partner] != coming], leaving)
            loads[busiest] -= relief[given, taken]
            loads[partner] += relief[given, taken]
            return True
    return False


@dataclass(frozen=True)
class Packer:
    """Cuts clips, sorted from long to short, into micro-batches. A clip over the budget goes alone."""

    budget_milliseconds: float  # padding included
    padding_is_free: bool = False

    def passes(self, milliseconds: NDArray[np.int64]) -> int:
        """How many micro-batches the clips need."""
        start = count = 0
        while start < len(milliseconds):
            fitting = milliseconds[start : start + self._room(milliseconds[start])]
            if not self.padding_is_free:
                fitting = fitting[np.cumsum(fitting[0] - fitting) <= _WASTE * self.budget_milliseconds]
            start, count = start + len(fitting), count + 1
        return count

    def pack(self, milliseconds: NDArray[np.int64], passes: int) -> list[slice]:
        """As many micro-batches as `passes`, or one a clip if there are fewer clips."""
        clips = len(milliseconds)
        if clips <= passes:
            return [slice(place, place + 1) for place in range(clips)]
        rooms = np.array([self._room(length) for length in milliseconds])
        sizes = np.arange(1, min(rooms.max(), clips - passes + 1) + 1)
        # A power just above 1 puts padding first, and then prefers even micro-batches, which keep ranks in step.
        prices = np.where(sizes <= rooms[:, None], (milliseconds[:, None] * sizes) ** 1.2, np.inf)
        ends = np.minimum(np.arange(clips)[:, None] + sizes, clips + 1)
        cheapest_rest = np.append(np.full(clips, np.inf), [0, np.inf])
        best_sizes = []
        for _ in range(passes):
            totals = prices + cheapest_rest[ends]
            best_sizes.append(sizes[totals.argmin(axis=1)])
            cheapest_rest = np.append(totals.min(axis=1), [np.inf, np.inf])
        cuts = [0]
        for best_size in reversed(best_sizes):
            cuts.append(cuts[-1] + int(best_size[cuts[-1]]))
        return [slice(start, stop) for start, stop in pairwise(cuts)]

    def _room(self, longest: int) -> int:
        return max(1, int(self.budget_milliseconds // longest))
