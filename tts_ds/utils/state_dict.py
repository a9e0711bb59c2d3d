"""Checks for loading weights that came from elsewhere, and may not match the settings that came with them."""

import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager

from torch import nn
from torch.nn.modules.module import register_module_parameter_registration_hook

# Weight norm and tied weights register a parameter more than once.
_SLACK = 4
_MISFITS_SHOWN = 5


class ShapeMismatchError(ValueError):
    """A model's settings and its stored weights do not belong together."""


@contextmanager
def no_larger_than(elements: int) -> Iterator[None]:
    """Stop building a model that far outgrows its stored weights, before it takes the machine's memory."""
    thread, left = threading.get_ident(), _SLACK * elements

    def count(module: nn.Module, name: str, parameter: nn.Parameter) -> None:
        nonlocal left
        if threading.get_ident() == thread:
            left -= max(1, parameter.numel())
            if left < 0:
                raise ShapeMismatchError("its settings describe a far larger model than its weights")

    with register_module_parameter_registration_hook(count):
        yield


def check_shapes(stored: Mapping[str, Sequence[int]], wanted: Mapping[str, Sequence[int]]) -> None:
    """Raise a ShapeMismatchError unless the stored weights have exactly the names and shapes that the model wants."""

    def shape(shapes: Mapping[str, Sequence[int]], name: str) -> str:
        return str(list(shapes[name])) if name in shapes else "absent"

    misfits = [
        f"{name} is {shape(stored, name)} in the file and {shape(wanted, name)} in the model"
        for name in {**stored, **wanted}
        if shape(stored, name) != shape(wanted, name)
    ]
    if misfits:
        raise ShapeMismatchError(f"{len(misfits)} weights do not fit: {'; '.join(misfits[:_MISFITS_SHOWN])}")
