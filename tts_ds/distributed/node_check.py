"""A second's check of every rank before training: its device's arithmetic and memory, and a collective."""

import statistics
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import psutil
import torch

from tts_ds.distributed import launch_notes
from tts_ds.distributed.world import World
from tts_ds.errors import ExplainedError

_SIDE, _ELEMENTS = 256, 1 << 20
# A rank fails if less than this is free where most have more: of its GPU's memory, and of its host's.
_LEAST_FREE = {"GPU": 0.85, "host": 0.1}


class Reading(NamedTuple):
    computes: bool
    sums: bool
    # Fractions of each kind of memory.
    free: dict[str, float]


def check_nodes(world: World) -> None:
    """Every rank calls this. A job of one rank has nothing to be compared with, and nowhere else to go."""
    if world.size == 1:
        return
    found = list(faults(world.gather(_reading(world))))
    if found:
        launch_notes.note_suspects({world.nodes[rank] for rank, _ in found})
        lines = [f"rank {rank} on {world.nodes[rank]}: {fault}" for rank, fault in found[:16]]
        problem = "A node failed its check before training. Leave it out, and tell the cluster's staff."
        raise world.logged(ExplainedError("\n  ".join([problem, *lines])))
    world.info(f"nodes:      {len(set(world.nodes))} passed the check of device, memory and an all-reduce")


def faults(readings: Sequence[Reading]) -> Iterator[tuple[int, str]]:
    for rank, reading in enumerate(readings):
        if not reading.computes:
            yield rank, "its device computes a wrong product"
        if not reading.sums:
            yield rank, "an all-reduce gave it a wrong sum"
        for kind, free in reading.free.items():
            usual = statistics.median_high(each.free[kind] for each in readings)
            if free < _LEAST_FREE[kind] <= usual and free < 0.9 * usual:
                yield (
                    rank,
                    f"{free:.0%} of its {kind} memory is free, and {usual:.0%} elsewhere: another process holds it",
                )


def _reading(world: World) -> Reading:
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
    return Reading(computes, torch.equal(summed.long().cpu(), pattern * world.size), free)
