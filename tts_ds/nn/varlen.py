"""Attention on a GPU straight on packed rows, and the kernels that can compute it."""

import importlib.util
import inspect
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from functools import cache
from typing import Any

import torch
from torch import Tensor
from torch.nn import attention

from tts_ds.nn.packing import Packing
from tts_ds.utils.console import log
from tts_ds.utils.torch_private import varlen_attention_on_cudnn

_FLASH_3_MODULE = "flash_attn_interface"
_HOPPER = 9
# The largest difference between two kernels' results in bf16, as a share of their norm.
_TOLERANCE = 0.02
# It keeps the chosen kernel in use for the rest of the process.
_chosen = ExitStack()
_grouping: dict[str, Any] = {}


class KernelUnavailableError(Exception):
    """An error for an attention kernel that this GPU or this installation lacks."""


def attend_variable_length(query: Tensor, key: Tensor, value: Tensor, packing: Packing, is_causal: bool) -> Tensor:
    """Return the attention within each clip. A key or value head may serve a group of query heads."""
    # Imported here because it takes seconds to load.
    from torch.nn.attention.varlen import varlen_attn

    offsets, longest, window = packing.bound_offsets, packing.longest_bound, (-1, 0 if is_causal else -1)
    grouping = _grouping if key.shape[1] < query.shape[1] else {}
    attended = varlen_attn(query, key, value, offsets, offsets, longest, longest, window_size=window, **grouping)
    assert isinstance(attended, Tensor)
    return attended


@cache
def choose_kernel(device: torch.device) -> str:
    """Put the fastest attention kernel that gives right results in use for this process, and return its name."""
    _chosen.enter_context(flash_attention_2())
    if not _has_flash_attention_3(device):
        return "FlashAttention-2"
    wanted = _trial(device)
    try:
        with flash_attention_3():
            found = _trial(device)
        if not (found - wanted).norm() <= _TOLERANCE * wanted.norm():
            raise KernelUnavailableError("its result differs from FlashAttention-2's")
    except (KernelUnavailableError, RuntimeError) as error:
        log.warning(f"FlashAttention-3 is installed but not used: {error}. Install its build for this torch.")
        return "FlashAttention-2"
    _chosen.enter_context(flash_attention_3())
    return "FlashAttention-3"


@contextmanager
def flash_attention_2() -> Iterator[None]:
    """Use torch's own attention kernel. On Hopper, torch would prefer cuDNN's, which plans anew for each shape."""
    _allow_grouped_keys()
    with varlen_attention_on_cudnn(False):
        yield


@contextmanager
def flash_attention_3() -> Iterator[None]:
    """Use the kernel of the FlashAttention-3 package, which is made for Hopper."""
    if not _has_flash_attention_3(torch.device("cuda")):
        raise KernelUnavailableError("it needs a Hopper GPU and the FlashAttention-3 package")
    try:
        attention.activate_flash_attention_impl("FA3")
    except (ImportError, OSError) as error:
        raise KernelUnavailableError(f"it cannot be imported ({error})") from error
    try:
        with flash_attention_2():
            yield
    finally:
        attention.restore_flash_attention_impl()


@contextmanager
def cudnn_attention() -> Iterator[None]:
    """Use cuDNN's kernel wherever torch can. For causal attention and grouped keys it takes FlashAttention-2."""
    _allow_grouped_keys()
    with varlen_attention_on_cudnn(True):
        yield


# Inside each, `attend_variable_length` uses that kernel. They are for a process that has not called `choose_kernel`.
KERNELS: dict[str, Callable[[], AbstractContextManager[None]]] = {
    "FlashAttention-2": flash_attention_2,
    "FlashAttention-3": flash_attention_3,
    "cuDNN": cudnn_attention,
}


def _allow_grouped_keys() -> None:
    """Tell torch that key heads may be shared among query heads, in those releases that need to be told."""
    from torch.nn.attention.varlen import varlen_attn

    if "enable_gqa" in inspect.signature(varlen_attn).parameters:
        _grouping["enable_gqa"] = True


def _has_flash_attention_3(device: torch.device) -> bool:
    is_installed = importlib.util.find_spec(_FLASH_3_MODULE) is not None
    return is_installed and torch.cuda.get_device_capability(device)[0] == _HOPPER


def _trial(device: torch.device) -> Tensor:
    """Return the attention kernel's outputs and gradients on a small test batch, causal and not, to compare kernels."""
    with torch.inference_mode(False), torch.enable_grad():
        packing, generator = Packing(torch.tensor([150, 1, 37]), device), torch.Generator().manual_seed(0)
        inputs = [
            torch.randn(packing.rows, heads, 64, generator=generator).to(device, torch.bfloat16).requires_grad_()
            for heads in (4, 2, 2)
        ]
        query, key, value = inputs
        results = []
        for is_causal in (False, True):
            attended = attend_variable_length(query, key, value, packing, is_causal)
            results += [attended.detach(), *torch.autograd.grad(attended, inputs, attended.detach())]
        return torch.cat([result.flatten() for result in results]).float()
