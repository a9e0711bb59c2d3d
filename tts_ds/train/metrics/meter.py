"""Measures an update's speed and memory. docs/reference/files-and-metrics.md explains each metric."""

import math
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch

from tts_ds.batch import Batch
from tts_ds.contract import Step, TrainableModel
from tts_ds.distributed.world import World
from tts_ds.utils import host_memory


class Meter:
    """The time, work and memory of one rank in one update. `metrics` reads the sum of all ranks' `numbers`."""

    def __init__(self, world: World, zero_stage: int, waited_seconds: float) -> None:
        self._world = world
        self._waited_seconds = self._local_seconds = waited_seconds
        self._flops = self._real_frames = self._computed_frames = 0.0
        self._events: list[tuple[torch.cuda.Event, torch.cuda.Event]] = []
        # At stage 3 a micro-batch waits for the other ranks' parameters, and a waiting thread uses no processor time.
        self._clock = time.thread_time if zero_stage == 3 else time.perf_counter

    @contextmanager
    def local_work(self) -> Iterator[None]:
        """Time work that needs no other rank. A GPU times itself, as the host only queues its work."""
        if self._world.device.type == "cuda":
            start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
            start.record()
            yield
            end.record()
            self._events.append((start, end))
        else:
            started = self._clock()
            yield
            self._local_seconds += self._clock() - started

    def count(self, model: TrainableModel, batch: Batch, step: Step, weight: float) -> None:
        """Add a micro-batch's operations and frames. `weight` is 0 for a dummy, which does no useful work."""
        flops, frames = model.flops(batch, step), int(batch.frame_lengths.sum())
        self._flops += math.nan if flops is None else flops * weight
        self._real_frames += frames * weight
        self._computed_frames += frames if model.packs_clips else len(batch) * int(batch.frame_lengths.max())

    def numbers(self) -> list[float]:
        """Return this rank's measurements, laid out so that a sum over the ranks keeps each rank's in its own column.

        Call it once the last backward pass is queued, so that a GPU stays busy while this waits for its timers.
        """
        local_seconds = self._local_seconds
        for start, end in self._events:
            end.synchronize()
            local_seconds += start.elapsed_time(end) / 1000
        local = self._waited_seconds, local_seconds, _peak_bytes(self._world.device), self._computed_frames
        by_rank = np.zeros((len(local), self._world.size))
        by_rank[:, self._world.rank] = local
        return [self._flops, self._real_frames, *by_rank.ravel().tolist()]

    @staticmethod
    def metrics(totals: Sequence[float]) -> dict[str, Any]:
        """Turn the sum of all ranks' `numbers` into the update's metrics of speed and memory."""
        flops, real_frames, *by_rank = totals
        waited_seconds, local_seconds, peak_bytes, computed_frames = np.reshape(by_rank, (4, -1))
        slowest, pace = int(local_seconds.argmax()), local_seconds / computed_frames
        others = np.median(np.delete(pace, slowest)) if len(pace) > 1 else 0
        return {
            "flops": None if math.isnan(flops) else flops,
            "data_wait_seconds": float(waited_seconds.max()),
            "padding_share": 1 - real_frames / float(computed_frames.sum()),
            "peak_memory_gigabytes": float(peak_bytes.max()) / 1e9,
            "slowest_rank": slowest,
            "slowest_rank_excess": float(local_seconds.max() / local_seconds.mean() - 1)
            if local_seconds.any()
            else 0.0,
            "slowest_rank_pace": float(pace[slowest] / others) if others else 1.0,
        }


def _peak_bytes(device: torch.device) -> int:
    if device.type == "cuda":
        return torch.cuda.max_memory_allocated(device)
    return host_memory.peak_bytes()
