"""Estimates a run's memory for each ZeRO stage, micro-batch and checkpointing, and advises the fastest that fits."""

import copy
import math
import shlex
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cache, cached_property
from itertools import takewhile
from typing import Self

import psutil

from tts_ds.config.schema import Recipe
from tts_ds.doctor.estimate.hardware import Hardware
from tts_ds.doctor.estimate.memory import Machine, RankMemory, rank_memory
from tts_ds.doctor.estimate.model_size import ModelSize
from tts_ds.doctor.estimate.workload import Workload
from tts_ds.train.start.context import TrainingContext
from tts_ds.utils.malloc import return_freed_memory

# Advice leaves room for a run that takes a quarter more than the arithmetic says.
SAFE_SHARE = 0.8
# In smaller micro-batches than this a GPU waits for the host, so a higher ZeRO stage costs less time.
_FULL_MICRO_BATCH_SECONDS = 50
_ROUND_NUMBERS = [step * scale for scale in (1, 10, 100, 1000) for step in (1, 1.5, 2, 2.5, 3, 4, 5, 6, 8)]
# Pairs of a DeepSpeed configuration and activation checkpointing, from the fastest to the one with the least memory.
_LADDER = [(name, recomputes) for recomputes in (False, True) for name in ("zero1", "zero2", "zero3")]
_OFFLOADS = [("zero2-offload", False), ("zero2-offload", True), ("zero3-offload", True)]


@dataclass(frozen=True)
class MemoryConfig:
    """A run's ZeRO setting, micro-batch and activation checkpointing, which change its cost but not its result."""

    deepspeed: str
    micro_batch_seconds: float
    activation_checkpointing: bool

    @classmethod
    def of(cls, recipe: Recipe) -> Self:
        return cls(recipe.train.deepspeed, recipe.train.micro_batch_seconds, recipe.train.activation_checkpointing)

    def applied_to(self, recipe: Recipe) -> Recipe:
        return replace(recipe, train=replace(recipe.train, **vars(self)))

    def overrides(self) -> list[str]:
        return [
            f"train.deepspeed={self.deepspeed}",
            f"train.micro_batch_seconds={self.micro_batch_seconds:g}",
            f"train.activation_checkpointing={str(self.activation_checkpointing).lower()}",
        ]

    def __str__(self) -> str:
        return shlex.join(self.overrides())


