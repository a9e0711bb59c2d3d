"""Records the forward and backward pass of one stack of layers as CUDA graphs, a pair for each shape.

The graphs of a stack share their memory, as only one pair is under way at a time. The backward graph adds the weights'
gradients straight to the optimizer's sums, so the host does nothing for each weight.
"""

import dataclasses
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn
from torch.func import functional_call

from tts_ds.nn.packing import Packing
from tts_ds.nn.stacks import Result, StackCall
from tts_ds.train.engine.graph_shapes import PassShape
from tts_ds.transfer import to_device


class GraphError(Exception):
    """A stack of layers cannot be replayed from a CUDA graph. The message says why."""


def as_tuple(result: Result) -> tuple[Tensor, ...]:
    return result if isinstance(result, tuple) else (result,)


def tensors_of(call: StackCall) -> list[Tensor]:
    return [argument for argument in call.arguments if isinstance(argument, Tensor)]


def with_tensors(call: StackCall, tensors: Sequence[Tensor]) -> StackCall:
    """Return a recorded call with new leaf tensors of these values, which require gradients where the old did."""
    remaining, arguments = iter(tensors), []
    for argument in call.arguments:
        if isinstance(argument, Tensor):
            argument = next(remaining).detach().requires_grad_(argument.requires_grad)
        arguments.append(argument)
    return dataclasses.replace(call, arguments=tuple(arguments))


def gradients_of(
    call: StackCall, outputs: Sequence[Tensor], output_gradients: Sequence[Tensor], weights: Sequence[nn.Parameter]
) -> tuple[Sequence[Tensor], dict[nn.Parameter, Tensor]]:
    """Return the gradients of the call's inputs that ask for one, and of those weights that it uses."""
    inputs = [tensor for tensor in tensors_of(call) if tensor.requires_grad]
    found = torch.autograd.grad(outputs, [*inputs, *weights], output_gradients, allow_unused=True)
    of_inputs = [
        torch.zeros_like(tensor) if gradient is None else gradient
        for tensor, gradient in zip(inputs, found, strict=False)
    ]
    of_weights = zip(weights, found[len(inputs) :], strict=True)
    return of_inputs, {weight: gradient for weight, gradient in of_weights if gradient is not None}


class StackGraphs:
    """The CUDA graphs of one stack of layers, with the buffers that they read and write."""

    def __init__(self, sample: StackCall, shapes: Sequence[PassShape], sums: Mapping[nn.Parameter, Tensor]) -> None:
        """Capture CUDA graphs for each of `shapes`, with `sample` as an example of the stack's arguments.

        `sums` are the fp32 tensors in which gradients add up.
        """
        self._sample, self._shapes = sample, shapes
        self._device = sample.packing.device
        self._is_per_clip = [
            index in sample.per_clip for index, argument in enumerate(sample.arguments) if isinstance(argument, Tensor)
        ]
        # Every graph reads and writes the first rows of these buffers.
        rows, clips = max(shape.rows for shape in shapes), max(shape.clips for shape in shapes)
        self._lengths = torch.zeros(clips, dtype=torch.int64, device=self._device)
        self._inputs = [
            _buffer(tensor, clips if is_per_clip else rows)
            for tensor, is_per_clip in zip(tensors_of(sample), self._is_per_clip, strict=True)
        ]
        self._input_gradients = {
            index: torch.zeros_like(self._inputs[index])
            for index, tensor in enumerate(tensors_of(sample))
            if tensor.requires_grad
        }
        result = sample.run()
        self._returns_tuple = isinstance(result, tuple)
        self._outputs = [_buffer(output, rows) for output in as_tuple(result)]
        self._output_gradients = [torch.zeros_like(output) for output in self._outputs]
        del result
        # Autograd ties a weight to the stream of its earlier passes, for as long as anything keeps one of those alive.
        # A capture must not wait for that stream, so it works on new leaves in the weights' own memory.
        self._aliases: dict[str, Tensor] = {}
        self._sums: dict[nn.Parameter, Tensor] = {}
        for name, weight in sample.owner.named_parameters():
            if weight in sums:
                alias = self._aliases[f"owner.{name}"] = nn.Parameter(weight.detach())
                self._sums[alias] = sums[weight]
        # Autograd calls a backward pass only if an input asks for a gradient, and the weights are no inputs here.
        self._anchor = torch.zeros((), device=self._device, requires_grad=True)
        self._graphs: dict[PassShape, tuple[torch.cuda.CUDAGraph, torch.cuda.CUDAGraph]] = {}
        self._record()

    def shapes_for(self, packing: Packing) -> Iterator[PassShape]:
        """Yield the shapes of the recorded CUDA graphs that can hold a batch, cheapest first."""
        wanted = PassShape.of(packing)
        return (shape for shape in self._shapes if shape.holds(wanted))

    def replay(self, call: StackCall, shape: PassShape) -> Result:
        """Run a call of a stack of layers from its CUDA graph, and return a result that autograd can go through."""
        outputs = _Replay.apply(self, shape, call.packing, self._anchor, *tensors_of(call))
        return outputs if self._returns_tuple else outputs[0]

    def forward(self, shape: PassShape, packing: Packing, tensors: Sequence[Tensor]) -> tuple[Tensor, ...]:
        """Replay the forward graph on these inputs, and return copies of its outputs."""
        self._set_lengths(shape, packing.lengths.tolist())
        for buffer, tensor in zip(self._inputs_of(shape), tensors, strict=True):
            _fill(buffer, tensor)
        self._graphs[shape][0].replay()
        return tuple(output[: packing.rows].clone() for output in self._outputs)

    def backward(self, shape: PassShape, sizes: Sequence[int], gradients: Sequence[Tensor]) -> list[Tensor | None]:
        """Replay the backward graph, and return the gradients of the inputs, which had `sizes` rows."""
        for buffer, gradient in zip(self._output_gradients, gradients, strict=True):
            _fill(buffer[: shape.rows], gradient)
        self._graphs[shape][1].replay()
        found: list[Tensor | None] = [None] * len(sizes)
        for index, gradient in self._input_gradients.items():
            found[index] = gradient[: sizes[index]].clone()
        return found

    def _record(self) -> None:
        pool, stream = torch.cuda.graph_pool_handle(), torch.cuda.Stream(self._device)
        # The memory of the largest shape then serves all the others.
        largest_first = self._shapes[::-1]
        torch.cuda.synchronize(self._device)
        try:
            with torch.cuda.stream(stream):
                # Whatever compiles, tunes or plans for a shape must be done before its capture.
                for shape in largest_first:
                    self._set_lengths(shape, [])
                    self._run_backward(shape, *self._run_forward(shape))
                with _refusing_waits():
                    self._run_backward(shape, *self._run_forward(shape))
                stream.synchronize()
                torch.cuda.empty_cache()
                for shape in largest_first:
                    with _captured(pool) as forward:
                        call, outputs = self._run_forward(shape)
                    with _captured(pool) as backward:
                        self._run_backward(shape, call, outputs)
                    del call, outputs
                    self._graphs[shape] = forward, backward
        finally:
            torch.cuda.synchronize(self._device)

    def _run_forward(self, shape: PassShape) -> tuple[StackCall, tuple[Tensor, ...]]:
        packing = Packing(self._lengths[: shape.clips], self._device, fixed=(shape.rows, shape.longest))
        call = dataclasses.replace(with_tensors(self._sample, self._inputs_of(shape)), packing=packing)
        outputs = as_tuple(functional_call(_Runner(call.owner), self._aliases, (call,)))
        for buffer, output in zip(self._outputs, outputs, strict=True):
            buffer[: shape.rows] = output.detach()
        return call, outputs

    def _run_backward(self, shape: PassShape, call: StackCall, outputs: Sequence[Tensor]) -> None:
        given = [gradient[: shape.rows] for gradient in self._output_gradients]
        of_inputs, of_weights = gradients_of(call, outputs, given, list(self._sums))
        for buffer, gradient in zip(self._input_gradients.values(), of_inputs, strict=True):
            buffer[: len(gradient)] = gradient
        for weight, gradient in of_weights.items():
            self._sums[weight].add_(gradient)

    def _inputs_of(self, shape: PassShape) -> list[Tensor]:
        pairs = zip(self._inputs, self._is_per_clip, strict=True)
        return [buffer[: shape.clips if is_per_clip else shape.rows] for buffer, is_per_clip in pairs]

    def _set_lengths(self, shape: PassShape, lengths: Sequence[int]) -> None:
        self._lengths[: shape.clips] = to_device(shape.filled(lengths), self._device)


