"""Vocos (Siuzdak, 2023): ConvNeXt blocks that predict a spectrogram, and its inverse transform.

The modules have the names of the published weights. The classes that config.yaml names are compared, never imported.
"""

from pathlib import Path

import torch
from torch import Tensor, nn
from torch.nn import functional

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


def load(name: str, folder: Path, fetch: Fetch, settings: MelSettings) -> nn.Module:
    """Return the generator in `folder`. Its weights are fetched only once its mels are known to match."""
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
        sizes = [config["backbone"]["init_args"][key] for key in ("dim", "intermediate_dim", "num_layers")]
    fetch((WEIGHTS_FILE,))
    with reading(name, WEIGHTS_FILE):
        stored = read_weights(folder / WEIGHTS_FILE)
        weights = {key: weight for key, weight in stored.items() if not key.startswith(_UNUSED_WEIGHTS)}
        return built(lambda: _Generator(settings, *sizes), weights)


class _Generator(nn.Module):
    def __init__(self, settings: MelSettings, width: int, inner_width: int, layers: int) -> None:
        super().__init__()
        self._settings = settings
        self.backbone = _Backbone(settings.n_mels, width, inner_width, layers)
        bins = settings.n_fft // 2 + 1
        self.head = nn.ModuleDict({"out": nn.Linear(width, 2 * bins)})

    def forward(self, mel: Tensor) -> Tensor:
        """Turn (clips, n_mels, frames) into (clips, samples)."""
        log_magnitude, phase = self.head["out"](self.backbone(mel)).mT.chunk(2, dim=1)
        spectrogram = torch.polar(log_magnitude.exp().clamp_max(_LARGEST_MAGNITUDE), phase)
        window = torch.hann_window(self._settings.n_fft, device=mel.device)
        return torch.istft(spectrogram, self._settings.n_fft, self._settings.hop_length, window=window)


class _Backbone(nn.Module):
    def __init__(self, n_mels: int, width: int, inner_width: int, layers: int) -> None:
        super().__init__()
        self.embed = nn.Conv1d(n_mels, width, _KERNEL, padding="same")
        self.norm = nn.LayerNorm(width, _NORM_EPSILON)
        self.convnext = nn.Sequential(*(_Block(width, inner_width) for _ in range(layers)))
        self.final_layer_norm = nn.LayerNorm(width, _NORM_EPSILON)

    def forward(self, mel: Tensor) -> Tensor:
        """Turn (clips, n_mels, frames) into (clips, frames, width)."""
        return self.final_layer_norm(self.convnext(self.norm(self.embed(mel).mT)))


class _Block(nn.Module):
    def __init__(self, width: int, inner_width: int) -> None:
        super().__init__()
        self.dwconv = nn.Conv1d(width, width, _KERNEL, padding="same", groups=width)
        self.norm = nn.LayerNorm(width, _NORM_EPSILON)
        self.pwconv1 = nn.Linear(width, inner_width)
        self.pwconv2 = nn.Linear(inner_width, width)
        self.gamma = nn.Parameter(torch.ones(width))

    def forward(self, x: Tensor) -> Tensor:
        """Add this block's correction to (clips, frames, width)."""
        mixed = self.norm(self.dwconv(x.mT).mT)
        return x + self.gamma * self.pwconv2(functional.gelu(self.pwconv1(mixed)))
