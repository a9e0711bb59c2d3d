"""Writes a safetensors file one tensor at a time. The library's own writer needs all of them in memory."""

import json
import math
from collections.abc import Callable, Mapping
from pathlib import Path

import torch
from safetensors.torch import save
from torch import Tensor


def write_tensors(path: Path, like: Mapping[str, Tensor], read: Callable[[str], Tensor]) -> None:
    """Write a safetensors file, getting each tensor's values from `read` when its turn comes.

    `like` gives the names, shapes and types, and need hold no values.
    """
    header: dict[str, object] = {"__metadata__": {"format": "pt"}}
    # The widest types come first, so that every tensor is aligned.
    names, start = sorted(like, key=lambda name: -like[name].element_size()), 0
    for name in names:
        offsets = [start, start := start + math.prod(like[name].shape) * like[name].element_size()]
        header[name] = {"dtype": _name_of(like[name].dtype), "shape": list(like[name].shape), "data_offsets": offsets}
    described = json.dumps(header).encode()
    described += b" " * (-len(described) % 8)
    with path.open("wb") as file:
        file.write(len(described).to_bytes(8, "little") + described)
        for name in names:
            values = read(name).detach().to("cpu", like[name].dtype).reshape(like[name].numel())
            file.write(values.contiguous().view(torch.uint8).numpy().data)


def _name_of(dtype: torch.dtype) -> str:
    return json.loads(save({"empty": torch.empty(0, dtype=dtype)})[8:])["empty"]["dtype"]