class _Runner(nn.Module):
    """Lets `functional_call`, which only calls a `forward`, run any function of a module's layers."""

    def __init__(self, owner: nn.Module) -> None:
        super().__init__()
        self.owner = owner

    def forward(self, call: StackCall) -> Result:
        return call.run()


class _Replay(torch.autograd.Function):
    """Makes a replayed pair of graphs one node of autograd's graph."""

    @staticmethod
    def forward(
        ctx: Any, graphs: StackGraphs, shape: PassShape, packing: Packing, anchor: Tensor, *tensors: Tensor
    ) -> tuple[Tensor, ...]:
        ctx.graphs, ctx.shape, ctx.sizes = graphs, shape, [len(tensor) for tensor in tensors]
        return graphs.forward(shape, packing, tensors)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        return None, None, None, None, *ctx.graphs.backward(ctx.shape, ctx.sizes, gradients)


def _buffer(like: Tensor, rows: int) -> Tensor:
    return like.new_zeros(rows, *like.shape[1:])


def _fill(buffer: Tensor, values: Tensor) -> None:
    """Copy the values to the first rows, and clear the rest, where an earlier pass may have left an infinity."""
    used, rest = buffer.split([len(values), len(buffer) - len(values)])
    used.copy_(values)
    rest.zero_()


@contextmanager
def _captured(pool: Any) -> Iterator[torch.cuda.CUDAGraph]:
    """Capture the GPU work within this context as a CUDA graph, in a shared pool of memory."""
    graph = torch.cuda.CUDAGraph()
    # The loader's thread and NCCL's go on using the GPU meanwhile.
    graph.capture_begin(pool, capture_error_mode="thread_local")
    try:
        yield graph
    finally:
        graph.capture_end()


@contextmanager
def _refusing_waits() -> Iterator[None]:
    """Raise if the host waits for the GPU. In a capture that would fail too, but could leave torch's state broken."""
    before = torch.cuda.get_sync_debug_mode()
    with warnings.catch_warnings(record=True, action="always") as noted:
        torch.cuda.set_sync_debug_mode("warn")
        try:
            yield
        finally:
            torch.cuda.set_sync_debug_mode(before)
    for warning in noted or ():
        if "synchronizing CUDA operation" in str(warning.message):
            raise GraphError(f"it makes the host wait for the GPU, in line {warning.lineno} of {warning.filename}")
