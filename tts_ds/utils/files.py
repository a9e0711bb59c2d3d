"""Helpers for files, above all for writing them so that a crash leaves the old content or the new, never a part."""

import os
import shutil
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

# A network file system can take this long to show a new file on another node.
SHARING_SECONDS = 70


def sync(path: Path) -> None:
    """Push a file, or a folder's list of names, to the disk."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def publish(temporary: Path, final: Path) -> None:
    """Give a finished file or folder its real name."""
    sync(temporary)
    temporary.replace(final)
    sync(final.parent)


def write_atomically(path: Path, content: bytes | str) -> None:
    """Write a file under a temporary name and then rename it, so that no reader sees a part of it."""
    # The name is random, and not the process id, which two nodes or containers can share.
    temporary = path.with_name(f".{path.name}.{uuid.uuid4().hex[:12]}.tmp")
    try:
        temporary.write_bytes(content.encode() if isinstance(content, str) else content)
        publish(temporary, path)
    finally:
        temporary.unlink(missing_ok=True)


def user_path(path: str | Path) -> Path:
    """Return a path that a user typed, with `~` expanded. Unlike `Path.expanduser`, it leaves `~unknown` as it is."""
    return Path(os.path.expanduser(path))  # noqa: PTH111


def appears(path: Path, seconds: float) -> bool:
    """Wait up to `seconds` for a file that another node writes, and return whether it exists."""
    deadline = time.monotonic() + seconds
    while not (found := path.exists()) and time.monotonic() < deadline:
        time.sleep(0.01)
    return found


def shipped_folder(name: str) -> Path:
    """Return the path of `launch` or `ds_configs`: inside the package in a wheel, and beside it in a checkout."""
    package = Path(__file__).parents[1]
    return package / name if (package / name).is_dir() else package.parent / name


@contextmanager
def replacing_folder(final: Path) -> Iterator[Path]:
    """Yield an empty folder, which replaces `final` once the caller has filled it without an error."""
    new, old = (final.with_name(f".{final.name}.{age}") for age in ("new", "old"))
    for left_by_a_crash in (new, old):
        shutil.rmtree(left_by_a_crash, ignore_errors=True)
    new.mkdir(parents=True)
    try:
        yield new
        if final.exists():
            final.rename(old)
        publish(new, final)
    finally:
        for path in (new, old):
            shutil.rmtree(path, ignore_errors=True)
