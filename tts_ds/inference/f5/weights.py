"""Reads the transformer's weights from an f5-tts checkpoint, whether in safetensors or in torch's format."""

import pickle
import struct
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor

from tts_ds.errors import UserError
from tts_ds.utils.console import log

PREFIX = "ema_model.transformer."
_FIX = "Give a model_*.safetensors or model_*.pt that f5-tts wrote."


def read_weights(path: Path) -> dict[str, Tensor]:
    """Return a checkpoint's weights by their names below `transformer.`. The averaged ones are preferred."""
    content = _loaded(path)
    nested = [content.get(key) for key in ("ema_model_state_dict", "model_state_dict")] if type(content) is dict else []
    states = [state for state in (*nested, content) if isinstance(state, dict)]
    for prefix in (PREFIX, "transformer."):
        for state in states:
            weights = {
                name.removeprefix(prefix): tensor
                for name, tensor in state.items()
                if isinstance(name, str) and name.startswith(prefix) and isinstance(tensor, Tensor)
            }
            if weights and prefix != PREFIX:
                log.warning(f"{path} has no averaged weights, so its live ones are taken.")
            if weights:
                return weights
    raise UserError(f"{path} has no weights under `{PREFIX}`. {_FIX}")


def _loaded(path: Path) -> Any:
    try:
        with path.open("rb") as file:
            start = file.read(64)
    except OSError as error:
        raise UserError(f"{path} cannot be read ({error.strerror}). {_FIX}") from error
    if start.startswith(b"version https://git-lfs"):
        raise UserError(f"{path} is only a pointer to the checkpoint. Run `git lfs pull`.")
    is_zip = start.startswith(b"PK\3\4")
    try:
        if not is_zip and start[8:9] == b"{":
            return load_file(path)
        # A file object, as torch would take a path's suffix for its format. Only a path can be mapped.
        if is_zip and path.suffix != ".safetensors":
            return torch.load(path, map_location="cpu", weights_only=True, mmap=True)
        with path.open("rb") as file:
            return torch.load(file, map_location="cpu", weights_only=True)
    except pickle.UnpicklingError as error:
        raise UserError(
            f"{path} is no checkpoint, or holds objects that could run code and are never loaded. {_FIX}"
        ) from error
    except (SafetensorError, OSError, RuntimeError, EOFError, LookupError, ValueError, struct.error) as error:
        raise UserError(f"{path} is cut short, or is no checkpoint. Download it again. {_FIX}") from error
