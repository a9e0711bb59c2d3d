"""Reads the memory and CPU limits that Slurm or a container sets, under either version of control groups."""

import math
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath

_GROUPS, _ROOT = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")


def memory_limit(groups: Path = _GROUPS, root: Path = _ROOT) -> float:
    """Return the bytes of memory that this process's control group allows, or infinity."""
    limits = [math.inf]
    for folder, is_unified in _folders("memory", groups, root):
        with suppress(OSError, ValueError):  # no such file, or "max"
            limits.append(int((folder / ("memory.max" if is_unified else "memory.limit_in_bytes")).read_text()))
    return min(limits)


def cpu_quota(groups: Path = _GROUPS, root: Path = _ROOT) -> float:
    """Return how many cores' worth of time this process may use, as `docker run --cpus` limits it, or infinity."""
    limits = [math.inf]
    for folder, is_unified in _folders("cpu", groups, root):
        files = ["cpu.max"] if is_unified else ["cpu.cfs_quota_us", "cpu.cfs_period_us"]
        with suppress(OSError, ValueError):
            quota, period = (int(word) for file in files for word in (folder / file).read_text().split())
            limits.append(quota / period if quota > 0 else math.inf)
    return min(limits)


def _folders(controller: str, groups: Path, root: Path) -> Iterator[tuple[Path, bool]]:
    """Yield the folder of this process's control group and of each above it, with whether it is of version 2."""
    if not groups.exists():
        return
    for line in groups.read_text().splitlines():
        _, controllers, group = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            innermost = PurePosixPath(group.lstrip("/"))
            for folder in (innermost, *innermost.parents):
                yield root / controllers / folder, not controllers
