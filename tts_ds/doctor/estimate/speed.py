"""Estimates the time of each part of an update on the planned hardware, and notes what was measured or assumed."""

from collections.abc import Callable
from typing import NamedTuple

from tts_ds.doctor.checks.disk import checkpoint_bytes
from tts_ds.doctor.estimate.advice import MemoryConfig
from tts_ds.doctor.estimate.model_size import ModelSize
from tts_ds.doctor.estimate.plan import PlannedRun
from tts_ds.doctor.estimate.reading import ReadCost
from tts_ds.doctor.estimate.timing import NOTHING, Range, UpdateTime, bytes_sent
from tts_ds.doctor.results import Findings, counted

# The share of its peak that a GPU at work is assumed to reach.
_MFU = Range(0.15, 0.3, 0.45)
# The host's time in a micro-batch, from benchmarks/speed/host_time.py: for each weight tensor that no CUDA graph
# replays, and for the rest of a pass that has graphs.
_HOST_SECONDS_A_TENSOR, _HOST_SECONDS_WITH_GRAPHS = Range(1e-4, 2e-4, 4e-4), Range(0.005, 0.015, 0.04)
# Assumed gigabits a second: of a node's network, of the two links within a node, and of the storage for each node.
_NETWORK, _NVLINK, _PCIE = Range(25, 100, 1600), Range(800, 1600, 3200), Range(50, 100, 200)
_STORAGE = Range(2, 25, 100)
_BYTES_A_GIGABIT = 1e9 / 8
# Activation checkpointing adds a second forward pass to the three passes' worth of an update.
_RECOMPUTING = 4 / 3


class TimedUpdate(NamedTuple):
    """The seconds that an update took in `doctor`'s trial run, with its memory settings and number of ranks."""

    layout: MemoryConfig
    ranks: int
    update_seconds: float


class SpeedEstimator:
    """Estimates the time of an update: computing, queueing on the host, the network, the loader and the storage."""

    def __init__(self, findings: Findings, run: PlannedRun, read_cost: Callable[[], ReadCost | None]) -> None:
        self._findings, self._run, self._read_cost = findings, run, read_cost
        self._context, self._workload, self._target = run.context, run.workload, run.target
        self._flops = run.workload.flops_an_update(run.model)

    def update_time(self, layout: MemoryConfig, trial: TimedUpdate | None) -> UpdateTime | None:
        """Return an update's time for compute, network and so on, or None without a trial run or a known peak speed."""
        micro_batches, host = self._workload.micro_batches(layout.micro_batch_seconds), NOTHING
        size, slowing = self._run.size(layout), _slowing(layout)
        if trial:
            self._findings.measure(
                f"compute: {trial.update_seconds:.3g} s an update, on {counted(trial.ranks, 'rank')} here"
            )
            compute = Range.around(trial.update_seconds * slowing / _slowing(trial.layout))
        elif compute_by_operations := self._compute():
            compute, host = compute_by_operations.times(slowing), self._host_seconds(layout).times(micro_batches)
        else:
            return None
        if "offload" in layout.deepspeed and not (trial and trial.layout.deepspeed == layout.deepspeed):
            self._findings.assume("offload takes no time, so expect that run to be slower")
        sent = bytes_sent(layout.applied_to(self._context.recipe), self._target, size.trained, micro_batches)
        link = self._link(is_tried=bool(trial and trial.ranks > 1))
        network = link.dividing(sent / _BYTES_A_GIGABIT) if link else NOTHING
        return UpdateTime(compute, host, network, *self._loader_and_storage(size), on_gpu=bool(self._target.gpu))

    def _host_seconds(self, layout: MemoryConfig) -> Range:
        """Estimate the time in which the host queues one micro-batch for a GPU."""
        if self._run.uses_graphs(layout):
            outside = _HOST_SECONDS_A_TENSOR.times(self._run.size(layout).tensors_outside_stacks or 0)
            seconds, how = Range(*map(sum, zip(_HOST_SECONDS_WITH_GRAPHS, outside, strict=True))), "with"
        else:
            seconds, how = _HOST_SECONDS_A_TENSOR.times(len(list(self._run.model.parameters()))), "without"
        milliseconds = _in_words(seconds.times(1000))
        self._findings.assume(f"the host takes {milliseconds} ms to queue a micro-batch {how} CUDA graphs")
        return seconds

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
        if not (reading := self._read_cost()):
            return NOTHING, NOTHING
        recipe, target, seconds = self._context.recipe, self._target, self._workload.seconds_an_update
        workers = self._run.loader_workers
        if target.gpu:
            self._findings.assume(f"each rank's {counted(workers, 'loader worker')} have a core each, as fast as these")
        speed = Range.around(target.storage_gigabits) if target.storage_gigabits else _STORAGE.times(target.nodes)
        self._findings.assume(f"the storage gives the whole job {_in_words(speed)} Gbit/s (--storage-gbits)")
        moved = seconds * reading.stored_bytes + checkpoint_bytes(size) / recipe.checkpoint.every
        seconds_a_worker = seconds / target.ranks / workers
        waiting = Range.around(seconds_a_worker * reading.read_seconds, 0.5, 3)
        storage = Range(*map(max, speed.dividing(moved / _BYTES_A_GIGABIT), waiting))
        return Range.around(seconds_a_worker * reading.decode_seconds), storage


def _slowing(layout: MemoryConfig) -> float:
    """Return the factor by which activation checkpointing, if it is on, lengthens an update's computing."""
    return _RECOMPUTING if layout.activation_checkpointing else 1.0


def _in_words(span: Range) -> str:
    return "{1:,.4g} ({0:,.4g} to {2:,.4g})".format(*span)
