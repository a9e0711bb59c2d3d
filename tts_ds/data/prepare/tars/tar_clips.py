"""The clips of someone else's tar, read as a stream through any storage. Nothing is extracted."""

import functools
from collections.abc import Iterator
from itertools import groupby

from tts_ds.clip import FEATURES
from tts_ds.config.schema import DataConfig
from tts_ds.data.format import storage
from tts_ds.data.format.sample import by_role, role_of
from tts_ds.data.format.tar import Member, members
from tts_ds.data.prepare.part import Tar
from tts_ds.errors import UserError
from tts_ds.features import CODES

_PIECE_BYTES = 4 << 20
# A clip is read after the header that follows it, so the reading steps back a little.
_PIECES_KEPT = 3


class TarClips:
    """Finds the clips in one tar, which it reads in large pieces."""

    def __init__(self, tar: Tar) -> None:
        self._tar = tar
        self._piece = functools.lru_cache(_PIECES_KEPT)(self._fetch)
        # Why the clips ended before the tar should have, if they did.
        self.damage: str | None = None

    def groups(self) -> Iterator[list[Member]]:
        """Yield the audio and text members of each clip. A clip that damage has cut in two is left out."""
        usable = (member for member in self._members() if role_of(member))
        for _, neighbours in groupby(usable, _key_of):
            # Of two members with one name, the first counts.
            by_name: dict[str, Member] = {}
            for member in neighbours:
                by_name.setdefault(member.name.lower(), member)
            for group in _parted(list(by_name.values())):
                if not self.damage or _is_whole(group):
                    yield group

    def span(self, group: list[Member]) -> bytes:
        """Return the tar's bytes from a clip's first member to its last."""
        return self._read(group[0].start, group[-1].end - group[0].start)

    def _members(self) -> Iterator[Member]:
        try:
            yield from members(self._read, self._tar.size, closed=True)
        except ValueError as error:
            self.damage = str(error)

    def _read(self, start: int, size: int) -> bytes:
        firsts = range(start - start % _PIECE_BYTES, min(start + size, self._tar.size), _PIECE_BYTES)
        return b"".join(self._piece(first)[max(0, start - first) : start + size - first] for first in firsts)

    def _fetch(self, start: int) -> bytes:
        location, size = self._tar.location, min(_PIECE_BYTES, self._tar.size - start)
        try:
            piece = storage.read(location, start, size, DataConfig.retry_seconds)
        except storage.MissingError:
            piece = b""
        if len(piece) < size:
            raise UserError(f"{location} went away or shrank while it was being read. Restore it, and run this again.")
        return piece


def _key_of(member: Member) -> tuple[str, str]:
    """Return what the members of one clip share in WebDataset: their folder, and their name up to its first dot."""
    folder, _, name = member.name.rpartition("/")
    return folder, name.partition(".")[0]


def _parted(neighbours: list[Member]) -> list[list[Member]]:
    """Return the tar members that share a WebDataset key, grouped into clips.

    `take 2.0.wav` and `take 2.1.wav` share one, and are two clips if each has a text of its own.
    """
    stems = [list(group) for _, group in groupby(neighbours, lambda member: member.name.rpartition(".")[0])]
    return stems if sum(map(_is_whole, stems)) > 1 else [neighbours]


def _is_whole(group: list[Member]) -> bool:
    """Return whether these tar members hold both a sound, as audio or codes, and a text."""
    roles = by_role(group)
    return bool(roles.keys() & {"audio", FEATURES + CODES} and roles.keys() & {"json", "txt"})
