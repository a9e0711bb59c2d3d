"""The code that trained vocoders share, to read their files with care and to run them."""

import dataclasses
import pickle
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar

import torch
from torch import Tensor, nn
from torch.nn import functional

from tts_ds.audio.mel import MelSettings
from tts_ds.errors import UserError
from tts_ds.utils.state_dict import check_shapes, no_larger_than

# Makes sure that the vocoder's folder holds these files. The large ones are asked for only once the mels match.
Fetch = Callable[[tuple[str, ...]], Path]
Network = TypeVar("Network", bound=nn.Module)
_LARGEST_CONFIG_BYTES = 1 << 20


class OtherMelsError(UserError):
    """The error for a vocoder that takes other mels than a model makes."""


class NeuralVocoder:
    """A vocoder that runs a trained network in fp32."""

    def __init__(
        self,
        name: str,
        generator: nn.Module,
        settings: MelSettings,
        device: str | torch.device,
        has_channels_first: bool = False,
    ) -> None:
        """Wrap a `generator` that turns a (1, frames, n_mels) mel into samples, or else a (1, n_mels, frames) one."""
        self.name = name
        self.settings = settings
        self._device, self._has_channels_first = torch.device(device), has_channels_first
        self.generator = generator.to(self._device).eval().requires_grad_(False)

    def __call__(self, mel: Tensor, seed: int = 0) -> Tensor:
        if not len(mel):
            return torch.zeros(0)
        frames = mel.to(self._device, torch.float32)[None]
        with torch.no_grad(), torch.autocast(self._device.type, enabled=False):
            waveform = self.generator(frames.mT if self._has_channels_first else frames).flatten().cpu()
        return within_full_scale(functional.pad(waveform, (0, len(mel) * self.settings.hop_length - len(waveform))))


def within_full_scale(waveform: Tensor) -> Tensor:
    """Turn a waveform down if it would clip."""
    return waveform / waveform.abs().max().clamp_min(1.0)


@contextmanager
def reading(name: str, file: str) -> Iterator[None]:
    """Turn any exception from reading a vocoder's downloaded file into a UserError that names the file."""
    try:
        yield
    except UserError:
        raise
    except Exception as error:
        if isinstance(error, pickle.UnpicklingError):
            cause = "it is damaged or holds more than weights, and nothing else is unpickled"
        elif isinstance(error, KeyError):
            cause = f"it lacks {error}"
        else:
            cause = str(error).strip().partition("\n")[0] or type(error).__name__
        raise UserError(
            f"{file} of the vocoder {name} cannot be used ({cause}). Give a whole copy of a Vocos or a BigVGAN."
        ) from error


def config_bytes(path: Path) -> bytes:
    if path.stat().st_size > _LARGEST_CONFIG_BYTES:
        raise ValueError(f"it is larger than the limit of {_LARGEST_CONFIG_BYTES >> 20} MB")
    return path.read_bytes()


def check_mels(name: str, theirs: Mapping[str, Any], settings: MelSettings, **fixed: Any) -> None:
    """Raise UserError, with the differences, unless a vocoder was trained on the model's mel settings.

    `theirs` has the vocoder's values for the fields of MelSettings, and for the settings in `fixed`, which no recipe
    can change.
    """
    ours = dataclasses.asdict(settings) | {"f_max": settings.f_max or settings.sample_rate / 2} | fixed
    theirs = {**theirs, "f_max": theirs["f_max"] or theirs["sample_rate"] / 2}
    differences = [
        f"  {key if key in fixed else f'audio.{key}'}: {theirs[key]} for the vocoder, {value} for the model"
        for key, value in ours.items()
        if theirs[key] != value
    ]
    if differences:
        raise OtherMelsError(
            f"The vocoder {name} was trained on other mels than the model, and would distort its speech. "
            "Use one that matches, or griffin-lim.\n" + "\n".join(differences)
        )


def read_weights(path: Path) -> Any:
    return torch.load(path, map_location="cpu", weights_only=True)


def built(build: Callable[[], Network], weights: Mapping[str, Tensor]) -> Network:
    """Return the network with these weights. Building it draws none of the caller's random numbers."""
    elements = sum(weight.numel() for weight in weights.values())
    with torch.random.fork_rng(devices=[]), no_larger_than(elements), warnings.catch_warnings():
        warnings.simplefilter("ignore", FutureWarning)  # of the old `weight_norm`, which users cannot act on
        network = build()
    check_shapes(*({key: value.shape for key, value in state.items()} for state in (weights, network.state_dict())))
    network.load_state_dict(weights)
    return network
