"""Measures the speed of large matrix products, which stands in for a data sheet where there is none."""

import time

import torch

_SECONDS = 0.25


def measured_flops(dtype: torch.dtype, device: torch.device) -> float:
    size = 8192 if device.type == "cuda" else 1024
    matrix, quickest, started = torch.randn(size, size, dtype=dtype, device=device), float("inf"), time.perf_counter()
    for attempt in range(10_000):
        before = time.perf_counter()
        (matrix @ matrix.T)[0, 0].item()
        # The quickest is the one that other programs disturbed least.
        quickest = min(quickest, time.perf_counter() - before)
        if attempt >= 5 and before - started > _SECONDS:
            break
    return 2 * size**3 / quickest
