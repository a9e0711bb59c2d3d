"""Measures the parameters and activations of a model of any family, by running one that holds no weights."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.multiprocessing.reductions import StorageWeakRef

from tts_ds.batch import Batch, Clip
from tts_ds.config.schema import Recipe
from tts_ds.contract import ModelSetup, Phase, Step, TrainableModel, collator, inputs_of
from tts_ds.models import build_model
from tts_ds.nn.stacks import Result, StackCall, stacks_run_by
from tts_ds.train.engine.deferred_init import build_deferred
from tts_ds.train.passes import run_parts
from tts_ds.train.phases import is_trained
from tts_ds.utils.torch_private import TorchDispatchMode, tree_leaves

# About the pace of read speech, in letters or phonemes.
_TOKENS_A_SECOND = 15
_PRODUCTS, _LARGE_MATRIX = (torch.ops.aten.mm.default, torch.ops.aten.addmm.default), 2**18


@dataclass(frozen=True)
class ModelSize:
    """The parameters and the activations of a model, in the phase that needs the most memory."""

    parameters: int
    trained: int
    # The bytes that a micro-batch keeps for its gradient: some whatever the batch, and some for each second of audio.
    fixed_activations: int
    activations_a_second: float
    # The parameters of all blocks but the largest, which the copy for evaluation does not hold under ZeRO-3.
    streamed: int = 0
    # Frozen parameters that ZeRO-3 shards too, as they are in a part that trains.
    frozen_in_parts: int = 0
    # Weight tensors outside the stacks of layers that CUDA graphs replay. None if the model can have no graphs.
    tensors_outside_stacks: int | None = None

    @classmethod
    def of(
        cls, recipe: Recipe, setup: ModelSetup, precision: str, clip_seconds: float = 4.0, like: Clip | None = None
    ) -> Self:
        """Measure a recipe's model on batches of one and of two clips of noise.

        A longer `clip_seconds` takes longer, and matters only where memory grows faster than a clip's length. A model
        that reads stored features gets those of the clip `like`.
        """
        # bf16 takes the same room as fp16, and every CPU can run it.
        dtype = torch.float32 if precision == "fp32" else torch.bfloat16
        model = build_deferred(lambda: build_model(recipe.model, setup), dtype=dtype, only_sizes=True).model
        phases, recomputes = model.phases(recipe.train.updates), recipe.train.activation_checkpointing
        noise = torch.randn(round(clip_seconds * setup.mel.sample_rate), generator=torch.Generator().manual_seed(0))
        clip = Clip(0.1 * noise.numpy(), text="", tokens=(1,) * max(2, round(_TOKENS_A_SECOND * clip_seconds)))
        collate = collator(setup, inputs_of(type(model)), torch.device("cpu"))
        batches = [
            collate([replace(clip, features=features_for(setup, clip_seconds, like or clip))] * clips)
            for clips in (1, 2)
        ]
        in_stacks: set[nn.Parameter] = set()

        def note_stack(call: StackCall) -> Result:
            in_stacks.update(call.owner.parameters())
            return call.run()

        with stacks_run_by(note_stack):
            one, two = (max(kept_bytes(model, phase, batch, recomputes) for phase in phases) for batch in batches)
        has_graphs = bool(in_stacks) and len(phases[-1].parts) == 1
        blocks = [sum(weight.numel() for weight in block.parameters()) for block in dict.fromkeys(model.blocks())]
        return cls(
            parameters=sum(parameter.numel() for parameter in model.parameters()),
            trained=max(_trained(model, phase, recipe.finetune.freeze) for phase in phases),
            fixed_activations=max(0, 2 * one - two),
            activations_a_second=(two - one) / clip_seconds,
            streamed=sum(blocks) - max(blocks, default=0),
            frozen_in_parts=min(
                _in_parts(model, phase) - _trained(model, phase, recipe.finetune.freeze) for phase in phases
            ),
            tensors_outside_stacks=len(set(model.parameters()) - in_stacks) if has_graphs else None,
        )

    def activations(self, seconds: float) -> float:
        return self.fixed_activations + self.activations_a_second * seconds


def features_for(setup: ModelSetup, seconds: float, like: Clip) -> dict[str, NDArray[Any]]:
    """Return made-up features for a clip of this length: zeros where their kind is known, or else those of `like`."""
    return dict(like.features) | {
        name: np.zeros(
            (math.ceil(seconds * kind.frame_rate), kind.channels), np.int64 if kind.codebook_size else np.float32
        )
        for name, kind in setup.features.items()
    }


def kept_bytes(model: TrainableModel, phase: Phase, batch: Batch, recomputes: bool) -> int:
    """Return the most bytes of activations that the losses of any one optimizer keep for a batch's backward pass.

    With `recomputes`, it counts as under activation checkpointing.
    """
    step = Step(phase.first_update, phase, batch.draws(0))
    most = 0
    for _, forward in run_parts(model, batch, step):
        saved = _SavedBytes(model)
        with ExitStack() as hooks, _WithoutLargeProducts():
            if recomputes:
                for block in model.blocks():
                    hooks.enter_context(block.register_forward_pre_hook(saved.enter, with_kwargs=True))
                    hooks.enter_context(block.register_forward_hook(saved.leave))
            hooks.enter_context(torch.autograd.graph.saved_tensors_hooks(saved.note, lambda tensor: tensor))
            forward()
        most = max(most, saved.total())
    return most


class _WithoutLargeProducts(TorchDispatchMode):
    """Replaces large matrix products by zeros. Only their sizes matter, and on a CPU they could take many minutes."""

    def __torch_dispatch__(
        self, operator: Any, types: Any, arguments: Any = (), options: Mapping[str, Any] | None = None
    ) -> Any:
        if operator in _PRODUCTS and arguments[-1].numel() >= _LARGE_MATRIX:
            rows, matrix = arguments[-2:]
            return rows.new_zeros(len(rows), matrix.shape[1])
        return operator(*arguments, **options or {})


class _SavedBytes:
    """Counts the bytes that autograd saves for the backward pass.

    Under activation checkpointing, every block keeps its inputs, and only one block at a time keeps its inner tensors.
    """

    def __init__(self, model: nn.Module) -> None:
        self._seen = {StorageWeakRef(tensor.untyped_storage()) for tensor in (*model.parameters(), *model.buffers())}
        self._block: nn.Module | None = None
        self._bytes: defaultdict[nn.Module | None, int] = defaultdict(int)

    def note(self, tensor: Tensor) -> Tensor:
        storage = tensor.untyped_storage()
        if (key := StorageWeakRef(storage)) not in self._seen:
            self._seen.add(key)
            self._bytes[self._block] += storage.nbytes()
        return tensor.detach()

    def enter(self, block: nn.Module, *inputs: Any) -> None:
        for leaf in tree_leaves(inputs):
            if isinstance(leaf, Tensor):
                self.note(leaf)
        self._block = block

    def leave(self, *_: Any) -> None:
        self._block = None

    def total(self) -> int:
        return self._bytes[None] + max((size for block, size in self._bytes.items() if block is not None), default=0)


def _in_parts(model: TrainableModel, phase: Phase) -> int:
    """Count the parameters of the modules that a training phase gives to its optimizers, frozen ones included."""
    return _trained(model, replace(phase, frozen=()), ())


def _trained(model: TrainableModel, phase: Phase, freeze: Sequence[str]) -> int:
    """Count the parameters that a phase trains."""
    return sum(
        parameter.numel() for name, parameter in model.named_parameters() if is_trained(name, model, phase, freeze)
    )
