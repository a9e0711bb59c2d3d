"""A node's cache of remote shards: a copy of their indexes, and optionally their clips, up to a fixed size."""

import sqlite3
import threading
from collections.abc import Callable, Iterable, Sequence
from contextlib import closing
from pathlib import Path

from filelock import FileLock
from platformdirs import user_cache_path

from tts_ds.errors import UserError
from tts_ds.utils import files
from tts_ds.utils.console import log

_PAGE_BYTES = 16_384
# The name carries the format's version. A cache holds nothing that cannot be fetched again.
_CLIPS_FILE = "clips-v1.sqlite"


def cache_folder(chosen: str | None) -> Path:
    """Return the folder that `data.cache_dir` names, or the user's default cache folder."""
    return files.user_path(chosen) if chosen else user_cache_path("tts_ds")


def local_copy(path: Path, pieces: Callable[[], Iterable[bytes]]) -> Path:
    """Return `path`, after writing the pieces to it if it does not exist yet. Only one process of a node writes."""
    try:
        if not path.exists():
            with FileLock(path.with_suffix(".lock")):
                if not path.exists():
                    with path.with_suffix(".tmp").open("wb") as file:
                        file.writelines(pieces())
                    files.publish(path.with_suffix(".tmp"), path)
    except OSError as error:
        raise UserError(
            f"{path} cannot be written ({error}). Set data.cache_dir to a local folder with room."
        ) from error
    return path


class ClipCache:
    """A cache of clips' bytes on a local disk, which the ranks of a node share.

    Once full it keeps what it has, and drops only the clips of other corpora. Training reads in epochs, so evicting the
    oldest clip would always evict the next one needed.
    """

    def __init__(self, folder: Path, size: int, corpora: Sequence[str]) -> None:
        self._path = folder / _CLIPS_FILE
        self._pages = max(4, size // _PAGE_BYTES)
        self._corpora = list(corpora)
        self._lock = threading.Lock()
        self._connection: sqlite3.Connection | None = None
        self._is_broken = self._is_full = False

    def get(self, corpus: str, row: int) -> bytes | None:
        found = self._run("SELECT span FROM clips WHERE corpus = ? AND row = ?", corpus, row)
        return found[0][0] if found else None

    def put(self, corpus: str, row: int, span: bytes | memoryview) -> None:
        """Store a clip's bytes if there is room, or if room can be made by dropping clips of other corpora."""
        while not self._is_full and self._run("REPLACE INTO clips VALUES (?, ?, ?)", corpus, row, span) is None:
            others = f"SELECT rowid FROM clips WHERE corpus NOT IN ({','.join('?' * len(self._corpora))}) LIMIT 256"
            self._is_full = not self._run(f"DELETE FROM clips WHERE rowid IN ({others}) RETURNING 1", *self._corpora)

    def _run(self, statement: str, *values: object) -> list[tuple[bytes]] | None:
        """Run an SQL statement and return its rows, or None if the cache is full.

        After any other failure the cache is given up, and training goes on without it.
        """
        with self._lock:
            try:
                if self._is_broken:
                    return []
                self._connection = self._connection or self._connect()
                with closing(self._connection.execute(statement, values)) as cursor:
                    return cursor.fetchall()
            except (sqlite3.Error, OSError) as error:
                if getattr(error, "sqlite_errorcode", None) == sqlite3.SQLITE_FULL:
                    return None
                self._is_broken = True
                log.warning(f"The cache {self._path} fails ({error}), and training goes on without it. Delete it.")
                return []

    def _connect(self) -> sqlite3.Connection:
        self._path.parent.mkdir(parents=True, exist_ok=True)
        connection = sqlite3.connect(self._path, timeout=60, isolation_level=None, check_same_thread=False)
        # Every clip is checked against its checksum when read, so nothing needs to reach the disk safely.
        connection.executescript(
            f"PRAGMA page_size = {_PAGE_BYTES}; PRAGMA synchronous = OFF; PRAGMA max_page_count = {self._pages};"
            "CREATE TABLE IF NOT EXISTS clips (corpus TEXT, row INTEGER, span BLOB, UNIQUE (corpus, row))"
        )
        return connection
