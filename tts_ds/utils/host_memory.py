"""Measures how much of the host's memory this process uses, and how much is spare."""

import resource
import sys
from contextlib import suppress

import psutil

from tts_ds.utils.cgroups import memory_limit


def peak_bytes() -> int:
    """Return the most resident memory that this process has had."""
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)


def spare_bytes(processes: int) -> float:
    """Return the memory that each of a node's `processes` like this one could take on top of its peak so far."""
    process = psutil.Process()
    workers = 0
    for child in process.children(recursive=True):
        with suppress(psutil.Error):
            workers += child.memory_info().rss
    free = psutil.virtual_memory().available / processes + process.memory_info().rss
    return min(free, memory_limit() / processes - workers) - peak_bytes()
