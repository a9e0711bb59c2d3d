"""Finding the folder in which a list's paths start. One is chosen for the whole list, so that no mix-up can occur."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import chain, islice
from pathlib import Path

from tts_ds.data.corpus.entry import Entry
from tts_ds.data.corpus.parsing.folders import Folder
from tts_ds.errors import UserError

_ENTRIES_TRIED = 20
_MOST_FOLDERS_TRIED = 50
# Toolkits write paths from where they were run.
_ABOVE = ("..", "../..", "../../..")


def rooted(entries: Iterator[Entry], listing: Path, audio_root: Path | None = None) -> Iterator[Entry]:
    """Return a list's entries with the folder in which their audio is found: `audio_root`, or one near the list."""
    first = list(islice(entries, _ENTRIES_TRIED))
    named = [entry for entry in first if entry.audio and not entry.problem and not entry.packed]
    if audio_root:
        folder, prefix = audio_root, _stale_prefix(named, audio_root)
    elif not named or finds_audio(named) or not (found := _search(named, listing)):
        return chain(first, entries)
    else:
        folder, prefix = found, ""
    return (entry if entry.packed else _moved(entry, folder, prefix) for entry in chain(first, entries))


def finds_audio(entries: Iterable[Entry]) -> bool:
    """Return whether any of the first entries names an audio file that exists."""
    return any(entry.audio and entry.find_audio() for entry in islice(entries, _ENTRIES_TRIED))


def _moved(entry: Entry, folder: Path, prefix: str = "") -> Entry:
    return replace(entry, folder=folder, audio=entry.audio.replace("\\", "/").removeprefix(prefix))


def _holds(folder: Path, entries: list[Entry], prefix: str = "") -> bool:
    """Return whether `folder` holds the audio of any of the entries, once `prefix` is taken off their paths."""
    return finds_audio(_moved(entry, folder, prefix) for entry in entries)


def _search(entries: list[Entry], listing: Path) -> Path | None:
    """Return the folder above or beside the list that holds the entries' audio, or None.

    Raise UserError if several could be meant.
    """
    listed_in = entries[0].folder
    if above := next((listed_in / up for up in _ABOVE if _holds(listed_in / up, entries)), None):
        return above
    below = [name for name in Folder.at(listed_in).folders[:_MOST_FOLDERS_TRIED] if _holds(listed_in / name, entries)]
    # HiFiTTS-2 has audio_22khz for manifest_22khz.json, and the same at 44 kHz.
    below = [name for name in below if name.rpartition("_")[2] in listing.stem.split("_")] or below
    if len(below) > 1:
        raise UserError(f"The audio of {listing} could be in {' or '.join(below[:5])}. Choose with --audio-root.")
    return listed_in / below[0] if below else None


def _stale_prefix(entries: list[Entry], root: Path) -> str:
    """Return the start of the listed paths that `root` replaces, such as DUMMY1/ or a folder on another machine."""
    parts = entries[0].audio.replace("\\", "/").split("/") if entries else [""]
    prefixes = ("".join(f"{part}/" for part in parts[:count]) for count in range(len(parts)))
    relative = (prefix for prefix in prefixes if prefix or parts[0])
    return next((prefix for prefix in relative if _holds(root, entries, prefix)), "")
