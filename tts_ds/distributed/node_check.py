"""Checks every rank for about a second before training: its device's arithmetic, its free memory, and a collective."""

import statistics
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import psutil
import torch

from tts_ds.distributed import launch_notes
from tts_ds.distributed.world import World
from tts_ds.errors import ExplainedError

_SIDE, _ELEMENTS = 256, 1 << 20
# A rank fails if a smaller fraction of its GPU's or its host's memory is free, while most ranks have more.
_LEAST_FREE = {"GPU": 0.85, "host": 0.1}


class RankHealth(NamedTuple):
    """One rank's health check: whether a matrix product and an all-reduce were right, and its free memory."""

    computes: bool
    sums: bool
    # The free fraction of the "host" memory and of the "GPU" memory.
    free: dict[str, float]


def check_nodes(world: World) -> None:
    """Check every rank, and raise on all of them if one is faulty. Every rank must call this.

    A job of one rank is not checked, as it has nothing to be compared with and no other node to go to.
    """
    if world.size == 1:
        return
    found = list(faults(world.gather(_check_this_rank(world))))
    if found:
        launch_notes.note_suspects({world.nodes[rank] for rank, _ in found})
        lines = [f"rank {rank} on {world.nodes[rank]}: {fault}" for rank, fault in found[:16]]
        problem = "A node failed its check before training. Leave it out, and tell the cluster's staff."
        raise world.logged(ExplainedError("\n  ".join([problem, *lines])))
    world.info(f"nodes:      {len(set(world.nodes))} passed the check of device, memory and an all-reduce")


def faults(checks: Sequence[RankHealth]) -> Iterator[tuple[int, str]]:
    """Yield the rank and a description for each fault that the checks show."""
    for rank, health in enumerate(checks):
        if not health.computes:
            yield rank, "its device computes a wrong product"
        if not health.sums:
            yield rank, "an all-reduce gave it a wrong sum"
        for kind, free in health.free.items():
            usual = statistics.median_high(other.free[kind] for other in checks)
            if free < _LEAST_FREE[kind] <= usual and free < 0.9 * usual:
                yield (
                    rank,
                    f"{free:.0%} of its {kind} memory is free, and {usual:.0%} elsewhere: another process holds it",
                )


def _check_this_rank(world: World) -> RankHealth:
    host = psutil.virtual_memory()
    free = {"host": host.available / host.total}
    if world.device.type == "cuda":
        unused, total = torch.cuda.mem_get_info(world.device)
        free["GPU"] = unused / total
    # Small whole numbers, whose products and sums are exact in every format.
    pattern = torch.arange(_ELEMENTS) % 7
    square = pattern[: _SIDE**2].view(_SIDE, _SIDE)
    on_device = square.to(world.device, torch.float32)
    computes = torch.equal((on_device @ on_device).long().cpu(), square @ square)
    summed = world.sum_(pattern.to(world.device, torch.float32))
    return RankHealth(computes, torch.equal(summed.long().cpu(), pattern * world.size), free)
