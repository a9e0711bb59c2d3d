"""Checking that a folder of shards is finished, and that its tars are what its index says."""

import os
import zlib
from collections.abc import Generator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import partial

import numpy as np

from tts_ds.config.schema import DataConfig
from tts_ds.data.format import storage
from tts_ds.data.format.index import Index
from tts_ds.data.prepare.record import progress
from tts_ds.errors import UserError
from tts_ds.utils.files import user_path

_FIX = "Copy the shards again, or run `tts-ds prepare` anew."
_RETRY_SECONDS = 15
_REQUESTS_AT_ONCE = 8
_PIECE_BYTES = 8 << 20


def open_finished(location: str, data: DataConfig | None = None) -> Index:
    """Open a folder of shards. If `prepare` has not finished it, raise UserError that says how far it has got."""
    if not storage.is_remote(location) and (unfinished := progress(user_path(location))):
        raise UserError(f"{unfinished} Unless it is still running, run the same `tts-ds prepare` again to finish it.")
    return Index(location, data or DataConfig())


def check_shards(index: Index, every_byte: bool = False) -> None:
    """Raise on the first shard that is missing or of the wrong size, or, with `every_byte`, that has changed."""
    with closing(shard_faults(index, every_byte)) as faults:
        if fault := next(faults, None):
            raise UserError(f"{fault}. {_FIX}")


def shard_faults(index: Index, every_byte: bool = False) -> Generator[str, None, None]:
    """Yield a description of each shard that is missing, of the wrong size or, with `every_byte`, changed.

    An outage raises an error at once, so that it is not waited out for every shard.
    """
    firsts = np.cumsum([0, *(shard.clips for shard in index.summary.shards)]).tolist()
    if every_byte:
        for column in ("offset", "size", "checksum"):
            index[column]  # fetched once, before the threads want it
    pool = ThreadPoolExecutor(_REQUESTS_AT_ONCE)
    try:
        yield from filter(None, pool.map(partial(_fault, index, every_byte), range(len(firsts) - 1), firsts))
    finally:
        pool.shutdown(cancel_futures=True)


def _fault(index: Index, every_byte: bool, number: int, first_row: int) -> str | None:
    """Return what is wrong with one shard, or None."""
    shard, location = index.summary.shards[number], index.shard_location(number)
    try:
        size = storage.with_retries(lambda: storage.size_of(location), location, _RETRY_SECONDS)
        if size is not None and size != shard.size:
            return f"{location} has {size:,} bytes, and should have {shard.size:,}"
        if not (storage.is_remote(location) or os.access(location, os.R_OK)):
            return f"{location} cannot be read (permission denied)"
        return _damaged_clip(index, location, slice(first_row, first_row + shard.clips)) if every_byte else None
    except storage.MissingError as error:
        return f"{location} cannot be read ({error})"


def _damaged_clip(index: Index, location: str, rows: slice) -> str | None:
    """Return a description of the shard's first clip that fails its checksum, or None."""
    start, piece = 0, memoryview(b"")
    columns = (index[name][rows].tolist() for name in ("offset", "size", "checksum"))
    for offset, size, checksum in zip(*columns, strict=True):
        if offset + size > start + len(piece):
            start, piece = offset, memoryview(storage.read(location, offset, max(size, _PIECE_BYTES), _RETRY_SECONDS))
        if zlib.crc32(piece[offset - start :][:size]) != checksum:
            return f"{location} is damaged in the clip at byte {offset:,}"
    return None
