"""Wraps every private part of torch that we use. Test these before raising torch's bound in setup.py."""

from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from typing import Any

import torch
from torch.nn import functional
from torch.utils._python_dispatch import TorchDispatchMode as TorchDispatchMode
from torch.utils._pytree import tree_leaves as tree_leaves

foreach_add_, foreach_copy_ = torch._foreach_add_, torch._foreach_copy_
foreach_lerp_, foreach_mul_ = torch._foreach_lerp_, torch._foreach_mul_
foreach_zero_ = torch._foreach_zero_
flatten_tensors = torch._utils._flatten_dense_tensors
weight_norm = torch._weight_norm
has_avx512_bf16 = torch.cpu._is_avx512_bf16_supported
cpu_flash_attention = torch.ops.aten._scaled_dot_product_flash_attention_for_cpu.default
cpu_flash_attention_backward = torch.ops.aten._scaled_dot_product_flash_attention_for_cpu_backward.default


def creation_order(autograd_node: Any) -> int:
    """Return a number that grows with the time at which autograd made a node."""
    return autograd_node._sequence_nr()


def set_allocator(settings: str) -> None:
    """Configure CUDA's allocator. Unlike the environment's variables, this also works after torch has started."""
    torch._C._accelerator_setAllocatorSettings(settings)


def set_default_group_timeout(timeout: timedelta) -> None:
    vars(torch.distributed.distributed_c10d).update(default_pg_timeout=timeout, default_pg_nccl_timeout=timeout)


@contextmanager
def varlen_attention_on_cudnn(is_on: bool) -> Iterator[None]:
    """Decide whether torch's variable-length attention may take cuDNN's kernel."""
    from torch.nn.attention import varlen

    before = varlen._should_use_cudnn
    varlen._should_use_cudnn = lambda device_index: is_on  # type: ignore[assignment]
    try:
        yield
    finally:
        varlen._should_use_cudnn = before


def compile_error() -> type[Exception]:
    """Return the class of exception that `torch.compile` raises when it fails."""
    return torch._dynamo.exc.TorchDynamoException


@contextmanager
def compiling_for_all_shapes(graphs_per_class: int) -> Iterator[None]:
    """Make `torch.compile` treat every size as independent within this context.

    By default, sizes that happen to equal each other are tied together, and the next batch compiles again.
    """
    from torch.fx.experimental import _config

    # ZeRO-3 replaces this function for the whole process, with one that cannot be compiled.
    replaced, functional.linear = functional.linear, torch._C._nn.linear
    try:
        with _config.patch(use_duck_shape=False), torch._dynamo.config.patch(recompile_limit=graphs_per_class):  # type: ignore[attr-defined]
            yield
    finally:
        functional.linear = replaced


@contextmanager
def untraced() -> Iterator[None]:
    """Keep the block out of a trace for export, which then holds its results as constants."""
    state = torch._C._get_tracing_state()
    torch._C._set_tracing_state(None)  # type: ignore[attr-defined]
    try:
        yield
    finally:
        torch._C._set_tracing_state(state)  # type: ignore[attr-defined]
