"""Functions that read a pretrained backbone's weights one at a time, and add or merge LoRA adapters."""

import json
import logging
from collections.abc import Callable, Mapping
from functools import cache, partial
from pathlib import Path
from typing import Any

import torch
from safetensors import safe_open
from torch import Tensor, nn

from tts_ds.contract import LazyWeights
from tts_ds.models.lm.config import LMConfig
from tts_ds.runs.checkpoint import persistent_buffers
from tts_ds.utils.console import log
from tts_ds.utils.imports import import_extra
from tts_ds.utils.pretrained import Pretrained

# How peft names a layer's own weights, and the two factors that it adds.
_BASE, _DOWN, _UP = ".base_layer.", ".lora_A.default.", ".lora_B.default."


def add_adapters(backbone: nn.Module, config: LMConfig) -> None:
    """Add LoRA adapters, which start at zero, to a backbone's linear layers, and freeze all its other weights."""
    peft = import_extra("peft", "lm", "model.lora_rank")
    logging.getLogger("peft").setLevel(logging.ERROR)
    is_transposed = not any(isinstance(module, nn.Linear) for module in backbone.modules())
    settings = {"r": config.lora_rank, "lora_alpha": config.lora_alpha, "fan_in_fan_out": is_transposed}
    peft.inject_adapter_in_model(peft.LoraConfig(target_modules="all-linear", **settings), backbone)


def plain_name(name: str) -> str:
    """Return the name that a weight would have in the same model without LoRA adapters."""
    return name.replace(_BASE, ".")


def is_adapter(name: str) -> bool:
    return _DOWN in name or _UP in name


def merged(weights: LazyWeights, config: LMConfig, is_transposed: bool) -> LazyWeights:
    """Return the weights with each LoRA adapter merged into its layer. GPT-2's matrices are `is_transposed`."""
    names = {plain_name(name): name for name in weights if not is_adapter(name)}

    def read(plain: str) -> Tensor:
        name = names[plain]
        if _BASE not in name or (up := name.replace(_BASE, _UP)) not in weights:
            return weights[name]
        change = weights[up] @ weights[name.replace(_BASE, _DOWN)] * (config.lora_alpha / config.lora_rank)
        return weights[name] + (change.T if is_transposed else change)

    return LazyWeights({plain: weights.shapes[name] for plain, name in names.items()}, read)


def stored_weights(source: Pretrained, backbone: Any) -> Mapping[str, Callable[[], Tensor]]:
    """Return a function for each of the backbone's weights, by name, that reads its pretrained values."""
    files = _files(source)
    wanted = [name for name, _ in backbone.named_parameters() if not is_adapter(name)]
    wanted += persistent_buffers(backbone)
    for prefix in (f"{backbone.base_model_prefix}.", ""):
        if all(prefix + plain_name(name) in files for name in wanted):
            return {
                name: partial(_read, files[prefix + plain_name(name)], prefix + plain_name(name)) for name in wanted
            }

    @cache
    def whole() -> nn.Module:
        log.info(f"note:       transformers converts the files of {source.name}, so each rank loads it whole first")
        return source.model("AutoModel")

    return {name: partial(lambda plain: whole().state_dict()[plain].float(), plain_name(name)) for name in wanted}


def _files(source: Pretrained) -> dict[str, Path]:
    """Return the safetensors file that holds each pretrained weight, by name. Empty if there are no such files."""
    if listing := source.file("model.safetensors.index.json"):
        names = json.loads(listing.read_bytes())["weight_map"]
        paths = {file: source.file(Path(file).name) for file in set(names.values())}
        return {name: path for name, file in names.items() if (path := paths[file])}
    if not (path := source.file("model.safetensors")):
        return {}
    with source.explaining(), safe_open(path, framework="pt") as file:
        return dict.fromkeys(file.keys(), path)


def _read(path: Path, name: str) -> Tensor:
    # Opened for each tensor, as what has been read of a mapped file counts as the process's memory.
    with safe_open(path, framework="pt") as file:
        return file.get_tensor(name).to(torch.float32, copy=True)
