"""Lhotse Shar's audio: `recording.N.tar` holds `CUT_ID.flac`, or another format, for `cuts.N.jsonl.gz`."""

import re
import tarfile
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from tts_ds.audio.decode import AudioError
from tts_ds.data.corpus.entry import names_audio


@dataclass(frozen=True)
class SharMember:
    """A pointer to one audio file in a Shar tar."""

    path: Path
    name: str
    offset: int
    size: int

    @property
    def source(self) -> str:
        return f"{self.path.name}/{self.name}"

    def read(self) -> bytes:
        try:
            if self.offset + self.size > self.path.stat().st_size:
                raise AudioError("truncated_audio", f"{self.path.name} ends before this clip does")
            with self.path.open("rb") as file:
                file.seek(self.offset)
                return file.read(self.size)
        except OSError as error:
            raise AudioError("unreadable_audio", f"{self.path.name} cannot be read ({error.strerror})") from error


def members_beside(cuts: Path) -> dict[str, SharMember]:
    """Return the audio files in the tar beside a list of cuts, by cut ID.

    Only the tar's headers are read. A tar that is cut off gives the files before the cut.
    """
    members = {}
    if shard := re.fullmatch(r"cuts((?:\.\d+)?)\.jsonl(\.gz)?", cuts.name):
        path = cuts.with_name(f"recording{shard[1]}.tar")
        with suppress(FileNotFoundError, tarfile.TarError), tarfile.open(path, "r:") as tar:
            for member in tar:
                if member.isfile() and names_audio(member.name):
                    members[member.name.rpartition(".")[0]] = SharMember(
                        path, member.name, member.offset_data, member.size
                    )
    return members
