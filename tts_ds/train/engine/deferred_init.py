"""Builds a model without ever holding all its weights, and yet with the same initial values as a whole one.

The family's own constructor runs. Each matrix gives up its memory as it is registered, and each initialiser that
follows is run on a scratch copy, of which one range is kept. So the random numbers are drawn as they always are.
Where nothing is kept they are not drawn at all, which saves minutes on billions of weights.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.multiprocessing.reductions import StorageWeakRef
from torch.nn.modules.module import register_module_parameter_registration_hook

from tts_ds.contract import TrainableModel
from tts_ds.utils.torch_private import TorchDispatchMode, tree_leaves

# Given a parameter's number of elements, which of them to keep.
Keep = Callable[[int], slice]

_IGNORE_VALUES = {"detach", "alias", "empty_like", "_has_compatible_shallow_copy_type"}
_FILLS = {"uniform_", "normal_", "fill_", "zero_", "copy_"}


@dataclass(frozen=True)
class DeferredModel:
    """A model that holds no real weights, with the ranges of their initial values that were kept."""

    # Its buffers are real. Its parameters share one pool of noise, so it can be run to see shapes and memory only.
    model: Any
    # The kept range of each flattened parameter's initial values.
    kept: dict[str, Tensor]
    # False if the constructor reads its weights, as weight_norm does, so that it had to be run whole.
    was_never_whole: bool


def nothing(elements: int) -> slice:
    """Return the empty range, which keeps none of a parameter's values."""
    return slice(0, 0)


def build_deferred(
    build: Callable[[], TrainableModel],
    keep: Keep | None = None,
    dtype: torch.dtype = torch.float32,
    only_sizes: bool = False,
) -> DeferredModel:
    """Build a model without its weights, keeping only the range of each initial value that `keep` chooses.

    `build` must give the same model each time. With `only_sizes`, buffers that are drawn at random may get other
    values.
    """
    builder, was_never_whole = _Builder(keep, only_sizes), True
    try:
        with register_module_parameter_registration_hook(builder.empty_out), builder:
            model = build()
    except _NeedsDrawsError:
        return build_deferred(build, nothing, dtype)
    except _NeedsValuesError:
        builder, was_never_whole = _Builder(keep), False
        model = build()
    kept = {name: builder.kept_of(parameter) for name, parameter in model.named_parameters()}
    largest = max((parameter.numel() for parameter in model.parameters()), default=0)
    pool = torch.empty(largest).normal_(std=0.01, generator=torch.Generator().manual_seed(0)).to(dtype)
    for parameter in model.parameters():
        parameter.data = pool[: parameter.numel()].view(parameter.shape)
    return DeferredModel(model, kept, was_never_whole)


def initial_embedding_table(build: Callable[[], TrainableModel]) -> Tensor:
    """Return the initial weights of the model's text embedding, without allocating the other weights."""
    shape = build_deferred(build).model.text_embedding().weight.shape
    deferred = build_deferred(build, lambda elements: slice(0, elements if elements == shape.numel() else 0))
    return deferred.kept[text_table_name(deferred.model)].view(shape)


def text_table_name(model: Any) -> str:
    """Return the name of the parameter that is the model's text embedding."""
    table = model.text_embedding().weight
    return next(name for name, parameter in model.named_parameters() if parameter is table)


class _NeedsValuesError(Exception):
    """The constructor reads its weights, so the model has to be built whole."""


class _NeedsDrawsError(Exception):
    """A model's constructor may be drawing a buffer at random, so the random draws before it cannot be skipped."""


class _Builder(TorchDispatchMode):
    """Frees each matrix as a model's constructor registers it, and keeps only a chosen range of its initial values."""

    def __init__(self, keep: Keep | None, only_sizes: bool = False) -> None:
        super().__init__()
        self._only_sizes = only_sizes
        self._keep, self._skips_draws = keep or nothing, keep is None
        # The parameters that keep their memory.
        self._vectors: set[StorageWeakRef] = set()
        # The kept values, keyed by the storage of the one number that stands in for a parameter.
        self._kept: dict[StorageWeakRef, Tensor] = {}
        # The constructor may still hold a tensor that it made a parameter from.
        self._given_up: set[StorageWeakRef] = set()

    def empty_out(self, module: nn.Module, name: str, parameter: nn.Parameter) -> None:
        """Free a weight matrix by replacing its values with a single number, and keep the chosen range of them."""
        if nn.parameter.is_lazy(parameter) or _storage(parameter) in self._kept:
            return
        if parameter.ndim < 2:
            self._vectors.add(_storage(parameter))
            return
        kept, stand_in = self.kept_of(parameter), torch.tensor(torch.nan).expand(parameter.shape)
        original = _storage(parameter)
        parameter.data = stand_in
        self._given_up.add(original)
        self._kept[_storage(parameter)] = kept

    def kept_of(self, parameter: Tensor) -> Tensor:
        if (kept := self._kept.get(_storage(parameter))) is not None:
            return kept
        return parameter.detach().flatten()[self._keep(parameter.numel())].clone()

    def __torch_dispatch__(
        self, operator: Any, types: Any, arguments: Any = (), options: Mapping[str, Any] | None = None
    ) -> Any:
        options, name = options or {}, operator.overloadpacket.__name__
        storages = [_storage(leaf) for leaf in tree_leaves((arguments, options)) if isinstance(leaf, Tensor)]
        if self._given_up.intersection(storages):
            raise _NeedsValuesError
        is_hollow = [storage in self._kept for storage in storages]
        if not any(is_hollow) or name in _IGNORE_VALUES:
            is_draw = torch.Tag.nondeterministic_seeded in operator.tags
            if is_draw and self._skips_draws and not (self._only_sizes or self._vectors.intersection(storages)):
                raise _NeedsDrawsError
            return operator(*arguments, **options)
        # A range can be worked on alone only if each new value follows from the old value at the same index.
        is_local = name in _FILLS or (name.endswith("_") and torch.Tag.pointwise in operator.tags)
        if any(is_hollow[1:]) or not is_local:
            raise _NeedsValuesError
        target, kept = arguments[0], self._kept[storages[0]]
        if self._skips_draws:
            return target
        scratch = torch.zeros(target.shape)
        kept_range = scratch.view(-1)[self._keep(target.numel())].copy_(kept)
        operator(scratch, *arguments[1:], **options)
        kept.copy_(kept_range)
        return target


def _storage(tensor: Tensor) -> StorageWeakRef:
    return StorageWeakRef(tensor.untyped_storage())
