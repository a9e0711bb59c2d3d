"""Reads, appends to and cuts back a run's logs, which are files of JSON lines that each have an `update`."""

import errno
import json
import math
import os
from collections.abc import Iterator, Mapping
from contextlib import suppress
from itertools import takewhile
from pathlib import Path
from typing import Any

# A resume first looks for its update in this much of a file's end, and then in more and more.
_TAIL_BYTES = 1 << 16


class Follower:
    """A reader of a growing log. Each iteration yields the whole lines that were added since the last one."""

    def __init__(self, path: Path) -> None:
        self._path, self.end = path, 0

    def __iter__(self) -> Iterator[dict[str, Any]]:
        with suppress(FileNotFoundError), self._path.open("rb") as file:
            file.seek(self.end)
            for raw in takewhile(lambda raw: raw.endswith(b"\n"), file):
                self.end += len(raw)
                if line := _parsed(raw):
                    yield line


def read_lines(path: Path) -> Iterator[dict[str, Any]]:
    """Yield the objects of a log's whole lines. Damaged lines are skipped, and a missing file has none."""
    return iter(Follower(path))


def append_line(path: Path, line: Mapping[str, Any]) -> None:
    """Append one object to a log as a line of JSON. If the disk is full, no part of the line stays."""
    content = (json.dumps(_strict(line), ensure_ascii=False, default=str) + "\n").encode(errors="backslashreplace")
    with path.open("ab", buffering=0) as file:
        end = file.tell()
        if file.write(content) < len(content):
            # Half a line would spoil the next one too.
            file.truncate(end)
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), str(path))


def cut_after(path: Path, update: int) -> None:
    """Move the lines of later updates, which are about to be trained again, to NAME.replaced.jsonl."""
    if not path.exists():
        return
    kept = _end_of_update(path, update)
    if path.stat().st_size > kept:
        with path.open("rb") as file, path.with_suffix(".replaced.jsonl").open("ab") as replaced:
            file.seek(kept)
            replaced.writelines(line for line in file if line.endswith(b"\n"))
        os.truncate(path, kept)


def _end_of_update(path: Path, update: int) -> int:
    """Return the offset after the last whole line of this update or an earlier one. The file is read from its end."""
    with path.open("rb") as file:
        size, window = file.seek(0, os.SEEK_END), _TAIL_BYTES
        while True:
            first = file.seek(max(0, size - window))
            *lines, unfinished = file.read(size - first).split(b"\n")
            end = size - len(unfinished)
            # The window may begin in the middle of its first line.
            for raw in reversed(lines[1:] if first else lines):
                if (line := _parsed(raw)) and line["update"] <= update:
                    return end
                end -= len(raw) + 1
            if not first:
                return 0
            window *= 16


def _parsed(raw: bytes) -> dict[str, Any] | None:
    """Return a line's object, or None if the line is damaged or has no `update`."""
    with suppress(ValueError, RecursionError):
        if isinstance(line := json.loads(raw), dict) and "update" in line:
            return line
    return None


def _strict(value: Any) -> Any:
    """Return a value in plain JSON types. NaN and infinity become null, and tensors become numbers or lists."""
    value = value.tolist() if hasattr(value, "tolist") else value
    if isinstance(value, Mapping):
        return {key: _strict(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_strict(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value
