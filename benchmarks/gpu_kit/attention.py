"""Times the kernels for attention on packed clips, forward and backward, and writes their figures to `OUT.json`.

Each runs one layer's attention on the same passes of clips, of the sizes that the large recipes give a GPU. On a
CPU it times the CPU's kernel, on short passes.
"""

import json
import math
import statistics
import sys
import time
from contextlib import nullcontext
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.profiler import ProfilerActivity, profile

from tts_ds.nn import varlen
from tts_ds.nn.clip_attention import attend_clip_by_clip
from tts_ds.nn.packing import Packing

ON_GPU = torch.cuda.is_available()
DEVICE = torch.device("cuda" if ON_GPU else "cpu")
KERNELS = varlen.KERNELS if ON_GPU else {"the CPU's": nullcontext}
attend = varlen.attend_variable_length if ON_GPU else attend_clip_by_clip
PASSES, ROUNDS = (8, 20) if ON_GPU else (2, 2)
_MEDIAN_CLIP_SECONDS = 8 if ON_GPU else 1


class Shape(NamedTuple):
    recipe: str
    heads: int
    key_heads: int
    head_width: int
    is_causal: bool
    rows_a_second: float
    # A pass on one GPU, and on each of 64.
    pass_seconds: tuple[int, int]


SHAPES = (
    Shape("flow-base", 16, 16, 64, False, 23.44, (410, 51) if ON_GPU else (4, 2)),
    Shape("flow-f5", 16, 16, 64, False, 93.75, (193, 51) if ON_GPU else (4, 2)),
    Shape("lm-base", 16, 8, 128, True, 104, (160, 80) if ON_GPU else (4, 2)),
)


class Pass:
    """Random inputs to one layer's attention, for clips that fill about so many seconds."""

    def __init__(self, shape: Shape, seconds: float, seed: int) -> None:
        durations = np.random.default_rng(seed).lognormal(math.log(_MEDIAN_CLIP_SECONDS), 0.5, 200).clip(None, 30)
        durations = durations[: max(1, np.searchsorted(durations.cumsum(), seconds))]
        lengths = torch.from_numpy(durations * shape.rows_a_second).long()
        self._packing, self._is_causal = Packing(lengths, DEVICE).bucketed(), shape.is_causal
        generator, dtype = torch.Generator().manual_seed(seed), torch.bfloat16 if ON_GPU else torch.float32
        *self._inputs, self._gradient = (
            torch.randn(self._packing.rows, heads, shape.head_width, generator=generator).to(DEVICE, dtype)
            for heads in (shape.heads, shape.key_heads, shape.key_heads, shape.heads)
        )
        for tensor in self._inputs:
            tensor.requires_grad_()
        # Two products forward and four backward. A causal pass needs half of each.
        pairs = float(lengths.double().square().sum()) / (2 if shape.is_causal else 1)
        self.flops = 12 * pairs * shape.heads * shape.head_width

    def forward(self) -> Tensor:
        return attend(*self._inputs, self._packing, self._is_causal)

    def both_ways(self) -> tuple[Tensor, ...]:
        """Return the output and the three gradients."""
        output = self.forward()
        return output.detach(), *torch.autograd.grad(output, self._inputs, self._gradient)


def milliseconds(passes: list[Pass], method: str, rounds: int) -> float:
    """Return the time of one pass: the median over rounds that each queue all the passes."""
    times = []
    for _ in range(rounds):
        _wait_for_gpu()
        started = time.perf_counter()
        for one_pass in passes:
            getattr(one_pass, method)()
        _wait_for_gpu()
        times.append(time.perf_counter() - started)
    return 1000 * statistics.median(times) / len(passes)


def measure(passes: list[Pass]) -> dict[str, Any]:
    """Time the kernel that is in use."""
    # A kernel that plans each new shape does so here.
    first = milliseconds(passes, "both_ways", 1)
    forward, both = (milliseconds(passes, method, ROUNDS) for method in ("forward", "both_ways"))
    return {
        "first_ms": first,
        "forward_ms": forward,
        "backward_ms": both - forward,
        "teraflops": statistics.fmean(one_pass.flops for one_pass in passes) / both / 1e9,
    }


def runs_on_cudnn(one: Pass) -> bool:
    with profile(activities=[ProfilerActivity.CPU]) as trace:
        one.forward()
    return any("cudnn" in operation.key for operation in trace.key_averages())


def compare(passes: list[Pass]) -> dict[str, dict[str, Any]]:
    """Return each kernel's figures, with how far its results lie from the first kernel's, or why it did not run."""
    found: dict[str, dict[str, Any]] = {}
    wanted = None
    for name, in_use in KERNELS.items():
        try:
            with in_use():
                figures = measure(passes)
                if name == "cuDNN" and not runs_on_cudnn(passes[0]):
                    raise varlen.KernelUnavailableError("torch does not give it this shape")
                results = torch.cat([tensor.flatten() for tensor in passes[0].both_ways()]).float()
        except varlen.KernelUnavailableError as error:
            found[name] = {"unavailable": str(error)}
        except RuntimeError as error:
            found[name] = {"failure": str(error).strip().partition("\n")[0]}
        else:
            wanted = results if wanted is None else wanted
            found[name] = figures | {"difference": float((results - wanted).norm() / wanted.norm())}
    return found


def _wait_for_gpu() -> None:
    if ON_GPU:
        torch.cuda.synchronize()


def main(out: Path) -> None:
    rows = []
    for shape in SHAPES:
        for seconds in shape.pass_seconds:
            passes = [Pass(shape, seconds, seed) for seed in range(PASSES)]
            for kernel, figures in compare(passes).items():
                rows.append({"recipe": shape.recipe, "pass_seconds": seconds, "kernel": kernel} | figures)
            out.write_text(json.dumps(rows), encoding="utf-8")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
