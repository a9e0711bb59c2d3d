"""Compares a stack's replay from a CUDA graph with its plain pass: the outputs and all the gradients."""

from collections.abc import Mapping, Sequence

import torch
from torch import Tensor, nn

from tts_ds.nn.stacks import StackCall
from tts_ds.train.engine.replay import GraphError, StackGraphs, as_tuple, gradients_of, tensors_of
from tts_ds.utils.torch_private import foreach_zero_

# The allowed difference, as a fraction of a tensor's norm. Other shapes choose kernels that round bf16 differently.
_TOLERANCE = 0.05


def check_replay(graphs: StackGraphs, sample: StackCall, sums: Mapping[nn.Parameter, Tensor]) -> None:
    """Raise a GraphError unless the tightest and the widest CUDA graph both match eager mode. It overwrites `sums`."""
    device, weights = sample.packing.device, list(sums)
    # Dropout must draw the same numbers each time.
    random_state = torch.cuda.get_rng_state(device)
    outputs = as_tuple(sample.run())
    generator = torch.Generator(device).manual_seed(0)
    given = [torch.randn(output.shape, generator=generator, device=device).to(output.dtype) for output in outputs]
    of_inputs, of_weights = gradients_of(sample, outputs, given, weights)
    plain = _compared(outputs, of_inputs, of_weights)

    holding = list(graphs.shapes_for(sample.packing))
    for shape in {holding[0], holding[-1]}:
        torch.cuda.set_rng_state(random_state, device)
        foreach_zero_(list(sums.values()))
        tensors = [tensor.detach() for tensor in tensors_of(sample)]
        replayed_outputs = graphs.forward(shape, sample.packing, tensors)
        found = graphs.backward(shape, [len(tensor) for tensor in tensors], given)
        replayed_inputs = [gradient for gradient in found if gradient is not None]
        replayed = _compared(replayed_outputs, replayed_inputs, {weight: sums[weight] for weight in of_weights})
        for what, wanted in plain.items():
            _require_close(what, replayed[what], wanted)


def _compared(
    outputs: Sequence[Tensor], of_inputs: Sequence[Tensor], of_weights: Mapping[nn.Parameter, Tensor]
) -> dict[str, list[Tensor]]:
    matrices = [gradient for gradient in of_weights.values() if gradient.ndim > 1]
    # These count together, as the gradient of a key's bias can be rounding noise and nothing else.
    vectors = [gradient.flatten() for gradient in of_weights.values() if gradient.ndim <= 1]
    return {
        "output": [output.detach() for output in outputs],
        "gradient of an input": list(of_inputs),
        "gradient of a weight": [*matrices, torch.cat(vectors)] if vectors else matrices,
    }


def _require_close(what: str, replayed: Sequence[Tensor], plain: Sequence[Tensor]) -> None:
    for found, wanted in zip(replayed, plain, strict=True):
        difference, size = torch.stack([(found.float() - wanted.float()).norm(), wanted.float().norm()]).tolist()
        if not difference <= _TOLERANCE * size:
            raise GraphError(f"its replay differs from the plain pass in the {what}, by {difference:.2g} in {size:.2g}")
