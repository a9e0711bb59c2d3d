"""The lm's output layer for speech, whose loss never holds more than a chunk of the logits in memory."""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from tts_ds.utils.buckets import with_rows

_ALIGNED_CLASSES = 64
# In logits. A CPU is fastest while they fit its cache.
_CHUNK = {"cpu": 1 << 20, "cuda": 1 << 26}


class Head(nn.Module):
    """A linear layer from hidden states to the logits of codes. It has no bias, as transformers' decoders have none."""

    def __init__(self, width: int, classes: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.empty(classes, width))
        nn.init.normal_(self.weight, std=0.5 / width)

    def forward(self, x: Tensor, targets: Tensor | None = None) -> Tensor:
        """Return the (rows,) cross-entropy of `targets`, or log-probabilities if there are none, in float32."""
        if targets is None:
            return functional.linear(x, self.weight).float().log_softmax(1)
        return _CrossEntropy.apply(x, self.weight, targets)


class _CrossEntropy(torch.autograd.Function):
    """A linear layer and cross-entropy, computed in chunks of rows. The backward pass computes the logits again."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, targets: Tensor) -> Tensor:
        ctx.save_for_backward(x, weight, targets)
        padded, bias = _aligned(weight)
        losses = [
            functional.cross_entropy(functional.linear(x[rows], padded, bias).float(), targets[rows], reduction="none")
            for rows in _chunks(x, weight)
        ]
        return torch.cat(losses)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, Tensor, None]:
        x, weight, targets = ctx.saved_tensors
        padded, bias = _aligned(weight)
        of_x, of_weight = torch.empty_like(x), torch.zeros_like(padded, dtype=torch.float32)
        for rows in _chunks(x, weight):
            scale = gradient[rows, None]
            of_logits = functional.linear(x[rows], padded, bias).softmax(1, dtype=torch.float32).mul_(scale)
            of_logits = of_logits.scatter_add_(1, targets[rows, None], -scale).to(x.dtype)
            of_x[rows] = of_logits @ padded
            of_weight += of_logits.T @ x[rows]
        return of_x, of_weight[: len(weight)].to(weight.dtype), None


def _aligned(weight: Tensor) -> tuple[Tensor, Tensor | None]:
    """Return the weight with as many classes as a GPU's fast kernels need, and a bias that rules out the added ones."""
    spare = -len(weight) % _ALIGNED_CLASSES
    if not (spare and weight.is_cuda):
        return weight, None
    bias = functional.pad(weight.new_zeros(len(weight)), (0, spare), value=-torch.inf)
    return with_rows(weight, len(weight) + spare), bias


def _chunks(x: Tensor, weight: Tensor) -> Iterator[slice]:
    # Each chunk also passes over the whole weight, so it has at least as many rows as that is wide.
    rows = max(_CHUNK[x.device.type] // len(weight), min(weight.shape[1], 1024))
    return (slice(start, start + rows) for start in range(0, len(x), rows))
