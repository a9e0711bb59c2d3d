"""Functions that copy tensors from the host to a GPU without making the host wait."""

from functools import cache

import torch
from torch import Tensor


def to_device(tensor: Tensor, device: torch.device) -> Tensor:
    """Copy a small host tensor to `device` without waiting.

    It goes through pinned memory, because from pageable memory even a `non_blocking` copy may hold up the host.
    """
    if device.type == "cuda" and tensor.is_cpu:
        tensor = torch.empty(tensor.shape, dtype=tensor.dtype, pin_memory=True).copy_(tensor)
    return tensor.to(device, non_blocking=device.type == "cuda")


def upload(pinned: Tensor, device: torch.device) -> Tensor:
    """Copy a large pinned tensor to `device` on a second CUDA stream, while the work that is queued there goes on."""
    if device.type != "cuda":
        return pinned.to(device)
    computing, copying = torch.cuda.current_stream(device), _copy_stream(device)
    with torch.cuda.stream(copying):
        copy = pinned.to(device, non_blocking=True)
    computing.wait_stream(copying)
    # Otherwise the next upload could be given this memory while kernels still read it.
    copy.record_stream(computing)
    return copy


@cache
def _copy_stream(device: torch.device) -> torch.cuda.Stream:
    return torch.cuda.Stream(device)
