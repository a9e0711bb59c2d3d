"""The number formats that a device computes natively, and the casting to bf16 of a model that is not being trained."""

from typing import TypeVar

import torch
from torch import nn

from tts_ds.config.flags import PRECISIONS
from tts_ds.contract import TextProbed, TrainableModel
from tts_ds.errors import UserError
from tts_ds.utils.torch_private import has_avx512_bf16

Model = TypeVar("Model", bound=TrainableModel)


def native_formats(device: torch.device) -> list[str]:
    """Return the formats that the device has instructions for. It would emulate any other, more slowly than fp32."""
    if device.type != "cuda":
        return ["fp32", "bf16"] if has_avx512_bf16() else ["fp32"]
    generation = torch.cuda.get_device_capability(device)[0]
    if generation >= 8:
        return ["fp32", "fp16", "bf16"]
    return ["fp32", "fp16"] if generation >= 7 else ["fp32"]


def inference_precision(wanted: str, device: torch.device) -> str:
    """Return fp32 or bf16. `auto` takes bf16 where the device has it."""
    if wanted not in PRECISIONS:
        raise UserError(f"The precision is {wanted!r}. Set it to one of {', '.join(PRECISIONS)}.")
    if wanted != "auto":
        return wanted
    return "bf16" if "bf16" in native_formats(device) else "fp32"


def half_precision_parameters(model: TrainableModel) -> set[nn.Parameter]:
    """Return the parameters that may be in bf16 outside training."""
    parameters = {parameter for module in model.half_precision_modules() for parameter in module.parameters()}
    if isinstance(model, TextProbed):
        # The monitor measures how far this table has moved, which rounding would hide or feign.
        parameters.discard(model.text_embedding().weight)
    return parameters


def in_precision(model: Model, wanted: str) -> Model:
    """Cast a model that is on its device and will not be trained, in place, and return it."""
    if inference_precision(wanted, next(model.parameters()).device) == "bf16":
        for parameter in half_precision_parameters(model):
            values = parameter.data.bfloat16()
            if values.is_cpu and values.ndim == 2:
                # A CPU rearranges a matrix for each product, and does that faster from this order.
                values = values.T.contiguous().T
            parameter.data = values
    return model
