"""Small vocoders with random weights, built by their makers' code and saved as their makers publish them."""

import importlib.machinery
import importlib.util
import json
import re
import sys
import types
import warnings
from pathlib import Path

import pytest
import torch
import yaml

from tts_ds.audio.mel import MelSettings, MelSpectrogram

VOCOS = MelSettings(24_000, 100, 256, 1024)
SOUND = torch.cat([0.1 * torch.randn(1, 3000, generator=torch.Generator().manual_seed(0)), torch.zeros(1, 2000)], 1)


def mel_of(settings):
    return MelSpectrogram(settings)(SOUND, torch.tensor([SOUND.shape[1]]))[0]


def write_vocos(folder, mel):
    # The package imports encodec, for a kind of model that is not tested here.
    if "encodec" not in sys.modules and not importlib.util.find_spec("encodec"):
        sys.modules["encodec"] = encodec = types.ModuleType("encodec")
        encodec.EncodecModel, encodec.__spec__ = None, importlib.machinery.ModuleSpec("encodec", None)
    from vocos import Vocos

    frames = {"n_fft": mel.n_fft, "hop_length": mel.hop_length, "padding": "center"}
    parts = {
        "feature_extractor": (
            "vocos.feature_extractors.MelSpectrogramFeatures",
            {"sample_rate": mel.sample_rate, "n_mels": mel.n_mels, **frames},
        ),
        "backbone": (
            "vocos.models.VocosBackbone",
            {"input_channels": mel.n_mels, "dim": 16, "intermediate_dim": 32, "num_layers": 2},
        ),
        "head": ("vocos.heads.ISTFTHead", {"dim": 16, **frames}),
    }
    folder.mkdir(parents=True)
    config = {part: {"class_path": path, "init_args": arguments} for part, (path, arguments) in parts.items()}
    (folder / "config.yaml").write_text(yaml.safe_dump(config))
    torch.manual_seed(0)
    network = Vocos.from_hparams(folder / "config.yaml").eval()
    torch.save(network.state_dict(), folder / "pytorch_model.bin")
    return network


def bigvgan_package():
    if not importlib.util.find_spec("bigvgan"):
        pytest.skip("needs BigVGAN's code, which `make test` installs")
    return importlib.import_module("bigvgan")


def write_bigvgan(folder, mel, weight_norm=True):
    """For a hop of 256."""
    package = bigvgan_package()
    config = {
        "resblock": "1", "upsample_rates": [8, 8, 4], "upsample_kernel_sizes": [16, 16, 8],
        "upsample_initial_channel": 16, "resblock_kernel_sizes": [3], "resblock_dilation_sizes": [[1, 3, 5]],
        "activation": "snakebeta", "snake_logscale": True, "use_tanh_at_final": False, "use_bias_at_final": False,
        "num_mels": mel.n_mels, "n_fft": mel.n_fft, "hop_size": mel.hop_length, "win_size": mel.n_fft,
        "sampling_rate": mel.sample_rate, "fmin": 0, "fmax": mel.f_max,
    }  # fmt: skip
    _lay_out_code(Path(package.__file__).parent, folder)
    (folder / "config.json").write_text(json.dumps(config))
    torch.manual_seed(0)
    with warnings.catch_warnings(action="ignore", category=FutureWarning):
        network = package.BigVGAN(package.AttrDict(config)).eval()
    if not weight_norm:
        network.remove_weight_norm()
    torch.save({"generator": network.state_dict()}, folder / "bigvgan_generator.pt")
    return network


def _lay_out_code(package, folder):
    """In NVIDIA's folders the modules lie at the top, and import each other by their bare names."""
    for source in package.rglob("*.py"):
        if source == package / "__init__.py":
            continue
        code = source.read_text().replace("from ..torch.", "from alias_free_activation.torch.")
        if source.parent == package:
            code = re.sub(r"from \.(?=\w)", "from ", code.replace("from . import", "import"))
        target = folder / source.relative_to(package)
        target.parent.mkdir(parents=True, exist_ok=True)
        target.write_text(code)
