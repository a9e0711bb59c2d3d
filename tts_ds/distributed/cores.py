"""Gives each rank its share of its node's cores. Ranks that each take all the cores wait for one another's threads."""

import math
import os
from collections.abc import Sequence
from fractions import Fraction

import torch

from tts_ds.utils.cgroups import cpu_quota


def allowed_cores() -> int:
    """Return a mask with one bit for each core that this process may run on."""
    cores = os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else range(os.cpu_count() or 1)
    return sum(1 << core for core in cores)


def thread_count(allowed: int, of_node: Sequence[int], alone: int, quota: float = math.inf) -> int:
    """Return how many threads a rank should use, given its mask of cores and the masks of all the ranks on its node.

    `alone` is torch's choice for a single process, which leaves out hyperthreads. `quota` is a container's limit, in
    cores.
    """
    users = [sum(mask >> core & 1 for mask in of_node) for core in range(allowed.bit_length()) if allowed >> core & 1]
    share = sum(Fraction(1, count) for count in users)
    return max(1, int(min(share * min(alone, len(users)) / len(users), quota / len(of_node))))


def share_cores(allowed: int, of_node: Sequence[int]) -> None:
    """Set torch's number of threads to this rank's share of the cores, unless OMP_NUM_THREADS is set."""
    if "OMP_NUM_THREADS" not in os.environ:
        torch.set_num_threads(thread_count(allowed, of_node, torch.get_num_threads(), cpu_quota()))
