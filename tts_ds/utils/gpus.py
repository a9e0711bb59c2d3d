"""The memory and the peak speed of common GPUs, from NVIDIA's data sheets."""

import re
from typing import NamedTuple


class GpuKind(NamedTuple):
    """The data sheet of one kind of GPU."""

    # A regular expression for the name that the driver gives it.
    pattern: str
    gigabytes: int
    # Dense TFLOP/s in each precision, with sums in fp32. None where the GPU lacks the precision.
    bf16: float | None
    fp16: float
    fp32: float


# The keys are what `doctor --gpu` takes. The first pattern that matches a driver's name counts.
GPU_KINDS = {
    "B200": GpuKind("B200", 180, 2250, 2250, 75),
    "H200-NVL": GpuKind("H200 NVL", 141, 835, 835, 60),
    "H200": GpuKind("G?H200", 141, 989, 989, 67),
    "H100-NVL": GpuKind("H100 NVL", 94, 835, 835, 60),
    "H100-PCIe": GpuKind("H100 PCIe", 80, 756, 756, 51),
    "H100": GpuKind("H100", 80, 989, 989, 67),
    "A100-80GB": GpuKind("A100", 80, 312, 312, 19.5),
    "A100-40GB": GpuKind("A100", 40, 312, 312, 19.5),
    "A40": GpuKind("A40", 48, 149.7, 149.7, 37.4),
    "A10": GpuKind("A10", 24, 125, 125, 31.2),
    "L40S": GpuKind("L40S", 48, 362, 362, 91.6),
    "L4": GpuKind("L4", 24, 121, 121, 30.3),
    "RTX-4090": GpuKind("RTX 4090$", 24, 165.2, 165.2, 82.6),
    "RTX-3090": GpuKind("RTX 3090$", 24, 71, 71, 35.6),
    "V100-32GB": GpuKind("V100-SXM2", 32, None, 125, 15.7),
    "V100-16GB": GpuKind("V100-SXM2", 16, None, 125, 15.7),
    "V100-PCIe": GpuKind("V100-PCIE", 16, None, 112, 14),
    "T4": GpuKind("T4", 16, None, 65, 8.1),
}


def known_teraflops(gpu_name: str, precision: str) -> float | None:
    """Return a GPU's peak TFLOP/s in a precision, or None if it is unknown.

    The name is a key of GPU_KINDS, or the one that the driver gives.
    """
    kinds = [gpu_name] if gpu_name in GPU_KINDS else kinds_of(gpu_name)
    return getattr(GPU_KINDS[kinds[0]], precision) if kinds else None


def kinds_of(driver_name: str) -> list[str]:
    """Return the keys of GPU_KINDS that a driver's name stands for. Several differ only in their memory."""
    # A MIG instance has only a slice of its GPU.
    if "MIG" in driver_name:
        return []
    for first in GPU_KINDS.values():
        if re.search(rf"\b{first.pattern}\b", driver_name):
            return [name for name, kind in GPU_KINDS.items() if kind.pattern == first.pattern]
    return []
