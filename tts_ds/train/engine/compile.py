"""Compiles a family's blocks, and applies activation checkpointing to them."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from tts_ds.config.schema import TrainConfig
from tts_ds.distributed.world import World
from tts_ds.errors import UserError
from tts_ds.nn.projections import join_projections
from tts_ds.train.engine import internals
from tts_ds.train.engine.config import DeepSpeedConfig
from tts_ds.train.engine.engine import EngineSetup
from tts_ds.utils.console import log
from tts_ds.utils.torch_private import compile_error, compiling_for_all_shapes

Forward = Callable[..., Any]

# Compiling takes about a minute. It pays if the blocks' matrix products take ten minutes, at these rough FLOP/s.
_LEAST_SECONDS_TO_COMPILE = 600
_ROUGH_SPEED = {"cpu": 1e11, "cuda": 1e14}
# torch stops at 8, and silently runs the rest uncompiled. A U-Net needs two for each of its widths.
_GRAPHS_A_CLASS = 64
_NEEDS = "It trains slower. Compiling needs gcc, g++ and Python's headers, and train.compile=false does not try."


def accelerate(blocks: Sequence[nn.Module], settings: TrainConfig, setup: EngineSetup, frames: float) -> bool:
    """Wrap each block's `forward` as the recipe asks, and return whether the phase should also use CUDA graphs.

    `frames` is how many frames a rank sees in the phase, which decides whether compiling pays. Call it before any
    engine is made.
    """
    world, is_sharded = setup.world, setup.deepspeed.stage == 3
    world.run_on_all(lambda: _check_settings(settings, setup, bool(blocks)))
    compiles = _compiles(blocks, settings, world.device.type, frames)
    if compiles and blocks:
        world.info("compiling the model's blocks, for about a minute (train.compile=false skips this)")
    compiler = BlockCompiler(world)
    for block in blocks:
        if is_sharded:
            # One large gather for a block, and no hook inside what is compiled or computed again.
            internals.import_deepspeed(world).utils.set_z3_leaf_module(block, True)
            block.register_forward_pre_hook(_ask_for_an_input_gradient)
        elif world.device.type == "cuda":
            # Under ZeRO-3, the joined copy of the weights would stay whole until the backward pass.
            join_projections(block)
        forward = compiler.compiled(block) if compiles else block.forward
        if settings.activation_checkpointing:
            forward = functools.partial(checkpoint, forward, use_reentrant=False)
        elif compiles and is_sharded:
            forward = letting_go_of_weights(block, forward)
        block.forward = forward
    return world.device.type == "cuda" and uses_graphs(blocks, settings, setup.deepspeed, setup.precision, frames)


def uses_graphs(
    blocks: Sequence[nn.Module], settings: TrainConfig, deepspeed: DeepSpeedConfig, precision: str, frames: float
) -> bool:
    """Return whether a run on GPUs, in which a rank sees so many frames, would try CUDA graphs."""
    is_wanted = settings.cuda_graphs
    if is_wanted is None:
        is_wanted = bool(blocks) and _compiles(blocks, settings, "cuda", frames)
    return is_wanted and _allows_graphs(settings, deepspeed, precision)


def _compiles(blocks: Sequence[nn.Module], settings: TrainConfig, device_type: str, frames: float) -> bool:
    if settings.compile is not None:
        return settings.compile
    weights = sum(tensor.numel() for block in blocks for tensor in block.parameters())
    is_long = 6 * weights * frames / _ROUGH_SPEED[device_type] >= _LEAST_SECONDS_TO_COMPILE
    return is_long or bool(settings.cuda_graphs)


def _allows_graphs(settings: TrainConfig, deepspeed: DeepSpeedConfig, precision: str) -> bool:
    """Return whether the settings allow CUDA graphs, which need weights and sums of gradients at fixed addresses."""
    return deepspeed.reduces_in_place(precision) and not settings.activation_checkpointing


def _check_settings(settings: TrainConfig, setup: EngineSetup, has_blocks: bool) -> None:
    if settings.activation_checkpointing and not has_blocks:
        raise UserError("This family names no blocks, so train.activation_checkpointing can do nothing. Leave it out.")
    if settings.compile and not has_blocks:
        setup.world.info("this family names no blocks, so there is nothing to compile")
    if not settings.cuda_graphs:
        return
    if setup.world.device.type != "cuda":
        setup.world.info("there is no GPU, so train.cuda_graphs only compiles the blocks")
    elif not _allows_graphs(settings, setup.deepspeed, setup.precision):
        raise UserError(
            "train.cuda_graphs needs train.deepspeed=zero1 and bf16, without train.activation_checkpointing. "
            "Change those, or set train.cuda_graphs=false."
        )


def _ask_for_an_input_gradient(block: nn.Module, arguments: tuple[Any, ...]) -> tuple[Any, ...]:
    """Make a trained block's first floating-point input require a gradient, if none does.

    ZeRO-3 collects a block's gradients once its inputs have theirs. After frozen layers, that would be too early.
    """
    floats = [value for value in arguments if isinstance(value, Tensor) and value.is_floating_point()]
    if any(value.requires_grad for value in floats) or not any(weight.requires_grad for weight in block.parameters()):
        return arguments
    return tuple(value.detach().requires_grad_() if floats and value is floats[0] else value for value in arguments)


class BlockCompiler:
    """Compiles blocks so that those of one class and size share one graph, for any number of clips and frames.

    A rank that cannot compile goes on uncompiled by itself, as no ZeRO stage depends on the order of a block's
    gradients.
    """

    def __init__(self, world: World) -> None:
        self._world = world
        self._has_failed = False

    def compiled(self, block: nn.Module) -> Forward:
        """Return a compiled `forward` for a block, which falls back to the plain one if compiling fails."""
        plain = block.forward
        fast = torch.compile(plain, dynamic=True)
        # Kept for each block, as a checkpointed one must be computed again in the way that it first was.
        works: bool | None = None

        def forward(*arguments: Any, **named: Any) -> Any:
            nonlocal works
            if works or (works is None and not self._has_failed):
                try:
                    with compiling_for_all_shapes(_GRAPHS_A_CLASS):
                        result, works = fast(*arguments, **named), True
                    return result
                except compile_error() as error:
                    if not self._has_failed:
                        # The first line only names the backend.
                        cause = " ".join(str(error).strip().splitlines()[:2])
                        log.warning(f"the model cannot be compiled on rank {self._world.rank}: {cause}\n{_NEEDS}")
                    works, self._has_failed = False, True
            return plain(*arguments, **named)

        return forward


def letting_go_of_weights(block: nn.Module, forward: Forward) -> Forward:
    """Wrap a block's `forward` so that autograd keeps no view of the block's weights.

    A compiled graph saves such views, which would keep all of ZeRO-3's gathered copies alive.
    """

    def wrapped(*arguments: Any, **named: Any) -> Any:
        owners = {weight.data_ptr(): weight for weight in block.parameters()}

        def pack(tensor: Tensor) -> Callable[[], Tensor]:
            if (weight := owners.get(tensor.data_ptr())) is None:
                return tensor.detach().detach
            shape, strides = tensor.shape, tensor.stride()
            return lambda: weight.data.as_strided(shape, strides)

        with torch.autograd.graph.saved_tensors_hooks(pack, lambda restore: restore()):
            return forward(*arguments, **named)

    return wrapped
