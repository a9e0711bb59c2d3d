"""Reading and writing files on a disk, over HTTP or in an object store.

Damage, which stays, is told apart from an outage, which may pass and is waited out.
"""

import math
import os
import random
import re
import shutil
import tempfile
import threading
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache, partial
from pathlib import Path
from typing import Any, BinaryIO, TypeVar

from tts_ds.data.format import s3_errors
from tts_ds.distributed.launcher import GIVE_UP
from tts_ds.errors import ExplainedError, UserError
from tts_ds.utils.console import log
from tts_ds.utils.files import publish, write_atomically

T = TypeVar("T")

_REQUEST_SECONDS = 30
_PATIENCE_SECONDS = 120
_FIRST_PAUSE, _LONGEST_PAUSE = 0.25, 8.0
_EXTRAS = {"s3": "s3fs", "gs": "gcsfs", "gcs": "gcsfs", "az": "adlfs", "abfs": "adlfs", "hf": "huggingface_hub"}
_OPTIONS: dict[str, dict[str, Any]] = {
    # This module does the retries itself, so that `data.retry_seconds` alone bounds them.
    "s3": {"config_kwargs": {"retries": {"total_max_attempts": 1}, "max_pool_connections": 64}},
    # This lets the client use ~/.netrc and the proxy variables.
    **{protocol: {"client_kwargs": {"trust_env": True}} for protocol in ("http", "https")},
}


class OutageError(ExplainedError):
    """Storage did not answer, for as long as we were allowed to wait."""


class CredentialsError(OutageError):
    """The credentials were missing, expired or refused, for as long as we were allowed to wait for new ones."""

    exit_status = UserError.exit_status


class MissingError(Exception):
    """The storage answers, and the file is not there or ends too soon."""


def is_remote(location: str) -> bool:
    return "://" in location


def joined(folder: str, name: str) -> str:
    """Return the location of `name` inside `folder`. A name that is a whole path or URL is returned as it is."""
    if is_remote(name) or Path(name).is_absolute():
        return name
    return f"{folder.rstrip('/')}/{name}" if is_remote(folder) else str(Path(folder, name))


def read_once(location: str, start: int = 0, size: int | None = None) -> bytes:
    """Make one attempt to read a range of a file, or all of it. The result is shorter if the file ends sooner."""
    try:
        if not is_remote(location):
            with Path(location).open("rb", buffering=0) as file:
                return file.read() if size is None else os.pread(file.fileno(), size, start)
        return _read_remote(location, start, size)
    except (FileNotFoundError, NotADirectoryError) as error:
        raise MissingError("there is no such file") from error


def size_of(location: str) -> int:
    try:
        if not is_remote(location):
            return Path(location).stat().st_size
        with _refusal_explained(location):
            return _filesystem(location).size(location)
    except (FileNotFoundError, NotADirectoryError) as error:
        raise MissingError("there is no such file") from error


def with_retries(attempt: Callable[[], T], location: str, seconds: float) -> T:
    """Repeat an attempt on `location` until it gets an answer, for at most about `seconds`."""
    deadline, pause = time.monotonic() + seconds, _FIRST_PAUSE
    while True:
        started = time.monotonic()
        try:
            return attempt()
        except (MissingError, ExplainedError):
            raise
        except Exception as error:  # each kind of storage has exceptions of its own
            cause = f"{type(error).__name__}: {error}".rstrip(": ")
            if fault := s3_errors.credentials_fault(error):
                _S3_CLIENTS.drop_if_older_than(started)
            if time.monotonic() >= deadline or GIVE_UP.is_set():
                outage = f"{location} could not be read for {seconds:g} s ({cause})."
                raise (CredentialsError(f"{outage} {fault}") if fault else OutageError(outage)) from error
            if pause == 4 * _FIRST_PAUSE:
                advice = f" {fault}" if fault else ""
                log.warning(f"{location} cannot be read ({cause}). Trying again for up to {seconds:g} s.{advice}")
            # Ranks that failed together must not all come back together.
            GIVE_UP.wait(max(0, min(random.uniform(pause / 2, pause), deadline - time.monotonic())))
            pause = min(2 * pause, _LONGEST_PAUSE)


