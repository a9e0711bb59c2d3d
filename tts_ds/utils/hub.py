"""Fetches files from the Hugging Face hub, through the hub's own client, cache and settings."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from tts_ds.errors import UserError

PREFIX = "hf://"
_NAME = re.compile(r"(\w[\w.-]*/\w[\w.-]*)(?:@(\w[\w.-]*))?", re.ASCII)
_ANSWER_SECONDS = 5


class HubError(UserError):
    """A failure to get a repository's files from the hub or from its cache. The message is the bare cause."""


@dataclass(frozen=True)
class Repository:
    """The name of a repository on the Hugging Face hub, with an optional revision."""

    name: str
    revision: str | None = None

    @classmethod
    def parse(cls, text: str) -> Self | None:
        """Parse OWNER/NAME or hf://OWNER/NAME, either of which may end in @REVISION. Return None for anything else."""
        match = _NAME.fullmatch(text.removeprefix(PREFIX))
        return cls(*match.groups()) if match and ".." not in text else None

    @classmethod
    def unless_local(cls, text: str) -> Self | None:
        """Parse a repository's name, unless it looks like a local path.

        If the folder `runs` exists, `runs/typo` is taken for a mistyped path, so that its name is not sent to the hub.
        """
        repository = cls.parse(text)
        return None if repository and not text.startswith(PREFIX) and Path(text).parent.exists() else repository

    def __str__(self) -> str:
        return self.name + (f"@{self.revision}" if self.revision else "")

    def find(self, markers: Sequence[str]) -> "Snapshot":
        """Return the commit that holds one of the files `markers`, from the cache if the hub does not answer."""
        import huggingface_hub as hub
        from huggingface_hub.errors import EntryNotFoundError

        cause = f"it holds no {' or '.join(markers)}"
        for marker in markers:
            try:
                # A download would try again and again on a node with no way out.
                url = hub.hf_hub_url(self.name, marker, revision=self.revision)
                hub.get_hf_file_metadata(url, timeout=_ANSWER_SECONDS)
                path = hub.hf_hub_download(self.name, marker, revision=self.revision)
                return Snapshot(self, Path(path).parent, marker, online=True)
            except EntryNotFoundError:
                continue
            except Exception as error:  # the client lets through the errors of whichever HTTP library it uses
                cause = _cause(error)
                break
        else:
            raise HubError(cause)
        for marker in markers:
            if isinstance(cached := hub.try_to_load_from_cache(self.name, marker, revision=self.revision), str):
                return Snapshot(self, Path(cached).parent, marker, online=False)
        raise HubError(cause)


@dataclass(frozen=True)
class Snapshot:
    """A commit of a hub repository, as a folder in the local cache."""

    repository: Repository
    folder: Path
    marker: str
    online: bool

    def fetch(self, files: Sequence[str]) -> Path:
        """Download those of the files that the cache lacks, and return the folder that holds them."""
        from huggingface_hub import hf_hub_download

        for file in files:
            if (self.folder / file).exists():
                continue
            if not self.online:
                raise HubError(f"the hub is out of reach, and {file} is not in its cache")
            try:
                hf_hub_download(self.repository.name, file, revision=self.folder.name)
            except Exception as error:
                raise HubError(f"{file}: {_cause(error)}") from error
        return self.folder


def _cause(error: Exception) -> str:
    if status := getattr(getattr(error, "response", None), "status_code", None):
        return f"the hub answers {status}"
    return str(error).strip().partition("\n")[0].rstrip(".") or type(error).__name__
