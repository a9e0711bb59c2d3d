"""This process's use of the host's memory, and what it has to spare."""

import resource
import sys
from contextlib import suppress

import psutil

from tts_ds.utils.cgroups import memory_limit


def peak_bytes() -> int:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)


def spare_bytes(processes: int) -> float:
    """What each of so many processes like this one could take on top of its peak so far."""
    own = psutil.Process()
    workers = 0
    for child in own.children(recursive=True):
        with suppress(psutil.Error):
            workers += child.memory_info().rss
    free = psutil.virtual_memory().available / processes + own.memory_info().rss
    return min(free, memory_limit() / processes - workers) - peak_bytes()
