"""The folder in which a batch command keeps one record for each finished part, until the parts are merged."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeVar

from tts_ds.data.format import storage
from tts_ds.errors import UserError

T = TypeVar("T")


@dataclass(frozen=True)
class WorkFolder:
    """A folder of records named `NNNNNN.EXTENSION`, on a disk or in an object store.

    Any number of processes may write to it at once. A reader finds a record whole or not at all.
    """

    location: str
    extension: str

    def has(self, part: int) -> bool:
        """Return whether the part has been finished."""
        return storage.exists(self.record(part))

    def finished(self) -> set[int]:
        """Return the numbers of all finished parts."""
        stems = (name.removesuffix(f".{self.extension}") for name in storage.names_in(self.location))
        return {int(stem) for stem in stems if stem.isdigit()}

    def write(self, part: int, content: bytes) -> None:
        """Store the part's record, which marks the part as finished."""
        storage.write(self.record(part), content)

    def read(self, part: int, parse: Callable[[bytes], T]) -> T:
        """Return the part's record, parsed. Raise UserError if it is missing or cannot be parsed."""
        content = None
        try:
            content = storage.read_whole(self.record(part))
            return parse(content)
        except Exception as error:
            # Each parser has its own exceptions for damaged bytes. An outage of the storage is not damage.
            if content is None and not isinstance(error, storage.MissingError):
                raise
            raise UserError(f"{self.record(part)} is damaged ({error}). Delete it, and run this again.") from error

    def remove(self) -> None:
        """Delete the folder and its records, ignoring errors."""
        storage.remove_folder(self.location)

    def record(self, part: int) -> str:
        """Return the path or URL of the part's record."""
        return storage.joined(self.location, f"{part:06d}.{self.extension}")
