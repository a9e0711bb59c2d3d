"""Reads the profiler's traces."""

import gzip
import json
from collections.abc import Iterable
from pathlib import Path


def names_in(trace: Path) -> set[str]:
    with gzip.open(trace, "rt", encoding="utf-8", errors="replace") as file:
        return {str(event.get("name")) for event in json.load(file, strict=False)["traceEvents"]}


def fast_paths(names: Iterable[str]) -> dict[str, bool]:
    """Return which fast paths ran, given the names of the events in a trace.

    Each has a slower fallback that gives the same result, so only a trace can tell.
    """
    # A replayed graph shows its kernels, and not the operations that queued them.
    marks = {
        "compiled blocks": ("CompiledFunctionBackward", "triton_poi_", "triton_red_", "triton_per_"),
        "variable-length attention": ("_varlen_attn", "flash_fwd", "FlashAttnFwd"),
        "the alignment kernel": ("best_path",),
        "CUDA graphs": ("cudaGraphLaunch",),
    }
    joined = "\n".join(names)
    return {path: any(mark in joined for mark in path_marks) for path, path_marks in marks.items()}


def covered(spans: Iterable[tuple[float, float]]) -> float:
    """Return the total time that lies within at least one of the spans."""
    total, reached = 0.0, float("-inf")
    for start, end in sorted(spans):
        total += max(0.0, end - max(start, reached))
        reached = max(reached, end)
    return total
