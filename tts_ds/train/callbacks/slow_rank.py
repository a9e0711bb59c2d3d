"""Finds and names a rank that keeps the others waiting."""

import statistics
from collections import deque

from tts_ds.train.callbacks.base import Callback, UpdateResult

# A rank is named once it has been slow in this share of so many recent updates.
_UPDATES, _SHARE_OF_UPDATES = 20, 0.8
# A slow rank takes this fraction longer than the ranks' mean, and this many times as long for a frame as the others.
# The second test is needed because a rank may just have had more to do.
_LEAST_EXCESS, _LEAST_PACE = 0.1, 1.3


class SlowRankWatch(Callback):
    """Warns when the same rank is clearly the slowest in most recent updates, and adds its node to the metrics."""

    def __init__(self) -> None:
        self._recent: deque[tuple[int, float] | None] = deque(maxlen=_UPDATES)
        self._named: set[int] = set()

    def on_update_end(self, result: UpdateResult) -> None:
        line, world = result.metrics, self.trainer.world
        rank, pace = line["slowest_rank"], line["slowest_rank_pace"]
        is_slow = line["slowest_rank_excess"] >= _LEAST_EXCESS and pace >= _LEAST_PACE
        self._recent.append((rank, pace) if is_slow else None)
        paces = [slow[1] for slow in self._recent if slow and slow[0] == rank]
        if len(paces) >= _SHARE_OF_UPDATES * _UPDATES:
            line["slow_node"] = world.nodes[rank]
            if rank not in self._named:
                self._named.add(rank)
                world.warn(
                    f"rank {rank} on {world.nodes[rank]} is slow: it took {statistics.median(paces):.1f} times as long "
                    f"for a frame as the others in {len(paces)} of the last {len(self._recent)} updates, and they wait "
                    "for it. Check that node's GPU clocks, load and storage, or leave it out."
                )