def read(location: str, start: int, size: int, seconds: float, sentinel: str | None = None) -> bytes:
    """Read a range of a file, trying again for about `seconds` during an outage.

    The file counts as missing only while the file `sentinel` is there, since a lost mount hides both.
    """

    def attempt() -> bytes:
        try:
            return read_once(location, start, size)
        except MissingError:
            if sentinel is None:
                raise
        try:
            read_once(sentinel, 0, 1)
        except MissingError:
            raise ConnectionError(f"{sentinel} has gone too") from None
        return read_once(location, start, size)

    return with_retries(attempt, location, seconds)


def read_whole(location: str) -> bytes:
    return with_retries(lambda: read_once(location), location, _PATIENCE_SECONDS)


def exists(location: str) -> bool:
    """Return whether a file exists.

    A remote file that is forbidden counts as absent, since that is how an object store that may not be listed answers
    for a file that it does not have.
    """

    def attempt() -> bool:
        try:
            read_once(location, 0, 1)
        except Exception as error:
            if isinstance(error, MissingError) or (is_remote(location) and _is_forbidden(error)):
                return False
            raise
        return True

    return with_retries(attempt, location, _PATIENCE_SECONDS)


def names_in(folder: str) -> list[str]:
    """Return the names in a folder. The list is empty if there is no such folder, or if its server does not list it."""

    def attempt() -> list[str]:
        try:
            found = _filesystem(folder).ls(folder, detail=False) if is_remote(folder) else list(Path(folder).iterdir())
        except (FileNotFoundError, NotADirectoryError):
            return []
        except Exception as error:
            if _is_forbidden(error) or getattr(error, "status", None) == 405:
                return []
            raise
        return [str(path).rstrip("/").rpartition("/")[2] for path in found]

    return with_retries(attempt, folder, _PATIENCE_SECONDS)


def check_writable(folder: str) -> None:
    """Raise UserError if a local folder may not be written, or if the location is on a web server."""
    if folder.lower().startswith(("http://", "https://")) or not (is_remote(folder) or os.access(folder, os.W_OK)):
        raise UserError(
            f"{folder} cannot be written. Give the shards' own folder or bucket, with permission to write there."
        )


def write(location: str, content: bytes) -> None:
    """Write a file atomically, so that a reader finds the whole file or none."""

    def attempt() -> None:
        try:
            if is_remote(location):
                _filesystem(location).pipe_file(location, content)
            else:
                Path(location).parent.mkdir(parents=True, exist_ok=True)
                write_atomically(Path(location), content)
        except OSError as error:
            if is_remote(location) and not _is_forbidden(error):
                raise
            raise _unwritable(location, error) from error

    with_retries(attempt, location, _PATIENCE_SECONDS)


@contextmanager
def writing(location: str) -> Iterator[BinaryIO]:
    """Yield a file for content that is too large for memory. It appears at `location` if the block ends well."""
    folder = Path(tempfile.gettempdir()) if is_remote(location) else Path(location).parent
    temporary = folder / f".{location.rpartition('/')[2]}.{uuid.uuid4().hex[:12]}.tmp"

    def upload() -> None:
        try:
            _filesystem(location).put_file(str(temporary), location)
        except OSError as error:
            if not _is_forbidden(error):
                raise
            raise _unwritable(location, error) from error

    try:
        folder.mkdir(parents=True, exist_ok=True)
        with temporary.open("wb") as file:
            yield file
        if is_remote(location):
            with_retries(upload, location, _PATIENCE_SECONDS)
        else:
            publish(temporary, Path(location))
    except OSError as error:
        raise _unwritable(str(folder), error) from error
    finally:
        with suppress(OSError):
            temporary.unlink()


