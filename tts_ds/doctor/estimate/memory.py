"""Adds up the peak memory of one rank. docs/reference/performance.md explains the arithmetic."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

from tts_ds.config.schema import Recipe
from tts_ds.doctor.estimate.model_size import ModelSize
from tts_ds.train.engine.config import DeepSpeedConfig
from tts_ds.train.engine.precision import DTYPES

_FP32 = 4
# At stage 0 DeepSpeed copies this many gradient elements at once to sum them, whatever its configuration says.
_STAGE_0_BUCKET = 500_000_000

# (a field of `Memory`, its bytes, whether it is on the host even where there is a GPU)
_Item = tuple[str, float, bool]


@dataclass(frozen=True)
class Memory:
    """The bytes that a rank needs on one device, a GPU or the host, by what they are for."""

    # Held all the time.
    process: int = 0
    weights: int = 0
    masters: int = 0
    moments: int = 0
    ema: int = 0
    kept_gradients: int = 0
    # During an update.
    gradients: int = 0
    buckets: int = 0
    activations: int = 0
    # Between two updates: the plain copy for validation losses and probes.
    evaluation: int = 0
    # During an update or an evaluation: a checkpoint on its way from a GPU to the disk.
    saving: int = 0
    # At the start: the fp32 weights as they are built or read.
    starting: int = 0

    @property
    def held(self) -> int:
        return self.process + self.weights + self.masters + self.moments + self.ema + self.kept_gradients

    @property
    def update(self) -> int:
        return self.gradients + self.buckets + self.activations

    @property
    def peak(self) -> int:
        return self.held + max(self.starting, self.saving + max(self.update, self.evaluation))


@dataclass(frozen=True)
class RankMemory:
    """The memory that a rank needs on its host, and on its GPU if it has one."""

    host: Memory
    gpu: Memory | None


@dataclass(frozen=True)
class Machine:
    """The number of ranks, and the memory that each takes before it has a model."""

    ranks: int
    # Measured by the caller: what a rank's process takes before it has a model.
    process_bytes: int
    # What the CUDA context takes on the rank's GPU. None where it trains on the CPU.
    gpu_process_bytes: int | None = None


def rank_memory(
    recipe: Recipe, size: ModelSize, precision: str, machine: Machine, micro_batch_audio: float | None = None
) -> RankMemory:
    """Return the memory that one rank needs to train a model of some size with a recipe.

    `precision` must not be `auto`. `micro_batch_audio` is the seconds in the largest micro-batch, if they are known.
    """
    on_gpu = machine.gpu_process_bytes is not None
    host = defaultdict(int, process=machine.process_bytes)
    gpu = defaultdict(int, process=machine.gpu_process_bytes or 0)
    arithmetic = _Arithmetic(recipe, size, precision, machine.ranks, on_gpu)
    for part, amount, is_on_host in arithmetic.items(micro_batch_audio):
        (gpu if on_gpu and not is_on_host else host)[part] += round(amount)
    return RankMemory(Memory(**host), Memory(**gpu) if on_gpu else None)


class _Arithmetic:
    """Lists what a rank holds under a recipe's ZeRO stage, precision and offload."""

    def __init__(self, recipe: Recipe, size: ModelSize, precision: str, ranks: int, on_gpu: bool) -> None:
        self._recipe, self._size, self._ranks, self._on_gpu = recipe, size, ranks, on_gpu
        self._zero = DeepSpeedConfig(recipe.train.deepspeed)
        self._width = DTYPES[precision].itemsize
        self._is_half = precision != "fp32"
        self._reduces_in_place = self._zero.reduces_in_place(precision)
        self._local = size.trained / ranks
        self._seconds = recipe.data.batch_seconds / ranks

    def items(self, micro_batch_audio: float | None) -> Iterator[_Item]:
        recipe, size, stage = self._recipe, self._size, self._zero.stage
        yield from self._state()
        yield from self._gradients()
        yield "buckets", self._buckets(), False
        seconds = micro_batch_audio or min(self._seconds, recipe.train.micro_batch_seconds)
        yield "activations", size.activations(seconds), False
        if recipe.monitor.enabled or recipe.train.held_out_every:
            streamed = size.streamed if stage == 3 and self._ranks > 1 else 0
            yield "evaluation", _FP32 * (size.parameters - streamed), False
        if self._on_gpu and not self._zero.offloads_optimizer:
            yield "saving", 4 * _FP32 * self._local, True
        if stage == 3:
            yield "starting", _FP32 * size.parameters / self._ranks, True
        elif self._on_gpu or self._is_half:
            yield "starting", _FP32 * size.parameters, True

    def _state(self) -> Iterator[_Item]:
        """Yield the weights, their fp32 masters, the optimizer's moments and the EMA."""
        size, stage, offloads = self._size, self._zero.stage, self._zero.offloads_optimizer
        frozen, stepped = size.parameters - size.trained, self._local if stage else size.trained
        yield "weights", self._width * (self._local if stage == 3 else size.trained), self._zero.offloads_weights
        on_other_ranks = size.frozen_in_parts * (1 - 1 / self._ranks) if stage == 3 else 0
        yield "weights", self._width * (frozen - on_other_ranks), False
        # In fp32, stages 0 and 3 step the weights themselves.
        if self._is_half or offloads or stage in (1, 2):
            yield "masters", _FP32 * stepped, offloads
        if offloads and stage < 3:
            # New weights wait here, in the run's precision, for their way to the device.
            yield "masters", self._width * self._local, True
        yield "masters", _FP32 * frozen / self._ranks, True
        yield "moments", 2 * _FP32 * stepped, offloads
        if self._recipe.train.ema_decay:
            yield "ema", _FP32 * self._local, offloads

    def _gradients(self) -> Iterator[_Item]:
        """Yield the gradients, both those that last for one update and those that DeepSpeed keeps."""
        stage, offloads = self._zero.stage, self._zero.offloads_optimizer
        whole, local = self._size.trained, _FP32 * self._local
        if offloads:
            yield "kept_gradients", local, True
        if self._reduces_in_place:
            yield "gradients", self._width * min(whole, self._zero.buckets(whole).gather), False
        elif stage < 2:
            yield "gradients", self._width * whole, False
        if stage == 0:
            if self._is_half:
                yield "gradients", _FP32 * whole, False
        elif stage == 3:
            yield "kept_gradients", local, offloads
        elif self._is_half:
            yield ("kept_gradients", _FP32 * whole, False) if stage == 1 else ("gradients", local, False)
        elif offloads:
            yield "kept_gradients", local, True
        else:
            # At stage 2, each micro-batch after the first has a fraction of its own until it is added to the sum.
            accumulates = stage == 2 and self._seconds > self._recipe.train.micro_batch_seconds
            yield "gradients", 2 * local if accumulates else local, False

    def _buckets(self) -> float:
        """Return the bytes of the buffers in which gradients and weights travel between ranks."""
        trained, stage = self._size.trained, self._zero.stage
        widened = _FP32 if self._is_half and self._zero.reduces_in_fp32 else 0
        if stage == 0:
            return (self._width + widened) * min(trained, _STAGE_0_BUCKET)
        if self._reduces_in_place and self._on_gpu:
            return 0
        buckets = self._zero.buckets(trained)
        # One fills, a copy of it travels, and with overlap the next fills meanwhile.
        copies = 3 if self._zero.overlaps(self._on_gpu) else 2
        reducing = buckets.reduce * (self._width * copies + widened)
        if stage == 3:
            return reducing + self._width * min(trained, buckets.live + buckets.prefetch)
        # The step flattens its share of a group's gradient, and gloo gathers the group through a copy.
        group = min(trained, buckets.gather)
        return max(reducing, _FP32 * group / self._ranks, 0 if self._on_gpu else self._width * group)
