"""The folder in which a command such as `score` keeps a record for each finished piece of work, until the merge."""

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
        """Return whether this numbered piece of a shared job has been finished."""
        return storage.exists(self.record(part))

    def finished(self) -> set[int]:
        """Return the numbers of all finished pieces of a shared job."""
        stems = (name.removesuffix(f".{self.extension}") for name in storage.names_in(self.location))
        return {int(stem) for stem in stems if stem.isdigit()}

    def write(self, part: int, content: bytes) -> None:
        """Store the result of one numbered piece of a shared job, which marks that piece as finished."""
        storage.write(self.record(part), content)

    def read(self, part: int, parse: Callable[[bytes], T]) -> T:
        """Return the parsed result of one piece of a shared job.

        Raise UserError if it is missing or cannot be parsed.
        """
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
        """Return the path or URL of the file that holds the result of one piece of a shared job."""
        return storage.joined(self.location, f"{part:06d}.{self.extension}")
