"""Computes attention's query, key and value in one matrix product, while each layer keeps its weights and name."""

from functools import partial

import torch
from torch import Tensor, nn
from torch.nn import functional

# Our own layers' names, and those in transformers.
_NAMES = (("query", "key", "value"), ("q_proj", "k_proj", "v_proj"))


def join_projections(block: nn.Module) -> None:
    """Make a block's query, key and value layers share one matrix product, wherever it has all three.

    All their weights must be at hand whenever one of them is called.
    """
    for module in block.modules():
        for names in _NAMES:
            layers = [getattr(module, name, None) for name in names]
            # A subclass, or a layer with an adapter, computes something else.
            plain = [layer for layer in layers if type(layer) is nn.Linear]
            if len(plain) == len(names) and len({(layer.in_features, layer.bias is None) for layer in plain}) == 1:
                joined = _Joined(plain)
                for index, layer in enumerate(plain):
                    layer.forward = partial(joined.output, index)  # type: ignore[method-assign]


class _Joined:
    """Three linear layers computed as one.

    The first to see an input computes all outputs, and the rest pick theirs up.
    """

    def __init__(self, layers: list[nn.Linear]) -> None:
        self._layers = layers
        self._input: Tensor | None = None
        self._outputs: tuple[Tensor, ...] = ()

    def output(self, index: int, x: Tensor) -> Tensor:
        layers = self._layers
        if self._input is not x:
            weight = torch.cat([layer.weight for layer in layers])
            bias = None if layers[0].bias is None else torch.cat([layer.bias for layer in layers])
            # Some backbones clamp these in place, which autograd refuses for the views of a plain `split`.
            sizes = [layer.out_features for layer in layers]
            self._outputs = functional.linear(x, weight, bias).unsafe_split_with_sizes(sizes, -1)
            self._input = x
        output = self._outputs[index]
        if index == len(layers) - 1:
            self._input, self._outputs = None, ()
        return output
