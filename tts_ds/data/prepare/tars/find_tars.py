"""Recognising WebDataset tars in what the user typed: a tar, a folder of them, a brace pattern, or a URL."""

import os
import re
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import islice
from pathlib import Path

from braceexpand import braceexpand

from tts_ds.data.corpus.entry import AUDIO_SUFFIXES
from tts_ds.data.format import storage
from tts_ds.data.format.index import SUMMARY_FILE
from tts_ds.data.prepare.destination import WORK_FOLDER
from tts_ds.data.prepare.part import Tar
from tts_ds.errors import UserError
from tts_ds.utils.files import user_path

TAR_LAYOUT = "webdataset"
_TAR = re.compile(r"\.(tar(\.(gz|bz2|xz|zst|lz4))?|tgz)$", re.IGNORECASE)
_COMPRESSED_STARTS = (b"\x1f\x8b", b"BZh91AY", b"\xfd7zXZ\0", b"\x28\xb5\x2f\xfd", b"\x04\x22\x4d\x18")
_SHAR_CUTS = re.compile(r"cuts\..*jsonl(\.gz)?")
_LIST = re.compile(r"metadata\.(csv|tsv|txt|jsonl)", re.IGNORECASE)
_MOST_TARS = 1_000_000
_REQUESTS_AT_ONCE = 16
# A mistyped address should be reported soon.
_OPENING_SECONDS = 15


def find_tars(corpus: str, layout: str | None) -> list[Tar] | None:
    """Return the tars that `corpus` names, in a fixed order, or None if it is a corpus of another kind."""
    must_be_tars = layout == TAR_LAYOUT or storage.is_remote(corpus)
    if layout is not None and not must_be_tars:
        return None
    locations = list(dict.fromkeys(tar for location in _expanded(corpus) for tar in _tars_at(location, must_be_tars)))
    if not locations:
        if must_be_tars:
            raise UserError(f"{corpus} has no .tar files. Give a tar, a folder of them, or a pattern: {{000..127}}.tar")
        return None
    with ThreadPoolExecutor(_REQUESTS_AT_ONCE) as pool:
        return list(pool.map(_opened, locations))


def _expanded(corpus: str) -> list[str]:
    """Return the paths or URLs that a brace pattern stands for. An existing path is never taken for a pattern."""
    if not storage.is_remote(corpus) and os.path.lexists(user_path(corpus)):
        return [corpus]
    try:
        locations = list(islice(braceexpand(corpus), _MOST_TARS + 1))
    except ValueError:
        raise UserError(f"{corpus} has a brace without its partner. Write a pattern as {{000..127}}.tar") from None
    if len(locations) > _MOST_TARS:
        raise UserError(f"{corpus} stands for more than {_MOST_TARS:,} tars. Check its range.")
    if len(locations) > 1:
        for location in locations:
            if not storage.is_remote(location) and not user_path(location).exists():
                raise UserError(f"{location} does not exist. Check the range of the pattern.")
    return locations


def _tars_at(location: str, must_be_tars: bool) -> list[str]:
    """Return the tars at one path or URL, which may be a tar or a folder."""
    if storage.is_remote(location):
        return [location] if _TAR.search(location.partition("?")[0]) else _without_twins(_remote_tars(location))
    path = user_path(location)
    if path.is_dir():
        return _without_twins(_local_tars(path.resolve(), must_be_tars))
    # The file itself is not resolved: a download cache links it to a name that may not last.
    return [str(path.parent.resolve() / path.name)] if must_be_tars or _TAR.search(path.name) else []


def _local_tars(root: Path, must_be_tars: bool) -> list[str]:
    """Return the tars below a folder.

    There are none if the folder looks like another format, whose tars would be its own or a leftover download.
    """
    tars = []
    for folder, names in _walk(root):
        if not must_be_tars and any(_is_of_another_layout(name) for name in names):
            return []
        tars += [str(folder / name) for name in names if _TAR.search(name)]
    return sorted(tars)


def _is_of_another_layout(name: str) -> bool:
    is_audio = name.lower().endswith((*AUDIO_SUFFIXES, ".parquet"))
    return is_audio or bool(_SHAR_CUTS.fullmatch(name) or _LIST.fullmatch(name))


def _walk(root: Path) -> Iterator[tuple[Path, list[str]]]:
    """Yield each folder below `root` with the names of its files.

    Links are followed. Hidden files, and shards that `prepare` has put below the corpus, are passed over.
    """
    seen = set()
    for name, folders, files in os.walk(root, followlinks=True):
        folder = Path(name)
        is_ours = folder != root and (WORK_FOLDER in folders or (SUMMARY_FILE in files and "index" in folders))
        if is_ours or folder.resolve() in seen:
            folders.clear()
            continue
        seen.add(folder.resolve())
        folders[:] = sorted(child for child in folders if not child.startswith("."))
        yield folder, [child for child in files if not child.startswith(".")]


def _remote_tars(folder: str) -> list[str]:
    import fsspec

    def listing() -> list[str]:
        try:
            filesystem, path = fsspec.url_to_fs(folder.rstrip("/") + "/", use_listings_cache=False)
        except (ImportError, ValueError) as error:
            raise UserError(f"{folder} cannot be opened ({error}). Give a folder, or an http or s3 URL.") from error
        return [
            name if storage.is_remote(name) else filesystem.unstrip_protocol(name) for name in filesystem.find(path)
        ]

    try:
        names = storage.with_retries(listing, folder, _OPENING_SECONDS)
    except storage.OutageError as error:
        raise UserError(f"{error} Check the address, the credentials and the network.") from error
    if any(_SHAR_CUTS.fullmatch(name.rpartition("/")[2]) for name in names):
        raise UserError(f"{folder} is in Lhotse Shar's layout, which is read from a disk. Copy it to one.")
    return sorted(name for name in names if _TAR.search(name) and not name.rpartition("/")[2].startswith("."))


def _without_twins(tars: list[str]) -> list[str]:
    """Return the tars without the compressed ones that have been unpacked beside themselves."""
    plain = {tar for tar in tars if tar.lower().endswith(".tar")}
    return [tar for tar in tars if tar in plain or _TAR.sub(".tar", tar) not in plain]


def _opened(location: str) -> Tar:
    """Return a tar with its size. Raise UserError if it is missing, out of reach or compressed."""
    try:
        size = storage.with_retries(lambda: storage.size_of(location), location, _OPENING_SECONDS)
        start = storage.read(location, 0, 8, _OPENING_SECONDS)
    except storage.MissingError:
        raise UserError(f"{location} does not exist. Check its name, and the range of a pattern.") from None
    except storage.OutageError as error:
        raise UserError(f"{error} Check the address, the permissions and the network.") from error
    if start.startswith(_COMPRESSED_STARTS):
        raise UserError(
            f"{location} is compressed, so its clips cannot be read where they lie. Decompress WebDataset tars to "
            "plain .tar files (`gunzip` for .tar.gz). Unpack any other archive with `tar -xf`, and give its folder."
        )
    if size is None:
        raise UserError(f"The server of {location} does not say how large it is. Use another, or copy it to a disk.")
    return Tar(location, size)
