"""Computes model FLOPs utilisation (MFU): the model's useful operations a second, over the hardware's peak."""

import torch

from tts_ds.distributed.world import World
from tts_ds.train.callbacks import Callback, UpdateResult
from tts_ds.utils.gpus import known_teraflops


class Throughput(Callback):
    """Adds the hours of audio trained in an hour, and the MFU, to each update's metrics."""

    def __init__(self, peak_teraflops: float | None) -> None:
        self._peak = peak_teraflops

    def on_update_end(self, result: UpdateResult) -> None:
        line = result.metrics
        line["audio_hours_per_hour"] = line["audio_seconds"] / line["seconds"]
        is_known = self._peak and line["flops"] is not None
        line["peak_share"] = line["flops"] / 1e12 / line["seconds"] / self._peak if is_known else None


def peak_teraflops(world: World, precision: str, stated: float | None) -> float | None:
    """Return the peak TFLOP/s of all ranks together, or None if any rank's is unknown.

    Every rank calls this. `stated` is the user's figure for one rank.
    """
    is_tf32 = precision == "fp32" and torch.backends.cuda.matmul.fp32_precision == "tf32"
    name = torch.cuda.get_device_name(world.device) if world.device.type == "cuda" and not is_tf32 else ""
    peaks = world.gather(stated or known_teraflops(name, precision))
    return sum(filter(None, peaks)) if all(peaks) else None