def _unwritable(location: str, error: OSError) -> UserError:
    return UserError(f"{location} cannot be written ({error}). Check the permissions and the free space.")


def remove_folder(folder: str) -> None:
    """Delete the folder, ignoring errors."""
    with suppress(OSError):
        if is_remote(folder):
            _filesystem(folder).rm(folder, recursive=True)
        else:
            shutil.rmtree(folder)


def _read_remote(location: str, start: int, size: int | None) -> bytes:
    filesystem = _filesystem(location)
    read_range = filesystem.cat_file
    if filesystem.async_impl:
        from fsspec.asyn import sync

        # The one bound that holds for a server which accepts a connection and never answers. A megabyte a second.
        read_range = partial(sync, filesystem.loop, filesystem._cat_file, timeout=_REQUEST_SECONDS + (size or 0) / 1e6)
    try:
        if size is None:
            with _refusal_explained(location):
                content: bytes = read_range(location)
        else:
            content = read_range(location, start=start, end=start + size)
    except Exception as error:
        if _is_past_the_end(error):
            return b""
        raise
    if size is not None and len(content) > size:
        raise UserError(
            f"The server of {location} ignores byte ranges, so each clip would cost a whole shard. "
            "Serve the shards with one that honours them, such as nginx, or copy them to a disk."
        )
    return content


def _is_past_the_end(error: BaseException) -> bool:
    return getattr(error, "status", None) == 416 or s3_errors.code_of(error) == "InvalidRange"


def _is_forbidden(error: BaseException) -> bool:
    """Return whether the storage refuses this file or folder, and not the credentials themselves."""
    if code := s3_errors.code_of(error):
        return code in ("AccessDenied", "403")
    return isinstance(error, PermissionError) or getattr(error, "status", None) == 403


@contextmanager
def _refusal_explained(location: str) -> Iterator[None]:
    """Ask for a byte when S3 refuses to tell a file's size, as only the answer to that says why."""
    try:
        yield
    except OSError as error:
        if s3_errors.is_unexplained(error):
            _read_remote(location, 0, 1)
        raise


class _S3Clients:
    """The cached S3 clients. A client looks for credentials only once, so finding new ones takes a new client."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._dropped_at = -math.inf

    def drop_if_older_than(self, moment: float) -> None:
        """Drop the cached clients, unless one of the many threads that fail together has done so since `moment`."""
        import s3fs

        with self._lock:
            if self._dropped_at < moment:
                s3fs.S3FileSystem.clear_instance_cache()
                _filesystem_for.cache_clear()
                self._dropped_at = time.monotonic()


_S3_CLIENTS = _S3Clients()


def _filesystem(location: str) -> Any:
    """Return the fsspec file system for a URL. A URL that holds a password or a query is refused."""
    address = re.match(r"https?://([^/]*)(.*)", location, re.IGNORECASE | re.DOTALL)
    if address and ("@" in address[1] or "?" in address[2]):
        # The URL itself is not shown, for the same reason.
        raise UserError(
            "A URL of shards holds a password or a query, which would end up in logs and checkpoints. "
            "Give the plain URL, and put the login in ~/.netrc."
        )
    return _filesystem_for(location.partition("://")[0])


@cache
def _filesystem_for(protocol: str) -> Any:
    import fsspec

    options = _OPTIONS.get(protocol, {})
    try:
        filesystem = fsspec.filesystem(protocol, use_listings_cache=False, **options)
    except ImportError as error:
        package = _EXTRAS.get(protocol, "the package that fsspec names")
        raise UserError(f"Reading {protocol}:// needs another package. Run `pip install {package}`. {error}") from error
    except ValueError as error:
        raise UserError(
            f"{protocol}:// is not a kind of storage. Give a folder, or an http, https or s3 URL."
        ) from error
    if protocol == "s3":
        filesystem.retries = 1
    return filesystem
