"""Makes DeepSpeed wait for a GPU once in a step, where it would for each parameter. It uses private parts of it."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn


def check_overflow_at_once(optimizer: Any) -> None:
    """Make the optimizer of stage 0 in half precision check all gradients for overflow with one wait for the GPU."""

    def has_overflow(parameters: Sequence[nn.Parameter]) -> bool:
        gradients = [parameter.grad for parameter in parameters if parameter.grad is not None]
        return not torch.nn.utils.get_total_norm(gradients, torch.inf).isfinite()

    optimizer.overflow_checker.has_overflow_serial = has_overflow


def read_offloaded_norms_at_once(optimizer: Any) -> None:
    """Make the optimizer of stages 1 and 2 with offload read all the gradients' norms with one wait for the GPU.

    It keeps the norm of each gradient that leaves the GPU, and those also show whether one is not finite.
    """
    if optimizer.low_precision_master_weights_and_grads:
        # A finite gradient can then still overflow on its way to the host.
        return
    has_overflow, total_norm = optimizer.has_overflow, optimizer.complete_grad_norm_calculation_for_cpu_offload

    def norms_on_the_host() -> list[Tensor]:
        norms = optimizer.norm_for_param_grads
        on_device = {key: norm for key, norm in norms.items() if norm.is_cuda}
        if on_device:
            norms.update(zip(on_device, torch.stack(list(on_device.values())).cpu(), strict=True))
        return list(norms.values())

    def has_overflow_by_norms(*arguments: Any, **named: Any) -> bool:
        optimizer.local_overflow |= not all(norm.isfinite() for norm in norms_on_the_host())
        return has_overflow(*arguments, **named)

    def total_norm_from_the_host(parameters: Sequence[nn.Parameter]) -> Tensor:
        norms_on_the_host()
        return total_norm(parameters)

    optimizer.update_offload_overflow_tracker = lambda gradient: None
    optimizer.has_overflow = has_overflow_by_norms
    optimizer.complete_grad_norm_calculation_for_cpu_offload = total_norm_from_the_host
