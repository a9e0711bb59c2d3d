"""Vocos (Siuzdak, 2023): ConvNeXt blocks that predict a spectrogram, and its inverse transform.

The modules have the names of the published weights. The classes that config.yaml names are compared, never imported.
"""

import math
from pathlib import Path

import torch
from torch import Tensor, nn
from torch.nn import functional

from tts_ds.audio import spectra
from tts_ds.audio.mel import MelSettings
from tts_ds.audio.vocoders.neural import Fetch, built, check_mels, read_weights, reading
from tts_ds.utils import documents

CONFIG_FILE = "config.yaml"
WEIGHTS_FILE = "pytorch_model.bin"
_CLASSES = {
    "feature_extractor": "vocos.feature_extractors.MelSpectrogramFeatures",
    "backbone": "vocos.models.VocosBackbone",
    "head": "vocos.heads.ISTFTHead",
}
# What its feature extractor assumes where the file is silent.
_DEFAULT_MELS = {"sample_rate": 24_000, "n_fft": 1024, "hop_length": 256, "n_mels": 100, "padding": "center"}
_KERNEL = 7
_NORM_EPSILON = 1e-6
_LARGEST_MAGNITUDE = 100.0
# Windows and filters, which follow from the mel settings.
_UNUSED_WEIGHTS = ("feature_extractor.", "head.istft.")


def checked_config(name: str, folder: Path, settings: MelSettings) -> list[int]:
    """Return the width, inner width and layers of the Vocos in `folder`. Raise UserError if it has other mels."""
    with reading(name, CONFIG_FILE):
        config = documents.read_yaml(folder / CONFIG_FILE)
        for part, known in _CLASSES.items():
            if config[part]["class_path"] != known:
                raise ValueError(f"its {part} is not {known}, and no other class is loaded")
        mels = _DEFAULT_MELS | config["feature_extractor"].get("init_args", {})
        if unknown := mels.keys() - _DEFAULT_MELS.keys():
            raise ValueError(f"it sets {', '.join(sorted(unknown))}, which Vocos does not know")
        check_mels(name, mels | {"f_max": None, "convention": "vocos"}, settings, padding="center")
        head = config["head"]["init_args"]
        if (head["n_fft"], head["hop_length"], head.get("padding")) != (settings.n_fft, settings.hop_length, "center"):
            raise ValueError("its head has other frames than its mels")
        return [config["backbone"]["init_args"][key] for key in ("dim", "intermediate_dim", "num_layers")]


def load(name: str, folder: Path, fetch: Fetch, settings: MelSettings) -> "Generator":
    """Return the generator in `folder`. Its weights are fetched only once its mels are known to match."""
    sizes = checked_config(name, folder, settings)
    fetch((WEIGHTS_FILE,))
    with reading(name, WEIGHTS_FILE):
        stored = read_weights(folder / WEIGHTS_FILE)
        weights = {key: weight for key, weight in stored.items() if not key.startswith(_UNUSED_WEIGHTS)}
        return built(lambda: Generator(settings, *sizes), weights)


class Generator(nn.Module):
    """Vocos's generator, which predicts the magnitude and the phase of each bin."""

    def __init__(self, settings: MelSettings, width: int, inner_width: int, layers: int) -> None:
        super().__init__()
        self._settings = settings
        self.sizes = {"width": width, "inner_width": inner_width, "layers": layers}
        self.backbone = ConvNeXt(settings.n_mels, width, inner_width, layers, 1 / layers)
        self._bins = settings.n_fft // 2 + 1
        self.head = nn.ModuleDict({"out": nn.Linear(width, 2 * self._bins)})

    def forward(self, mel: Tensor) -> Tensor:
        """Turn (clips, frames, n_mels) into (clips, frames * hop_length) float32 samples."""
        hidden = self.backbone(mel.to(self.backbone.embed.weight.dtype))
        log_magnitude, phase = self.head["out"](hidden).float().split(self._bins, dim=2)
        magnitude = log_magnitude.clamp_max(math.log(_LARGEST_MAGNITUDE)).exp()
        settings = self._settings
        return spectra.synthesised(
            magnitude * phase.cos(), magnitude * phase.sin(), settings.hop_length, settings.n_fft
        )


class ConvNeXt(nn.Module):
    """The stack of ConvNeXt blocks with which Vocos reads a mel. Each block's correction starts at the given gain."""

    def __init__(self, n_mels: int, width: int, inner_width: int, layers: int, gain: float) -> None:
        super().__init__()
        self.embed = nn.Conv1d(n_mels, width, _KERNEL, padding=_KERNEL // 2)
        self.norm = nn.LayerNorm(width, _NORM_EPSILON)
        self.convnext = nn.Sequential(*(_Block(width, inner_width, gain) for _ in range(layers)))
        self.final_layer_norm = nn.LayerNorm(width, _NORM_EPSILON)

    def forward(self, mel: Tensor) -> Tensor:
        """Turn (clips, frames, n_mels) into (clips, frames, width)."""
        return self.final_layer_norm(self.convnext(self.norm(self.embed(mel.transpose(1, 2)).transpose(1, 2))))


class _Block(nn.Module):
    def __init__(self, width: int, inner_width: int, gain: float) -> None:
        super().__init__()
        self.dwconv = _DepthwiseConv(width)
        self.norm = nn.LayerNorm(width, _NORM_EPSILON)
        self.pwconv1 = nn.Linear(width, inner_width)
        self.pwconv2 = nn.Linear(inner_width, width)
        self.gamma = nn.Parameter(torch.full((width,), gain))

    def forward(self, x: Tensor) -> Tensor:
        """Add this block's correction to (clips, frames, width)."""
        mixed = self.norm(self.dwconv(x))
        return x + self.gamma * self.pwconv2(functional.gelu(self.pwconv1(mixed)))


class _DepthwiseConv(nn.Conv1d):
    """A convolution of each channel of (clips, frames, width) along time."""

    def __init__(self, width: int) -> None:
        super().__init__(width, width, _KERNEL, groups=width)

    def forward(self, x: Tensor) -> Tensor:
        # Read as a channels-last image one row high, the tensor needs no transposing.
        image = x[:, None].permute(0, 3, 1, 2)
        image = functional.conv2d(image, self.weight[:, :, None], self.bias, 1, (0, _KERNEL // 2), 1, self.groups)
        return image.permute(0, 2, 3, 1)[:, 0]
