"""Sorted chunks into one ranking, with a line of each open file in memory and no more."""

import heapq
import shutil
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from pathlib import Path

from tts_ds.audit.store import Store, score_in, write_new

# Well under the usual limit of 1,024 open files. Two rounds cover 46 million clips.
_FILES_AT_ONCE = 300


def merge(store: Store, chunks: Sequence[Path], clips: int, files_at_once: int = _FILES_AT_ONCE) -> None:
    """Write `store.ranked`. Equal scores keep the order of `chunks`."""
    for left_by_a_kill in store.path.glob(".merge-*"):
        shutil.rmtree(left_by_a_kill)
    with store.reading(), tempfile.TemporaryDirectory(prefix=".merge-", dir=store.path) as scratch:
        paths = list(chunks)
        while len(paths) > files_at_once:
            groups = [paths[first : first + files_at_once] for first in range(0, len(paths), files_at_once)]
            paths = [Path(scratch, f"{len(groups)}-{number}") for number in range(len(groups))]
            for path, group in zip(paths, groups, strict=True):
                write_new(path, _merged(group))
        write_new(store.ranked, _counted(_merged(paths), clips))


def _merged(paths: Sequence[Path]) -> Iterator[bytes]:
    with ExitStack() as stack:
        files = [stack.enter_context(path.open("rb")) for path in paths]
        yield from heapq.merge(*files, key=score_in, reverse=True)


def _counted(lines: Iterator[bytes], expected: int) -> Iterator[bytes]:
    whole = 0
    for line in lines:
        whole += line.endswith(b"]\n")
        yield line
    if whole != expected:
        raise ValueError(f"its chunks hold {whole} of {expected} clips")
