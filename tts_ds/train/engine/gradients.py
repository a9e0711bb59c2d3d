"""Reduces gradients over the ranks where DeepSpeed's own way is unsafe or slow. It uses private parts of DeepSpeed."""

import math
from collections import deque
from collections.abc import Callable, Collection, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from tts_ds.distributed.world import World
from tts_ds.utils.torch_private import creation_order, flatten_tensors, foreach_copy_, foreach_mul_, foreach_zero_

# A hook on every parameter would cost the host more than an earlier start of the reduction gains.
_PARAMETERS_A_HOOK = 8


def backward_order(loss: Tensor, parameters: dict[str, nn.Parameter]) -> list[str]:
    """Return the parameters that a loss depends on, in the order of their gradients, without computing any."""
    first_use: dict[Tensor, int] = {}
    waiting: list[Any] = [loss.grad_fn] if loss.grad_fn else []
    seen = set(waiting)
    while waiting:
        node = waiting.pop()
        for following, _ in node.next_functions:
            if (leaf := getattr(following, "variable", None)) is not None:
                first_use[leaf] = min(creation_order(node), first_use.get(leaf, creation_order(node)))
            elif following is not None and following not in seen:
                seen.add(following)
                waiting.append(following)
    reached = [name for name, parameter in parameters.items() if parameter in first_use]
    return sorted(reached, key=lambda name: -first_use[parameters[name]])


def reduce_in_order(optimizer: Any, parameters: Sequence[nn.Parameter]) -> None:
    """Make ZeRO-2 process the gradients in a fixed order, however they arrive.

    ZeRO-2 fills its buckets as gradients come, and sums the buckets over the ranks without looking inside. A compiled
    block gives its gradients in another order than a plain one, so each gradient waits here for its turn.
    """
    process, finish = optimizer.process_gradients, optimizer.overlapping_partition_gradients_reduce_epilogue
    group_of = {parameter: index for index, group in enumerate(optimizer.bit16_groups) for parameter in group}
    waiting = deque(parameters)

    def process_those_due(*_: object) -> None:
        while waiting and waiting[0].grad is not None:
            process(waiting[0], group_of[waiting.popleft()])

    def finish_pass() -> None:
        for parameter in waiting:
            if parameter.grad is None:
                parameter.grad = torch.zeros_like(parameter)
        process_those_due()
        waiting.extend(parameters)
        finish()

    optimizer.process_gradients = process_those_due
    optimizer.overlapping_partition_gradients_reduce_epilogue = finish_pass


class ReduceScatter:
    """Replaces the handling of gradients in DeepSpeed's `BF16_Optimizer`, which is ZeRO-1 in bf16.

    DeepSpeed casts, adds, measures and clips each parameter by itself, and all-reduces a copy of the whole gradient
    after the last micro-batch. Here a group takes a few operations, and is reduce-scattered in place as soon as the
    last backward pass has finished it. A rank then measures and clips its own shard.
    """

    def __init__(self, engine: Any, world: World, trained: Collection[nn.Parameter]) -> None:
        self._world, self._optimizer = world, engine.optimizer
        # The fp32 tensor in which each trained parameter's gradient adds up.
        self.sums: dict[nn.Parameter, Tensor] = {}
        self._groups: list[list[nn.Parameter]] = []
        for members, sums in zip(self._optimizer.bf16_groups, self._optimizer.fp32_groups_gradients, strict=True):
            group_sums = {
                member: total.view_as(member) for member, total in zip(members, sums, strict=True) if member in trained
            }
            self.sums |= group_sums
            self._groups.append(list(group_sums))
        self._collected = 0
        self._is_first_pass = True
        self._is_last_pass = False
        self._shares_sums = False
        self._reductions: list[Callable[[], object]] = []
        self._hooks = [
            parameter.register_post_accumulate_grad_hook(self._collect_finished)
            for members in self._groups
            for parameter in members[::-_PARAMETERS_A_HOOK]
        ]
        engine.enable_backward_allreduce = False
        self._optimizer.backward_prologue = self._optimizer.zero_grad = lambda: None
        self._optimizer.backward_epilogue = self._finish_pass
        self._optimizer.step = self._step

    def close(self) -> None:
        for hook in self._hooks:
            hook.remove()

    def share_sums(self) -> None:
        """Let CUDA graphs add gradients to the fp32 `sums` themselves.

        Reduction then waits for the backward pass's end.
        """
        self._shares_sums = True
        self.close()

    def begin_pass(self, is_last: bool) -> None:
        self._is_last_pass = is_last
        if self._shares_sums and self._is_first_pass:
            foreach_zero_(self._optimizer.fp32_groups_gradients_flat)
            self._is_first_pass = False

    def finish_reducing(self) -> None:
        for wait in self._reductions:
            wait()
        self._reductions, self._is_first_pass = [], True

    def _collect_finished(self, _: Tensor) -> None:
        """Collect the parameter groups whose gradients are complete, in a fixed order whichever is finished first."""
        while self._collected < len(self._groups):
            if any(member.grad is None for member in reversed(self._groups[self._collected])):
                return
            self._collect_next()

    def _finish_pass(self) -> None:
        while self._collected < len(self._groups):
            self._collect_next()
        self._collected, self._is_first_pass = 0, False

    @torch.no_grad()
    def _collect_next(self) -> None:
        """Add the next parameter group's gradients to its fp32 sums, and start their reduction in the last pass."""
        index = self._collected
        members, flat = self._groups[index], self._optimizer.fp32_groups_gradients_flat[index]
        with_gradient = [parameter for parameter in members if parameter.grad is not None]
        if self._is_first_pass:
            foreach_copy_([self.sums[parameter] for parameter in members], _gradients(members))
        elif flat.is_cuda and len(with_gradient) == len(members):
            # torch adds bf16 to fp32 with a kernel for each tensor, so these become one tensor first.
            gradient = flatten_tensors(_gradients(self._optimizer.bf16_groups[index]))
            flat[: len(gradient)].add_(gradient)
        else:
            for parameter, gradient in zip(with_gradient, _gradients(with_gradient), strict=True):
                self.sums[parameter].add_(gradient)
        for parameter in with_gradient:
            parameter.grad = None
        if self._is_last_pass:
            self._reductions.append(self._world.start_reduce_scatter(flat))
        self._collected += 1

    @torch.no_grad()
    def _step(self) -> None:
        """Wait for the reductions, clip this rank's shard of the gradient, and step it unless it is not finite."""
        optimizer, world, shards = self._optimizer, self._world, self._optimizer.fp32_groups_gradient_flat_partition
        assert len(self._reductions) == len(shards), "no micro-batch was called the last"
        self.finish_reducing()
        squares = world.sum_(torch.nn.utils.get_total_norm(shards).double().square())
        # Like DeepSpeed's, this gradient is the mean over the ranks.
        optimizer._global_grad_norm = norm = math.sqrt(float(squares)) / world.size
        optimizer.overflow = not math.isfinite(norm)
        if optimizer.overflow:
            return
        clipping = min(1.0, optimizer.clip_grad / (norm + 1e-6)) if optimizer.clip_grad else 1.0
        if (factor := clipping / world.size) != 1:
            foreach_mul_(shards, factor)
        for master, shard in zip(optimizer.fp32_groups_flat_partition, shards, strict=True):
            master.grad = shard
        optimizer.optimizer.step()
        optimizer.update_lp_params()


def _gradients(parameters: Sequence[nn.Parameter]) -> list[Tensor]:
    return [torch.zeros_like(parameter) if parameter.grad is None else parameter.grad for parameter in parameters]
