"""VCTK: `txt/SPEAKER/ID.txt`, and `wav48/SPEAKER/ID.wav` or `wav48_silence_trimmed/SPEAKER/ID_mic1.flac`."""

import re
from collections.abc import Iterator
from pathlib import Path

from tts_ds.data.corpus.entry import Entry
from tts_ds.data.corpus.formats.side_by_side import entry_of_pair
from tts_ds.data.corpus.parsing.folders import Folder


def lists_in(folder: Folder, encoding: str | None) -> list[Path]:
    return [folder.path] if "txt" in folder.folders and _audio_folder(folder) else []


def read(path: Path, encoding: str | None) -> Iterator[Entry]:
    sounds = _audio_folder(Folder.at(path))
    for speaker in sorted({*Folder.at(path / sounds).folders, *Folder.at(path / "txt").folders}):
        texts = _listing(path / "txt" / speaker).by_stem(".txt")
        takes: dict[str, str] = {}
        # Two microphones recorded each take. One is enough, and the first has the fewer faults.
        for stem, name in sorted(_listing(path / sounds / speaker).audio.items()):
            takes.setdefault(re.sub(r"_mic\d$", "", stem), name)
        for key in sorted(takes.keys() | texts.keys()):
            text_file = f"txt/{speaker}/{texts[key]}" if key in texts else None
            yield entry_of_pair(path, f"{sounds}/{speaker}/{takes.get(key, key)}", text_file, encoding, speaker)


def _audio_folder(folder: Folder) -> str:
    """Return the name of the folder of audio. Where there are two, it is the one with the trimmed audio."""
    return max((name for name in folder.folders if name.startswith("wav48")), default="")


def _listing(path: Path) -> Folder:
    return Folder.at(path) if path.is_dir() else Folder(path, [], [])
