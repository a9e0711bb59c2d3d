"""Chooses and loads the vocoder, which turns a mel into sound."""

from collections.abc import Callable
from pathlib import Path
from typing import Protocol

import torch
from torch import Tensor

from tts_ds.audio.griffin_lim import GriffinLim
from tts_ds.audio.mel import MelSettings
from tts_ds.audio.vocoders import bigvgan, vocos
from tts_ds.audio.vocoders.neural import NeuralVocoder
from tts_ds.errors import UserError
from tts_ds.utils.console import log
from tts_ds.utils.files import user_path
from tts_ds.utils.hub import PREFIX, HubError, Repository
from tts_ds.utils.imports import require_extra

GRIFFIN_LIM = "griffin-lim"
SHORT_NAMES = {
    "vocos": f"{PREFIX}charactr/vocos-mel-24khz",
    "bigvgan": f"{PREFIX}nvidia/bigvgan_v2_24khz_100band_256x",
}
_MELS_OF_DEFAULT = MelSettings(sample_rate=24_000, n_mels=100, hop_length=256, n_fft=1024)
_CHOICES = f"Give {GRIFFIN_LIM}, {', '.join(SHORT_NAMES)}, a folder, or a name on the Hugging Face hub."


class Vocoder(Protocol):
    """A function that turns a mel into sound, with a name to show to the user."""

    name: str

    def __call__(self, mel: Tensor, seed: int = 0) -> Tensor:
        """Turn a (frames, n_mels) mel into frames * hop_length float32 samples on the host, within full scale."""


def load_vocoder(
    name: str | Path | None, settings: MelSettings, device: str | torch.device = "cpu", *, may_run_code: bool = True
) -> Vocoder:
    """Return the vocoder with this name, or else the default for these mels.

    BigVGAN's folder holds its code. Unset `may_run_code` for a name that was read from a file, and not typed.
    """
    if name is None:
        return _default(settings, device)
    if name == GRIFFIN_LIM:
        return GriffinLim(settings)
    check_installed(name)
    source = SHORT_NAMES.get(name, name) if isinstance(name, str) else str(name.absolute())
    shown = source.removeprefix(PREFIX)
    try:
        generator = _generator(source, shown, settings, may_run_code)
    except HubError as error:
        raise _UnfetchedError(shown, error) from error
    return NeuralVocoder(shown, generator, settings, device)


def vocoder_for_training(name: str | None, settings: MelSettings, device: str | torch.device) -> Vocoder:
    """Return the vocoder that a run's evaluation speaks through. A run does not stop for want of the default one."""
    try:
        return load_vocoder(name, settings, device, may_run_code=False)
    except _NoDefaultError as error:
        log.info(f"{error.problem} The evaluation is through Griffin-Lim.")
        return GriffinLim(settings)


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


class _UnfetchedError(UserError):
    def __init__(self, name: str, cause: HubError) -> None:
        self.problem = f"The vocoder {name} cannot be fetched from the Hugging Face hub ({cause})."
        super().__init__(f"{self.problem} No folder has that name either. {_CHOICES}")


class _NoDefaultError(UserError):
    def __init__(self, problem: str, fix: str) -> None:
        self.problem = problem
        super().__init__(f"{problem} {fix}, or accept a metallic sound with --vocoder {GRIFFIN_LIM}.")


def _default(settings: MelSettings, device: str | torch.device) -> Vocoder:
    """Return Vocos for its own mels, and Griffin-Lim for mels that no published vocoder takes."""
    if settings.convention == "bigvgan":
        raise _NoDefaultError("These mels are made for BigVGAN, and none is named.", "Name one with --vocoder")
    if settings != _MELS_OF_DEFAULT:
        return GriffinLim(settings)
    try:
        return load_vocoder("vocos", settings, device, may_run_code=False)
    except _UnfetchedError as error:
        raise _NoDefaultError(error.problem, "Give a copy with --vocoder FOLDER") from error


def _generator(source: str, name: str, settings: MelSettings, may_run_code: bool) -> torch.nn.Module:
    markers = (vocos.CONFIG_FILE, bigvgan.CONFIG_FILE)
    fetch: Callable[[tuple[str, ...]], Path]
    if repository := Repository.unless_local(source):
        snapshot = repository.find(markers)
        folder, marker, fetch = snapshot.folder, snapshot.marker, snapshot.fetch
        may_run_code &= repository.name.startswith(bigvgan.MAKERS_PREFIX)
    else:
        folder = user_path(source)
        marker, fetch = next((file for file in markers if (folder / file).is_file()), ""), lambda files: folder
        if not marker:
            problem = f"is not a folder that holds {' or '.join(markers)}" if folder.exists() else "does not exist"
            raise UserError(f"The vocoder {name} {problem}. {_CHOICES}")
    if marker == vocos.CONFIG_FILE:
        return vocos.load(name, folder, fetch, settings)
    return bigvgan.load(name, folder, fetch, settings, may_run_code)
