"""Chooses and loads the vocoder, which turns a mel into sound: Griffin-Lim, a published one, or one trained here."""

import dataclasses
from pathlib import Path

import torch
from torch import Tensor

from tts_ds.audio.griffin_lim import GriffinLim
from tts_ds.audio.mel import MelSettings
from tts_ds.audio.vocoders import GRIFFIN_LIM, Located, UnfetchedError, Vocoder, bigvgan, check_installed, locate, vocos
from tts_ds.audio.vocoders.neural import NeuralVocoder, OtherMelsError, check_mels, within_full_scale
from tts_ds.batch import Draws
from tts_ds.contract import TrainableModel, Vocodes
from tts_ds.errors import UserError
from tts_ds.inference import bundle
from tts_ds.inference.loading import StoredModel, open_model
from tts_ds.models import family_class
from tts_ds.runs.folder import STATE_FILE, RunFolder
from tts_ds.utils import rng
from tts_ds.utils.console import log
from tts_ds.utils.hub import PREFIX

_MELS_OF_DEFAULT = MelSettings(sample_rate=24_000, n_mels=100, hop_length=256, n_fft=1024)
# The files by which a bundle, a run and a checkpoint are known.
TRAINED_MARKERS = (bundle.MANIFEST_FILE, RunFolder("").description.name, STATE_FILE)


class TrainedVocoder:
    """A vocoder that runs a model of the vocoder family, or of any other that `Vocodes`."""

    def __init__(self, name: str, model: TrainableModel) -> None:
        assert isinstance(model, Vocodes)
        self.name, self.model, self.settings = name, model.eval(), model.setup.mel
        self._vocode = model.vocode

    @torch.no_grad()
    def __call__(self, mel: Tensor, seed: int = 0) -> Tensor:
        if not len(mel):
            return torch.zeros(0)
        device = next(self.model.parameters()).device
        draws = Draws([0], rng.key_of(seed, "vocoder"), device)
        return within_full_scale(self._vocode(mel.to(device, torch.float32)[None], draws)[0].cpu())


class _NoDefaultError(UserError):
    def __init__(self, problem: str, fix: str) -> None:
        self.problem = problem
        super().__init__(f"{problem} {fix}, or accept a metallic sound with --vocoder {GRIFFIN_LIM}.")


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
    found = find_vocoder(name)
    if found.marker in TRAINED_MARKERS:
        return TrainedVocoder(found.name, open_trained(found, settings).model(device))
    if found.marker == vocos.CONFIG_FILE:
        generator = vocos.load(found.name, found.folder, found.fetch, settings)
        return NeuralVocoder(found.name, generator, settings, device)
    if found.repository:
        may_run_code &= found.repository.name.startswith(bigvgan.MAKERS_PREFIX)
    network = bigvgan.load(found.name, found.folder, found.fetch, settings, may_run_code)
    return NeuralVocoder(found.name, network, settings, device, has_channels_first=True)


def check_fits(name: str, settings: MelSettings) -> None:
    """Raise UserError if a vocoder takes other mels. A missing one passes, as it may yet be trained or fetched."""
    if name == GRIFFIN_LIM:
        return
    try:
        found = find_vocoder(name)
        if found.marker in TRAINED_MARKERS:
            open_trained(found, settings)
        else:
            (vocos if found.marker == vocos.CONFIG_FILE else bigvgan).checked_config(found.name, found.folder, settings)
    except OtherMelsError:
        raise
    except UserError as error:
        log.warning(f"The run can train, but not speak until its vocoder is there. {error}")


def find_vocoder(name: str | Path) -> Located:
    """Find the folder of a vocoder of any kind that has weights."""
    return locate(name, (vocos.CONFIG_FILE, bigvgan.CONFIG_FILE, *TRAINED_MARKERS))


def open_trained(found: Located, settings: MelSettings) -> StoredModel:
    """Open a run, checkpoint or bundle as the vocoder for these mels. Raise UserError if it cannot be that."""
    stored = open_model(f"{PREFIX}{found.repository}" if found.repository else found.folder.absolute())
    if not issubclass(model_class := family_class(stored.recipe.model["family"]), Vocodes):
        raise UserError(
            f"{found.name} is of {model_class.__name__}, which is not a vocoder. Give a run of vocoder-mini or "
            "vocoder-base."
        )
    check_mels(found.name, dataclasses.asdict(stored.setup.mel), settings)
    return stored


def vocoder_of(trained: StoredModel, name: str | Path | None, device: str | torch.device) -> Vocoder:
    """Return the vocoder that a stored model speaks through: the named one, or its bundle's own, or its recipe's."""
    if name:
        return load_vocoder(name, trained.setup.mel, device)
    return load_vocoder(own_vocoder(trained), trained.setup.mel, device, may_run_code=False)


def own_vocoder(trained: StoredModel) -> str | Path | None:
    """Return the name or folder of a stored model's own vocoder, or None if that is the default for its mels."""
    kind = trained.stored.state.get("vocoder")
    if kind == bundle.VOCODER_ELSEWHERE:
        raise UserError(f"The vocoder of {trained.path} is not in the bundle. Give its folder with --vocoder.")
    return trained.path / bundle.VOCODER_FOLDER if kind == bundle.VOCODER_INSIDE else trained.recipe.vocoder.name


def vocoder_for_training(name: str | None, settings: MelSettings, device: str | torch.device) -> Vocoder:
    """Return the vocoder that a run's evaluation speaks through. A run does not stop for want of the default one."""
    try:
        return load_vocoder(name, settings, device, may_run_code=False)
    except _NoDefaultError as error:
        log.info(f"{error.problem} The evaluation is through Griffin-Lim.")
        return GriffinLim(settings)


def has_only_griffin_lim(name: str | None, settings: MelSettings) -> bool:
    """Return whether a recipe's vocoder is unset, and no published one takes its mels."""
    return name is None and settings.convention != "bigvgan" and settings != _MELS_OF_DEFAULT


def _default(settings: MelSettings, device: str | torch.device) -> Vocoder:
    """Return Vocos for its own mels, and Griffin-Lim for mels that no published vocoder takes."""
    if has_only_griffin_lim(None, settings):
        return GriffinLim(settings)
    if settings.convention == "bigvgan":
        raise _NoDefaultError("These mels are made for BigVGAN, and none is named.", "Name one with --vocoder")
    try:
        return load_vocoder("vocos", settings, device, may_run_code=False)
    except UnfetchedError as error:
        raise _NoDefaultError(error.problem, "Give a copy with --vocoder FOLDER") from error
