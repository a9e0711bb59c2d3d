"""The most floating-point operations a second that a job's hardware can do."""

import re
import time
from dataclasses import dataclass

import torch

from tts_ds.distributed import World
from tts_ds.train.precision import DTYPES

# Dense TFLOP/s from NVIDIA's data sheets, with sums in fp32: bf16, fp16, fp32. The first match of a name counts.
_KNOWN_GPUS: dict[str, tuple[float | None, float, float]] = {
    "B200": (2250, 2250, 75),
    "H[12]00 NVL": (835, 835, 60),
    "H100 PCIe": (756, 756, 51),
    "H100|G?H200": (989, 989, 67),
    "A100": (312, 312, 19.5),
    "A40": (149.7, 149.7, 37.4),
    "A10": (125, 125, 31.2),
    "L40S": (362, 362, 91.6),
    "L4": (121, 121, 30.3),
    "RTX 4090$": (165.2, 165.2, 82.6),
    "RTX 3090$": (71, 71, 35.6),
    "V100-SXM2": (None, 125, 15.7),
    "V100-PCIE": (None, 112, 14),
    "T4": (None, 65, 8.1),
}
_WINDOWS, _WINDOW_SECONDS = 5, 0.05
_PRODUCT_SECONDS = 0.001
_LARGEST_MATRIX = 8192


@dataclass(frozen=True)
class Peak:
    teraflops: float  # of all ranks together
    source: str


_measured: dict[str, Peak] = {}


def find_peak(world: World, precision: str, stated_teraflops: float | None) -> Peak:
    """Every rank calls this. `stated_teraflops` is for one rank."""
    if stated_teraflops:
        return Peak(stated_teraflops * world.size, "from train.peak_teraflops")
    # By the device's identity, so that a GPU counts once however many ranks use it.
    listed = dict(world.gather(_listed(world.device, precision)))
    if all(listed.values()):
        return Peak(sum(filter(None, listed.values())), "from the data sheet")
    if precision not in _measured:
        _measured[precision] = Peak(_measure(world, DTYPES[precision]), "measured")
    return _measured[precision]


def known_teraflops(gpu_name: str, precision: str) -> float | None:
    if "MIG" in gpu_name:
        return None
    for pattern, peaks in _KNOWN_GPUS.items():
        if re.search(rf"\b({pattern})\b", gpu_name):
            return peaks[("bf16", "fp16", "fp32").index(precision)]
    return None


def _listed(device: torch.device, precision: str) -> tuple[str, float | None]:
    if device.type != "cuda" or (precision == "fp32" and torch.backends.cuda.matmul.fp32_precision == "tf32"):
        return "", None
    gpu = torch.cuda.get_device_properties(device)
    return str(gpu.uuid), known_teraflops(gpu.name, precision)


def _measure(world: World, dtype: torch.dtype) -> float:
    """All ranks multiply matrices at once, so that those that share cores or a device share its speed too."""
    product = _Product(64, dtype, world.device)
    while product.size < _LARGEST_MATRIX and min(product.run() for _ in range(3)) < _PRODUCT_SECONDS:
        product = _Product(2 * product.size, dtype, world.device)
    world.totals([0])
    started = last = time.perf_counter()
    rates = []
    for window in range(1, _WINDOWS + 1):
        count, opened = 0, last
        while not count or last < started + window * _WINDOW_SECONDS:
            product.run()
            count, last = count + 1, time.perf_counter()
        rates.append(count * 2 * product.size**3 / (last - opened) / 1e12)
    # The best window is the one that other programs disturbed least.
    return max(world.totals(rates))


class _Product:
    def __init__(self, size: int, dtype: torch.dtype, device: torch.device) -> None:
        self.size = size
        self._matrix = torch.randn(size, size, dtype=dtype, device=device, generator=torch.Generator(device))
        self._result = torch.empty_like(self._matrix)

    def run(self) -> float:
        """The seconds that it took."""
        started = time.perf_counter()
        torch.mm(self._matrix, self._matrix.T, out=self._result)
        if self._result.is_cuda:
            torch.cuda.synchronize(self._result.device)
        return time.perf_counter() - started
