"""The optimizer that DeepSpeed steps: AdamW, with Muon for the groups that are given one."""

import math
from collections.abc import Callable
from typing import Any

import torch

from tts_ds.config.schema import OptimizerConfig
from tts_ds.train.engine.muon import Muon


class Optimizer(torch.optim.AdamW):
    """AdamW, with Muon for the groups that name matrices for it.

    DeepSpeed calls `step` once it has measured and clipped the gradient: for all groups, or for one at a time.
    """

    def __init__(self, groups: list[dict[str, Any]], settings: OptimizerConfig) -> None:
        super().__init__(groups, lr=0.0, betas=(settings.beta1, settings.beta2), eps=settings.epsilon, fused=True)
        self._settings = settings
        for index, group in enumerate(self.param_groups):
            group["index"] = index
        self.muon: Muon | None = None
        self.is_vetoed: Callable[[], bool] = lambda: False

    def step(self, closure: None = None) -> None:  # type: ignore[override]
        if self.is_vetoed():
            return
        groups, momentum = self.param_groups, self._settings.momentum
        # At a rate of 0, AdamW only keeps Muon's momentum, and the second moment that a change back to it needs.
        idle = {"lr": 0.0, "betas": (momentum, self._settings.beta2)}
        self.param_groups = [group | idle if group["muon"] else group for group in groups]
        super().step()
        self.param_groups = groups
        # Stage 3 empties the groups whose turn it is not.
        due = [group for group in groups if group["muon"] and group["params"]]
        if self.muon and due:
            self.muon.step(self.state, due, momentum)


class GuardedOptimizer(Optimizer):
    """An optimizer that measures and clips the gradient itself, and skips one that is not finite.

    It is for stage 0 in fp32, where DeepSpeed reports no norm and would apply a NaN step. DeepSpeed reads `overflow`,
    and we read `_global_grad_norm`, as on DeepSpeed's own optimizers.
    """

    overflow = False
    _global_grad_norm = 0.0

    def step(self, closure: None = None) -> None:  # type: ignore[override]
        parameters = [parameter for group in self.param_groups for parameter in group["params"]]
        norm = torch.nn.utils.get_total_norm([parameter.grad for parameter in parameters])
        # The step's one wait for the device, as DeepSpeed has one at the other stages.
        self._global_grad_norm = float(norm)
        self.overflow = not math.isfinite(self._global_grad_norm)
        if not self.overflow:
            if self._settings.clip_norm:
                torch.nn.utils.clip_grads_with_norm_(parameters, self._settings.clip_norm, norm)
            super().step()
