"""BigVGAN (Lee et al., 2023), through the code that NVIDIA ships beside each model's weights."""

import contextlib
import importlib
import io
import sys
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType
from typing import Any

from torch import nn

from tts_ds.audio.mel import MelSettings
from tts_ds.audio.vocoders.neural import Fetch, built, check_mels, config_bytes, read_weights, reading
from tts_ds.errors import UserError
from tts_ds.utils import documents

CONFIG_FILE = "config.json"
WEIGHTS_FILE = "bigvgan_generator.pt"
# The only repositories whose code is downloaded.
MAKERS_PREFIX = "nvidia/bigvgan"
CODE_FILES = (
    "bigvgan.py", "activations.py", "env.py", "meldataset.py", "utils.py",
    *(f"alias_free_activation/torch/{name}.py" for name in ("__init__", "act", "filter", "resample")),
)  # fmt: skip
_MODULES = {file.partition("/")[0].removesuffix(".py") for file in CODE_FILES}
_MEL_KEYS = {
    "sample_rate": "sampling_rate", "n_mels": "num_mels", "hop_length": "hop_size", "n_fft": "n_fft",
    "f_max": "fmax", "window": "win_size", "f_min": "fmin",
}  # fmt: skip


def checked_config(name: str, folder: Path, settings: MelSettings) -> Any:
    """Return the settings of the BigVGAN in `folder`. Raise UserError if it has other mels."""
    with reading(name, CONFIG_FILE):
        config = documents.parse_json(config_bytes(folder / CONFIG_FILE))
        mels = {ours: config[theirs] for ours, theirs in _MEL_KEYS.items()} | {"convention": "bigvgan"}
        check_mels(name, mels, settings, window=settings.n_fft, f_min=0)
    return config


def load(name: str, folder: Path, fetch: Fetch, settings: MelSettings, may_run_code: bool) -> nn.Module:
    """Return the BigVGAN generator in `folder`. Its weights are fetched only once its mels are known to match."""
    config = checked_config(name, folder, settings)
    with reading(name, CODE_FILES[0]):
        code = _code(name, fetch(CODE_FILES) if may_run_code else None)
    fetch((WEIGHTS_FILE,))
    with reading(name, WEIGHTS_FILE):
        weights = read_weights(folder / WEIGHTS_FILE)["generator"]

        def build() -> nn.Module:
            # The fused kernel would be compiled on the spot, from files that are not fetched.
            network = code.BigVGAN(code.AttrDict(config), use_cuda_kernel=False)
            if "conv_pre.weight" in weights:
                with contextlib.redirect_stdout(io.StringIO()):
                    network.remove_weight_norm()
            return network

        return built(build, weights)


def _code(name: str, folder: Path | None) -> ModuleType:
    """Import BigVGAN's code: from the vocoder's folder if one is given and holds it, and else from Python's path."""
    has_code = folder is not None and (folder / CODE_FILES[0]).is_file()
    try:
        with _importing_from(folder) if folder and has_code else contextlib.nullcontext():
            module = importlib.import_module("bigvgan")
        if hasattr(module, "BigVGAN"):
            return module
    except ModuleNotFoundError as error:
        if error.name in _MODULES - {"bigvgan"}:
            raise
        if error.name != "bigvgan":
            raise UserError(
                f"BigVGAN's code needs {error.name}. In the checkout, run: pip install '.[bigvgan]'"
            ) from error
    raise UserError(
        f"The vocoder {name} needs BigVGAN's code, which is run only from a folder or an {MAKERS_PREFIX}* repository "
        "that you name with --vocoder. Name one that holds bigvgan.py, or put NVIDIA's code on PYTHONPATH."
    )


@contextlib.contextmanager
def _importing_from(folder: Path) -> Iterator[None]:
    """Let the block import BigVGAN's modules from a folder, apart from the program's own of names such as `utils`."""

    def take_out() -> dict[str, ModuleType]:
        return {name: sys.modules.pop(name) for name in list(sys.modules) if name.partition(".")[0] in _MODULES}

    others, entry, wrote_no_bytecode = take_out(), str(folder.absolute()), sys.dont_write_bytecode
    sys.path.insert(0, entry)
    sys.dont_write_bytecode = True
    importlib.invalidate_caches()
    try:
        yield
    finally:
        sys.dont_write_bytecode = wrote_no_bytecode
        sys.path.remove(entry)
        take_out()
        sys.modules.update(others)
