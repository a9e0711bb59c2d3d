"""Estimates the time of each part of an update on the planned hardware, and notes what was measured or assumed."""

import math
import time
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

from tts_ds.contract import TrainableModel
from tts_ds.data.loading.fetch import Damage, SpanReader
from tts_ds.doctor.checks.disk import checkpoint_bytes
from tts_ds.doctor.estimate.advice import MemoryConfig
from tts_ds.doctor.estimate.hardware import Hardware
from tts_ds.doctor.estimate.model_size import ModelSize
from tts_ds.doctor.estimate.timing import NOTHING, Range, UpdateTime, bytes_sent
from tts_ds.doctor.estimate.workload import Workload
from tts_ds.doctor.results import Findings, counted
from tts_ds.errors import ExplainedError
from tts_ds.train.start.context import TrainingContext

# The share of its peak that a GPU at work is assumed to reach.
_MFU = Range(0.15, 0.3, 0.45)
# The host's time for each weight tensor in a micro-batch without CUDA graphs, from benchmarks/speed/host_time.py.
_HOST_SECONDS = Range(1e-4, 2e-4, 4e-4)
# Assumed gigabits a second: of a node's network, of the two links within a node, and of the whole job's storage.
_NETWORK, _NVLINK, _PCIE = Range(25, 100, 1600), Range(800, 1600, 3200), Range(50, 100, 200)
_STORAGE = Range(2, 10, 100)
_BYTES_A_GIGABIT = 1e9 / 8
# Activation checkpointing adds a second forward pass to the three passes' worth of an update.
_RECOMPUTING = 4 / 3
_WORKERS = 6
_TIMED_CLIPS, _RETRY_SECONDS = 16, 15
_LEAST_BUSY = 0.5


class TimedUpdate(NamedTuple):
    """The seconds that an update took in `doctor`'s trial run, with its memory settings and number of ranks."""

    layout: MemoryConfig
    ranks: int
    update_seconds: float


class _ReadCost(NamedTuple):
    """The time to read and to decode one second of audio, and the bytes in which it is stored."""

    read_seconds: float
    decode_seconds: float
    stored_bytes: float


