"""The names of the published vocoders, and where their files are found. inference/vocoders.py chooses among them."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from torch import Tensor

from tts_ds.audio.mel import MelSettings
from tts_ds.audio.vocoders import vocos
from tts_ds.audio.vocoders.neural import Fetch
from tts_ds.errors import UserError
from tts_ds.utils.files import user_path
from tts_ds.utils.hub import PREFIX, HubError, Repository
from tts_ds.utils.imports import require_extra

GRIFFIN_LIM = "griffin-lim"
SHORT_NAMES = {
    "vocos": f"{PREFIX}charactr/vocos-mel-24khz",
    "bigvgan": f"{PREFIX}nvidia/bigvgan_v2_24khz_100band_256x",
}
_CHOICES = (
    f"Give {GRIFFIN_LIM}, {', '.join(SHORT_NAMES)}, a vocoder's run or folder, or a name on the Hugging Face hub."
)


class Vocoder(Protocol):
    """A function that turns a mel into sound, with a name to show to the user."""

    name: str

    def __call__(self, mel: Tensor, seed: int = 0) -> Tensor:
        """Turn a (frames, n_mels) mel into frames * hop_length float32 samples on the host, within full scale."""


class UnfetchedError(UserError):
    """The error for a vocoder that the hub does not give."""

    def __init__(self, name: str, cause: HubError) -> None:
        self.problem = f"The vocoder {name} cannot be fetched from the Hugging Face hub ({cause})."
        super().__init__(f"{self.problem} No folder has that name either. {_CHOICES}")


@dataclass(frozen=True)
class Located:
    """The folder of a vocoder, on this machine or in the hub's cache."""

    # What messages call it.
    name: str
    folder: Path
    # The file by which its kind was told.
    marker: str
    fetch: Fetch
    repository: Repository | None = None


def locate(name: str | Path, markers: Sequence[str]) -> Located:
    """Find a vocoder's folder that holds one of the files `markers`, by its short name, its path or its hub name."""
    source = SHORT_NAMES.get(name, name) if isinstance(name, str) else str(name.absolute())
    shown = source.removeprefix(PREFIX)
    if not (repository := Repository.unless_local(source)):
        folder = user_path(source)
        if marker := next((file for file in markers if (folder / file).exists()), ""):
            return Located(shown, folder, marker, lambda files: folder)
        problem = f"is not a folder that holds {' or '.join(markers)}" if folder.exists() else "does not exist"
        raise UserError(f"The vocoder {shown} {problem}. {_CHOICES}")

    def fetch(files: tuple[str, ...]) -> Path:
        try:
            return snapshot.fetch(files)
        except HubError as error:
            raise UnfetchedError(shown, error) from error

    try:
        snapshot = repository.find(markers)
    except HubError as error:
        raise UnfetchedError(shown, error) from error
    return Located(shown, snapshot.folder, snapshot.marker, fetch, repository)


def published_vocos(name: str, settings: MelSettings) -> vocos.Generator:
    """Return the generator of a Vocos that is stored as its makers publish it."""
    found = locate(name, [vocos.CONFIG_FILE])
    return vocos.load(found.name, found.folder, found.fetch, settings)


def check_installed(name: str | Path | None) -> None:
    """Raise UserError if the named vocoder needs a package that is not installed."""
    if name == "bigvgan":
        require_extra("librosa", "bigvgan", "The vocoder bigvgan")


def portable_name(name: str | None) -> str | None:
    """Return a vocoder's name in a form that works on any machine, or None if it is a local path."""
    if name is None or name == GRIFFIN_LIM or name in SHORT_NAMES:
        return name
    repository = Repository.unless_local(name)
    return f"{PREFIX}{repository}" if repository else None
