"""The code that trained vocoders share, to read their files with care and to run them."""

import dataclasses
import pickle
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from tts_ds.audio.mel import MelSettings
from tts_ds.errors import UserError
from tts_ds.utils.state_dict import check_shapes, no_larger_than

# Makes sure that the vocoder's folder holds these files. The large ones are asked for only once the mels match.
Fetch = Callable[[tuple[str, ...]], Path]
_LARGEST_CONFIG_BYTES = 1 << 20


class NeuralVocoder:
    """A vocoder that runs a trained network in fp32."""

    def __init__(self, name: str, generator: nn.Module, settings: MelSettings, device: str | torch.device) -> None:
        """Wrap a `generator` that turns a (1, n_mels, frames) mel into samples."""
        self.name = name
        self.settings = settings
        self._device = torch.device(device)
        self._generator = generator.to(self._device).eval().requires_grad_(False)

    def __call__(self, mel: Tensor, seed: int = 0) -> Tensor:
        samples = len(mel) * self.settings.hop_length
        if not samples:
            return torch.zeros(0)
        # Centred frames give one hop less than their number, so a single frame would give nothing.
        frames = mel.to(self._device, torch.float32).expand(max(2, len(mel)), -1)
        with torch.no_grad(), torch.autocast(self._device.type, enabled=False):
            waveform = self._generator(frames.T[None]).flatten()[:samples].cpu()
        waveform = functional.pad(waveform, (0, samples - len(waveform)))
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
        raise UserError(
            f"The vocoder {name} was trained on other mels than the model, and would distort its speech. "
            "Use one that matches, or griffin-lim.\n" + "\n".join(differences)
        )


def read_weights(path: Path) -> Any:
    return torch.load(path, map_location="cpu", weights_only=True)


def built(build: Callable[[], nn.Module], weights: Mapping[str, Tensor]) -> nn.Module:
    """Return the network with these weights. Building it draws none of the caller's random numbers."""
    elements = sum(weight.numel() for weight in weights.values())
    with torch.random.fork_rng(devices=[]), no_larger_than(elements), warnings.catch_warnings():
        warnings.simplefilter("ignore", FutureWarning)  # of the old `weight_norm`, which users cannot act on
        network = build()
    check_shapes(*({key: value.shape for key, value in state.items()} for state in (weights, network.state_dict())))
    network.load_state_dict(weights)
    return network
