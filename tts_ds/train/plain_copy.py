"""Makes a copy of the model without DeepSpeed's wrapping, for validation, evaluation and the monitor.

Under ZeRO-3 the copy has room for one block at a time. A rank that needs another block asks for it, and all ranks
gather it together, including those that have finished and wait in some other collective. So the ranks need not run
the same passes.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence, Set
from contextlib import contextmanager
from functools import partial
from itertools import chain
from typing import Any

import torch
from torch import nn

from tts_ds.contract import TrainableModel
from tts_ds.distributed.world import World
from tts_ds.nn.precision import half_precision_parameters
from tts_ds.runs.checkpoint import persistent_buffers
from tts_ds.train.engine.deferred_init import build_deferred
from tts_ds.train.engine.sharded_state import FlatCopy, ShardedState
from tts_ds.utils.malloc import return_freed_memory


class EvaluationError(Exception):
    """The error that all ranks raise together to give up an evaluation or a check by the monitor. Training goes on."""


class PlainCopy:
    """A copy of the model that holds memory only while it is in use. If it `streams`, it holds one block at a time."""

    def __init__(self, build: Callable[[], TrainableModel], world: World, state: ShardedState, streams: bool) -> None:
        self._build, self._world, self._state, self.streams = build, world, state, streams
        self._model: TrainableModel | None = None
        self._shapes: dict[str, Sequence[int]] = {}
        # The names of each streamed block's parameters.
        self._blocks: list[list[str]] = []
        self._half_precision_names: set[str] = set()
        # One flat copy for each precision in each streamed block. The last entry is for all other parameters.
        self._copies: list[list[FlatCopy]] = []
        self._kind, self._present = "", -1

    @contextmanager
    def of(self, kind: str, live: nn.Module, precision: str = "fp32") -> Iterator[Any]:
        """Lend an unwrapped copy of the model, with its `weights` or its `ema`. Every rank enters this together.

        In bf16, only the modules that the model names as safe for half precision are cast.
        """
        try:
            if self._world.try_on_all("Copying the model for evaluation", partial(self._allocate, precision)) is None:
                raise EvaluationError
            assert self._model is not None
            self._kind, self._present = kind, -1
            self._gather(-1)
            for name, buffer in persistent_buffers(live).items():
                self._model.get_buffer(name).copy_(buffer)
            self._world.requests.handler = self._serve if self._blocks else None
            yield self._model
            self._world.requests.serve()
        finally:
            self._world.requests.handler, self._copies = None, []
            if self._model is not None:
                for parameter in self._model.parameters():
                    parameter.data = torch.empty(0)

    def _allocate(self, precision: str) -> None:
        """Allocate the memory of the model's copy for evaluation, and point its parameters into it."""
        device = self._world.device
        if self._model is None:
            self._model = self._deferred()
        if device.type == "cpu":
            return_freed_memory()
        streamed = {name for names in self._blocks for name in names}
        rest = [name for name in self._shapes if name not in streamed]
        halved = self._half_precision_names if precision == "bf16" else set()
        self._copies = [*self._in_shared_memory(self._blocks, halved), *self._in_shared_memory([rest], halved)]
        for copy in chain.from_iterable(self._copies):
            for name, values in copy.tensors.items():
                self._model.get_parameter(name).data = values

    def _in_shared_memory(self, groups: Sequence[Sequence[str]], halved: Set[str]) -> list[list[FlatCopy]]:
        """Return flat copies for groups of parameters that take turns in the same memory.

        `halved` names those in bf16.
        """
        copies: list[list[FlatCopy]] = [[] for _ in groups]
        for dtype, is_halved in ((torch.float32, False), (torch.bfloat16, True)):
            shapes = [self._shapes_of([name for name in names if (name in halved) == is_halved]) for names in groups]
            memory = torch.empty(max(map(FlatCopy.room_for, shapes), default=0), dtype=dtype, device=self._world.device)
            for group_copies, of_group in zip(copies, shapes, strict=True):
                if of_group:
                    group_copies.append(FlatCopy(of_group, memory))
        return copies

    def _deferred(self) -> TrainableModel:
        """Build the model without memory for its parameters. Under ZeRO-3, each block gathers its own when it runs."""
        model: TrainableModel = build_deferred(self._build).model.eval().requires_grad_(False)
        move_buffers(model, self._world.device)
        self._shapes = {name: parameter.shape for name, parameter in model.named_parameters()}
        names = {parameter: name for name, parameter in model.named_parameters()}
        self._half_precision_names = {names[parameter] for parameter in half_precision_parameters(model)}
        if self.streams:
            for number, block in enumerate(dict.fromkeys(model.blocks())):
                self._blocks.append([names[parameter] for parameter in block.parameters()])
                block.register_forward_pre_hook(partial(self._fetch, number))
        return model

    def _shapes_of(self, names: Sequence[str]) -> Mapping[str, Sequence[int]]:
        return {name: self._shapes[name] for name in names}

    def _fetch(self, number: int, *_: object) -> None:
        if self._present != number:
            self._world.requests.serve(number)

    def _serve(self, wanted: int | None) -> None:
        """Gather the model's blocks with all ranks, in order, until this one has the block it wants or none asks."""
        while wanted is None or self._present != wanted:
            asked = self._world.totals([number == wanted for number in range(len(self._blocks))])
            if not any(asked):
                return
            self._present = next(number for number, count in enumerate(asked) if count)
            self._gather(self._present)

    def _gather(self, index: int) -> None:
        for copy in self._copies[index]:
            self._state.gather_into(copy, self._kind)


def move_buffers(model: nn.Module, device: torch.device) -> None:
    """Move a model's buffers to a device, and leave its parameters where they are."""
    for buffer in model.buffers():
        buffer.data = buffer.data.to(device)