class SpeedEstimator:
    """Estimates the time of an update: computing, queueing on the host, the network, the loader and the storage."""

    def __init__(
        self, findings: Findings, context: TrainingContext, workload: Workload, target: Hardware, model: TrainableModel
    ) -> None:
        self._findings, self._context, self._workload, self._target = findings, context, workload, target
        self._flops, self._tensors = workload.flops_an_update(model), len(list(model.parameters()))

    def update_time(self, layout: MemoryConfig, size: ModelSize, trial: TimedUpdate | None) -> UpdateTime | None:
        """Return an update's time for compute, network and so on, or None without a trial run or a known peak speed."""
        micro_batches, host = self._workload.micro_batches(layout.micro_batch_seconds), NOTHING
        slowing = _slowing(layout)
        if trial:
            self._findings.measure(
                f"compute: {trial.update_seconds:.3g} s an update, on {counted(trial.ranks, 'rank')} here"
            )
            compute = Range.around(trial.update_seconds * slowing / _slowing(trial.layout))
        elif compute_by_operations := self._compute():
            compute, host = compute_by_operations.times(slowing), _HOST_SECONDS.times(self._tensors * micro_batches)
            milliseconds = _HOST_SECONDS.times(1000 * self._tensors)
            self._findings.assume(f"the host takes {_in_words(milliseconds)} ms to queue a micro-batch")
        else:
            return None
        if "offload" in layout.deepspeed and not (trial and trial.layout.deepspeed == layout.deepspeed):
            self._findings.assume("offload takes no time, so expect that run to be slower")
        sent = bytes_sent(layout.applied_to(self._context.recipe), self._target, size.trained, micro_batches)
        link = self._link(is_tried=bool(trial and trial.ranks > 1))
        network = link.dividing(sent / _BYTES_A_GIGABIT) if link else NOTHING
        return UpdateTime(compute, host, network, *self._loader_and_storage(size), on_gpu=bool(self._target.gpu))

    def warn_if_idle(self, found: UpdateTime) -> None:
        """Warn if the devices would compute for less than half of an update, and say what would help."""
        total, ranks, bottleneck = found.total().likely, self._target.ranks, found.bottleneck()
        if (busy := found.compute.likely / total) >= _LEAST_BUSY or not (self._target.gpu or ranks > 1):
            return
        # The host's and the network's time stay as they are when a rank has more to compute.
        factor = math.ceil((total - found.compute.likely) / found.compute.likely)
        fewer = f", or use {max(1, ranks // factor)} in place of {ranks}" if ranks > 1 else ""
        fixes = {
            "loader": "Raise data.workers, and give each rank as many cores.",
            "storage": "Put the shards on faster storage, raise data.neighbours, or set data.cache_gigabytes.",
        }
        larger = f"Raise data.batch_seconds to about {factor * self._context.recipe.data.batch_seconds:,.0f}{fewer}."
        waited_for = max((part for part in found.parts() if part != "compute"), key=found.parts().__getitem__)
        self._findings.warn(
            "speed",
            f"The {'GPUs' if self._target.gpu else 'ranks'} would sit idle {1 - busy:.0%} of the time, mostly waiting "
            f"for the {waited_for}. {fixes.get(bottleneck, larger)}",
        )

    def _compute(self) -> Range | None:
        """Estimate an update's computing time from the model's operations and the GPU's peak, if both are known."""
        gpu, settings = self._target.gpu, self._context.recipe.train
        teraflops = gpu and (settings.peak_teraflops or gpu.teraflops(self._target.precision(settings.precision)))
        if not (teraflops and self._flops):
            other = ", or train.peak_teraflops" if gpu and self._flops else ""
            self._findings.assume(f"a duration needs a trial on the planned kind of device{other}")
            return None
        self._findings.assume(
            f"a GPU at work reaches {_in_words(_MFU.times(100))} percent of its {teraflops:g} TFLOP/s"
        )
        return _MFU.dividing(self._flops / (self._target.ranks * (1 - self._workload.idle_share) * teraflops * 1e12))

    def _link(self, is_tried: bool) -> Range | None:
        """Return the slowest link's Gbit/s between ranks. None if there is none, or `doctor`'s trial run timed it."""
        target = self._target
        if target.nodes > 1 and target.network_gigabits:
            self._findings.assume(f"a node's network carries {target.network_gigabits:g} Gbit/s, as given")
            return Range.around(target.network_gigabits, 0.7, 1.05)
        if target.nodes > 1:
            self._findings.assume(
                f"each of {target.nodes} nodes has {_in_words(_NETWORK)} Gbit/s of network; "
                "measure it with `srun python -m tts_ds.doctor.link`, and give --network-gbits"
            )
            return _NETWORK
        if is_tried or target.ranks == 1 or not target.gpu:
            return None
        link = _NVLINK if target.gpu.has_nvlink else _PCIE
        self._findings.assume(f"the GPUs exchange {_in_words(link)} Gbit/s")
        return link

    def _loader_and_storage(self, size: ModelSize) -> tuple[Range, Range]:
        """Return the seconds of decoding and the seconds of reading that an update needs."""
        if not (reading := self._read_cost):
            return NOTHING, NOTHING
        recipe, target, seconds = self._context.recipe, self._target, self._workload.seconds_an_update
        workers = max(1, _WORKERS if recipe.data.workers is None else recipe.data.workers) if target.gpu else 1
        if target.gpu:
            self._findings.assume(f"each rank's {counted(workers, 'loader worker')} have a core each, as fast as these")
        speed = Range.around(target.storage_gigabits) if target.storage_gigabits else _STORAGE
        self._findings.assume(f"the storage gives the whole job {_in_words(speed)} Gbit/s (--storage-gbits)")
        moved = seconds * reading.stored_bytes + checkpoint_bytes(size) / recipe.checkpoint.every
        seconds_a_worker = seconds / target.ranks / workers
        waiting = Range.around(seconds_a_worker * reading.read_seconds, 0.5, 3)
        storage = Range(*map(max, speed.dividing(moved / _BYTES_A_GIGABIT), waiting))
        return Range.around(seconds_a_worker * reading.decode_seconds), storage

    @cached_property
    def _read_cost(self) -> _ReadCost | None:
        """The cost of reading a few clips without a cache. A first decoding, which loads libraries, is not timed."""
        loader, data = self._context.loader, self._context.recipe.data
        data = replace(data, retry_seconds=min(data.retry_seconds, _RETRY_SECONDS), cache_gigabytes=0)
        reader = loader.reader.including(set())
        reader.spans = SpanReader(loader.sampler.sources, data, reader.spans.indexes)
        sampled = loader.sampler.update(self._workload.first_update)[:_TIMED_CLIPS]
        try:
            started = time.perf_counter()
            spans, reading = reader.spans.read(sampled), time.perf_counter() - started
            reader.read_whole(sampled)
            started = time.process_time()
            reader.read_whole(sampled)
        except ExplainedError:
            self._findings.assume("the loader and the storage keep up; their clips could not all be read")
            return None
        audio, decoding = int(sampled.milliseconds.sum()) / 1000, max(1e-6, time.process_time() - started)
        self._findings.measure(f"loader: a core here decodes {audio / decoding:,.0f} times real time")
        self._findings.measure(f"storage: one reader here got {counted(len(spans), 'clip')} in {1000 * reading:.3g} ms")
        stored = sum(len(span) for span in spans if not isinstance(span, Damage))
        return _ReadCost(reading / audio, decoding / audio, stored / audio)


def _slowing(layout: MemoryConfig) -> float:
    """Return the factor by which activation checkpointing, if it is on, lengthens an update's computing."""
    return _RECOMPUTING if layout.activation_checkpointing else 1.0


def _in_words(span: Range) -> str:
    return "{1:,.4g} ({0:,.4g} to {2:,.4g})".format(*span)
