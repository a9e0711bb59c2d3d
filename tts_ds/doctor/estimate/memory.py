"""The arithmetic of one rank's peak memory. docs/reference/performance.md explains it."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

from tts_ds.config.schema import Recipe
from tts_ds.doctor.estimate.model_size import ModelSize
from tts_ds.train.engine.config import DeepSpeedConfig
from tts_ds.train.engine.precision import DTYPES

_FP32 = 4
# In elements. At stage 0 DeepSpeed copies this many gradients to sum them, whatever its configuration says.
_STAGE_0_BUCKET = 500_000_000

# (a field of `Memory`, its bytes, whether it is on the host even where there is a GPU)
_Item = tuple[str, float, bool]


@dataclass(frozen=True)
class Memory:
    """Bytes in one place: a GPU, or the host."""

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
    # Beside either: a checkpoint on its way from a GPU to the disk.
    saving: int = 0
    # Before all else: the fp32 weights as they are built or read.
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
    host: Memory
    gpu: Memory | None


@dataclass(frozen=True)
class Machine:
    ranks: int
    # Measured by the caller: what a rank's process takes before it has a model.
    process_bytes: int
    # The same on its GPU, for the CUDA context. None where it trains on the CPU.
    gpu_process_bytes: int | None = None


def rank_memory(
    recipe: Recipe, size: ModelSize, precision: str, machine: Machine, micro_batch_audio: float | None = None
) -> RankMemory:
    """`precision` is not `auto`. `micro_batch_audio` is the seconds in the largest micro-batch, if known."""
    on_gpu = machine.gpu_process_bytes is not None
    host, gpu = (
        defaultdict(int, process=machine.process_bytes),
        defaultdict(int, process=machine.gpu_process_bytes or 0),
    )
    for part, amount, is_on_host in _Arithmetic(recipe, size, precision, machine.ranks, on_gpu).items(
        micro_batch_audio
    ):
        (gpu if on_gpu and not is_on_host else host)[part] += round(amount)
    return RankMemory(Memory(**host), Memory(**gpu) if on_gpu else None)


class _Arithmetic:
    def __init__(self, recipe: Recipe, size: ModelSize, precision: str, ranks: int, on_gpu: bool) -> None:
        self._recipe, self._size, self._ranks, self._on_gpu = recipe, size, ranks, on_gpu
        self._zero = DeepSpeedConfig(recipe.train.deepspeed)
        self._width = DTYPES[precision].itemsize
        self._is_half = precision != "fp32"
        self._reduces_in_place = self._zero.reduces_in_place(precision)
        self._own = size.trained / ranks
        self._seconds = recipe.data.batch_seconds / ranks

    def items(self, micro_batch_audio: float | None) -> Iterator[_Item]:
        recipe, size, stage = self._recipe, self._size, self._zero.stage
        yield from self._state()
        yield from self._gradients()
        yield "buckets", self._buckets(), False
        yield (
            "activations",
            size.activations(micro_batch_audio or min(self._seconds, recipe.train.micro_batch_seconds)),
            False,
        )
        if recipe.monitor.enabled or recipe.train.held_out_every:
            yield "evaluation", _FP32 * (size.parameters - size.streamed * (stage == 3 and self._ranks > 1)), False
        if self._on_gpu and not self._zero.offloads_optimizer:
            yield "saving", 4 * _FP32 * self._own, True
        if stage == 3:
            yield "starting", _FP32 * size.parameters / self._ranks, True
        elif self._on_gpu or self._is_half:
            yield "starting", _FP32 * size.parameters, True

    def _state(self) -> Iterator[_Item]:
        size, stage, offloads = self._size, self._zero.stage, self._zero.offloads_optimizer
        frozen, stepped = size.parameters - size.trained, self._own if stage else size.trained
        yield "weights", self._width * (self._own if stage == 3 else size.trained), self._zero.offloads_weights
        yield "weights", self._width * (frozen - size.frozen_in_parts * (1 - 1 / self._ranks) * (stage == 3)), False
        # In fp32, stages 0 and 3 step the weights themselves.
        if self._is_half or offloads or stage in (1, 2):
            yield "masters", _FP32 * stepped, offloads
        if offloads and stage < 3:
            # New weights wait here, in the run's precision, for their way to the device.
            yield "masters", self._width * self._own, True
        yield "masters", _FP32 * frozen / self._ranks, True
        yield "moments", 2 * _FP32 * stepped, offloads
        yield "ema", _FP32 * self._own * bool(self._recipe.train.ema_decay), offloads

    def _gradients(self) -> Iterator[_Item]:
        stage, offloads = self._zero.stage, self._zero.offloads_optimizer
        whole, own = self._size.trained, _FP32 * self._own
        if offloads:
            yield "kept_gradients", own, True
        if self._reduces_in_place:
            yield "gradients", self._width * min(whole, self._zero.buckets(whole).gather), False
        elif stage < 2:
            yield "gradients", self._width * whole, False
        if stage == 0:
            yield "gradients", _FP32 * whole * self._is_half, False
        elif stage == 3:
            yield "kept_gradients", own, offloads
        elif self._is_half:
            yield ("kept_gradients", _FP32 * whole, False) if stage == 1 else ("gradients", own, False)
        elif offloads:
            yield "kept_gradients", own, True
        else:
            # At stage 2, each micro-batch after the first has a fraction of its own until it is added to the sum.
            accumulates = stage == 2 and self._seconds > self._recipe.train.micro_batch_seconds
            yield "gradients", own * (1 + accumulates), False

    def _buckets(self) -> float:
        trained, stage = self._size.trained, self._zero.stage
        widened = _FP32 * (self._is_half and self._zero.reduces_in_fp32)
        if stage == 0:
            return (self._width + widened) * min(trained, _STAGE_0_BUCKET)
        if self._reduces_in_place and self._on_gpu:
            return 0
        buckets = self._zero.buckets(trained)
        # One fills, a copy of it travels, and with overlap the next fills meanwhile.
        reducing = buckets.reduce * (self._width * (2 + self._zero.overlaps(self._on_gpu)) + widened)
        if stage == 3:
            return reducing + self._width * min(trained, buckets.live + buckets.prefetch)
        # The step flattens its share of a group's gradient, and gloo gathers the group through a copy.
        group = min(trained, buckets.gather)
        return max(reducing, _FP32 * group / self._ranks, self._width * group * (not self._on_gpu))
