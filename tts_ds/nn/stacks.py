"""Marks a model's stacks of layers, which the trainer may replay from CUDA graphs."""

import functools
import inspect
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, TypeVar, cast

from torch import Tensor, nn

from tts_ds.nn.packing import Packing

Function = TypeVar("Function", bound=Callable[..., Any])
Result = Tensor | tuple[Tensor, ...]


@dataclass(frozen=True)
class StackCall:
    """A recorded call, with its arguments, of a function that runs a stack of layers and may become a CUDA graph."""

    function: Callable[..., Result]
    owner: nn.Module
    packing: Packing
    arguments: tuple[Any, ...]
    # The indexes of the arguments that have a row for each clip. Other tensors have one for each packed row.
    per_clip: frozenset[int]

    def run(self) -> Result:
        """Run the recorded call directly, without a CUDA graph."""
        return self.function(self.owner, self.packing, *self.arguments)


_runner: ContextVar[Callable[[StackCall], Result] | None] = ContextVar("stack runner", default=None)


def stack(*per_clip: str) -> Callable[[Function], Function]:
    """Mark a function of (module, packing, *arguments) as a stack of layers that may run as one CUDA graph.

    Its arguments are given by position. It takes and returns tensors with a row for each packed row, except the
    arguments named in `per_clip`. Arguments that are no tensors must be hashable, and the same in every pass.

    A graph runs it with clips of zeros and empty clips added, and repeats its kernels without its Python. So it keeps
    clips apart, changes no state, uses only its module's weights, and takes nothing from the host but the packing's
    `rows`, `clips` and `longest`.
    """

    def mark(function: Function) -> Function:
        names = list(inspect.signature(function).parameters)[2:]
        indexes = frozenset(names.index(name) for name in per_clip)

        @functools.wraps(function)
        def call(owner: nn.Module, packing: Packing, *arguments: Any) -> Result:
            runner = _runner.get()
            if runner is None:
                return function(owner, packing, *arguments)
            # A stack within a stack is part of the outer one.
            with stacks_run_by(None):
                return runner(StackCall(function, owner, packing, arguments, indexes))

        return cast(Function, call)

    return mark


@contextmanager
def stacks_run_by(runner: Callable[[StackCall], Result] | None) -> Iterator[None]:
    """Within the block, hand this thread's calls of functions marked `@stack` to `runner`, which may replay a graph."""
    token = _runner.set(runner)
    try:
        yield
    finally:
        _runner.reset(token)