class Adviser:
    """Estimates a run's memory by ZeRO stage, micro-batch and checkpointing, and picks the fastest that fits."""

    def __init__(self, context: TrainingContext, workload: Workload) -> None:
        self._context, self._workload = context, workload
        self._sizes = cache(self._watch_model)
        # The factor on every estimate. A trial that took more memory than the arithmetic said raises it.
        self.excess = 1.0

    def for_workload(self, context: TrainingContext, workload: Workload) -> "Adviser":
        """Return an adviser for other batches of the same model, which need not be measured again."""
        other = copy.copy(self)
        other._context, other._workload = context, workload
        return other

    def size(self, hardware: Hardware, recomputes: bool) -> ModelSize:
        """Return the model's parameters and activations on some hardware, with or without activation checkpointing."""
        is_half = hardware.precision(self._context.recipe.train.precision) != "fp32"
        return self._sizes("bf16" if is_half else "fp32", recomputes)

    def memory(self, layout: MemoryConfig, hardware: Hardware) -> RankMemory:
        """Return a rank's calculated memory. Like `peak_memory_gigabytes`, it leaves out the CUDA context."""
        recipe = layout.applied_to(self._context.recipe)
        return rank_memory(
            recipe,
            self.size(hardware, layout.activation_checkpointing),
            hardware.precision(recipe.train.precision),
            Machine(hardware.ranks, self._process_bytes, 0 if hardware.gpu else None),
            self._workload.micro_batch_audio(layout.micro_batch_seconds),
        )

    def peak(self, layout: MemoryConfig, hardware: Hardware) -> float:
        """Return the most bytes that a rank needs on the device that it trains on."""
        memory = self.memory(layout, hardware)
        return (memory.gpu or memory.host).peak * self.excess

    def fits(self, layout: MemoryConfig, hardware: Hardware, share: float = 1.0) -> bool:
        """Return whether a run with these memory settings needs at most `share` of device and host memory."""
        host_fits = self.memory(layout, hardware).host.peak <= share * (hardware.host_bytes or math.inf)
        return host_fits and self.peak(layout, hardware) <= share * hardware.room_bytes

    def advise(self, hardware: Hardware, most_seconds: float = math.inf) -> MemoryConfig | None:
        """Return the fastest ZeRO and batch settings that hold a full micro-batch, or else that hold the longest clip.

        It is None if none fit. No micro-batch of more than `most_seconds` is considered.
        """
        sizes = self._micro_batches(hardware, most_seconds)
        enough = min(sizes[-1], _FULL_MICRO_BATCH_SECONDS) if hardware.gpu else 0
        cramped = None
        for layout in self._largest_that_fit(_LADDER, sizes, hardware):
            if layout.micro_batch_seconds >= enough:
                return self._tidied(layout, sizes)
            cramped = cramped or layout
        # Even small micro-batches cost less than a step on the host.
        found = cramped or next(self._largest_that_fit(_OFFLOADS if hardware.gpu else [], sizes, hardware), None)
        return found and self._tidied(found, sizes)

    @cached_property
    def _process_bytes(self) -> int:
        """The memory of this process, as an estimate of a rank's before it has a model.

        Having measured the model, this process has loaded the libraries that a rank loads, and holds no weights.
        """
        return_freed_memory()
        return psutil.Process().memory_info().rss

    def _micro_batches(self, hardware: Hardware, most_seconds: float) -> list[float]:
        """Return the micro-batch sizes to consider, in seconds, from the longest clip upwards."""
        least = math.ceil(self._workload.longest_seconds)
        whole = next((size for size in _ROUND_NUMBERS if size >= self._workload.whole_batch_seconds), math.inf)
        # A CPU gains nothing from a larger micro-batch.
        most = min(whole, most_seconds, math.inf if hardware.gpu else self._context.recipe.train.micro_batch_seconds)
        return [least, *(size for size in _ROUND_NUMBERS if least < size <= most)]

    def _largest_that_fit(
        self, rungs: list[tuple[str, bool]], sizes: list[float], hardware: Hardware
    ) -> Iterator[MemoryConfig]:
        """Yield each ZeRO stage, with or without checkpointing, that fits, with its largest micro-batch."""
        for name, recomputes in rungs:
            layouts = (MemoryConfig(name, size, recomputes) for size in reversed(sizes))
            if found := next((layout for layout in layouts if self.fits(layout, hardware, SAFE_SHARE)), None):
                yield found

    def _tidied(self, layout: MemoryConfig, sizes: list[float]) -> MemoryConfig:
        """Shrink the advised micro-batch as far as that adds no gradient accumulation step."""
        micro_batches = self._workload.micro_batches(layout.micro_batch_seconds)
        # Memory that buys no fewer micro-batches is better left free.
        smaller = (size for size in reversed(sizes) if size <= layout.micro_batch_seconds)
        as_good = takewhile(lambda size: self._workload.micro_batches(size) <= micro_batches, smaller)
        layout = replace(layout, micro_batch_seconds=min(as_good))
        given = MemoryConfig.of(self._context.recipe)
        # The recipe's own size stays, where it makes the same micro-batches.
        if self._effect(given) == self._effect(layout) and given.micro_batch_seconds >= self._workload.longest_seconds:
            layout = replace(layout, micro_batch_seconds=given.micro_batch_seconds)
        return layout

    def _effect(self, layout: MemoryConfig) -> tuple[float, float]:
        """Return how many micro-batches these settings give a rank, and the seconds of audio in the largest."""
        work = self._workload
        return work.micro_batches(layout.micro_batch_seconds), work.micro_batch_audio(layout.micro_batch_seconds)

    def _watch_model(self, precision: str, recomputes: bool) -> ModelSize:
        layout = replace(MemoryConfig.of(self._context.recipe), activation_checkpointing=recomputes)
        recipe = layout.applied_to(self._context.recipe)
        return ModelSize.of(
            recipe, self._context.setup, precision, min(4.0, self._workload.longest_seconds), self._context.dummy_clip
        )
