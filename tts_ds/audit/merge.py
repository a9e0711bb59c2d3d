"""Merging the sorted result files of an audit of transcripts into one ranking, holding one line of each in memory."""

import heapq
import shutil
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack
from pathlib import Path

from tts_ds.audit.store import AuditFolder, score_in, temporary_for
from tts_ds.utils import files

# Well under the usual limit of 1,024 open files. Two rounds cover 46 million clips.
_FILES_AT_ONCE = 300


def merge(store: AuditFolder, chunks: Sequence[Path], clips: int, files_at_once: int = _FILES_AT_ONCE) -> None:
    """Merge the result files of the audit's chunks of clips into one ranking. Ties keep the order of the chunks."""
    for left_by_a_kill in store.path.glob(".merge-*"):
        shutil.rmtree(left_by_a_kill)
    with store.reading(), tempfile.TemporaryDirectory(prefix=".merge-", dir=store.path) as scratch:
        paths = list(chunks)
        while len(paths) > files_at_once:
            groups = [paths[first : first + files_at_once] for first in range(0, len(paths), files_at_once)]
            paths = [Path(scratch, f"{len(groups)}-{number}") for number in range(len(groups))]
            for path, group in zip(paths, groups, strict=True):
                _write(path, _merged(group))
        _write(store.ranked, _counted(_merged(paths), clips))


def _write(path: Path, lines: Iterable[bytes]) -> None:
    with temporary_for(path) as temporary:
        with temporary.open("wb") as file:
            file.writelines(lines)
        files.publish(temporary, path)


def _merged(paths: Sequence[Path]) -> Iterator[bytes]:
    with ExitStack() as stack:
        opened = [stack.enter_context(path.open("rb")) for path in paths]
        yield from heapq.merge(*opened, key=score_in, reverse=True)


def _counted(lines: Iterator[bytes], expected: int) -> Iterator[bytes]:
    """Pass the lines on, and raise ValueError at their end unless the expected number of them were whole."""
    whole = 0
    for line in lines:
        whole += line.endswith(b"]\n")
        yield line
    if whole != expected:
        raise ValueError(f"its chunks hold {whole} of {expected} clips")
