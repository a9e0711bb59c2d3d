"""What the trainer does to a family's blocks: compile them, and compute them twice to save memory."""

import functools
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.utils.checkpoint import checkpoint

from tts_ds.distributed import World
from tts_ds.errors import ExplainedError
from tts_ds.train import zero_layout
from tts_ds.train.job import Job

Forward = Callable[..., Any]

# Compiling takes a minute or so. It pays where the blocks' products alone take ten, at these rough FLOP/s.
_LEAST_SECONDS_TO_COMPILE = 600
_ROUGH_SPEED = {"cpu": 1e11, "cuda": 1e14}


def accelerate(job: Job, blocks: Sequence[nn.Module], updates: int) -> None:
    """Replace each block's `forward`, for a phase of so many updates. Call it before the engines start."""
    settings, is_sharded = job.recipe.train, job.deepspeed.stage == 3
    compiles = _pays_to_compile(job, blocks, updates) if settings.compile is None else settings.compile
    if not blocks and (settings.compile or settings.activation_checkpointing):
        job.world.warn("This family names no blocks, so train.compile and train.activation_checkpointing do nothing.")
    compiler = BlockCompiler(job.world)
    for block in blocks:
        if is_sharded:
            # One large gather for a block, and no hook inside what is compiled or computed again.
            zero_layout.import_deepspeed(job.world).utils.set_z3_leaf_module(block, True)
            block.register_forward_pre_hook(_ask_for_an_input_gradient)
        forward = compiler.compiled(block) if compiles else block.forward
        if settings.activation_checkpointing:
            forward = functools.partial(checkpoint, forward, use_reentrant=False)
        elif compiles and is_sharded:
            forward = letting_go_of_weights(block, forward)
        block.forward = compiler.agreed(block, forward) if compiles else forward


def _ask_for_an_input_gradient(block: nn.Module, arguments: tuple[Any, ...]) -> tuple[Any, ...]:
    """ZeRO-3 takes a block's gradients once its inputs have theirs. After frozen layers, that is too early."""
    floats = [each for each in arguments if isinstance(each, Tensor) and each.is_floating_point()]
    if any(each.requires_grad for each in floats) or not any(weight.requires_grad for weight in block.parameters()):
        return arguments
    return tuple(each.detach().requires_grad_() if floats and each is floats[0] else each for each in arguments)


def _pays_to_compile(job: Job, blocks: Sequence[nn.Module], updates: int) -> bool:
    weights = sum(getattr(tensor, "ds_numel", tensor.numel()) for block in blocks for tensor in block.parameters())
    frames = job.recipe.data.batch_seconds * job.setup.mel.sample_rate / job.setup.mel.hop_length / job.world.size
    return 6 * weights * frames * updates / _ROUGH_SPEED[job.world.device.type] >= _LEAST_SECONDS_TO_COMPILE


class BlockCompiler:
    """Blocks of one class share one graph, in which the numbers of clips and of frames are free.

    All ranks compile, or none. A compiled block gives its gradients in another order, and ZeRO-2 adds them up
    over the ranks in the order in which they come.
    """

    def __init__(self, world: World) -> None:
        self._world = world
        self._has_begun = False
        self._failure: str | None = None
        self._agreed: set[type] = set()

    def compiled(self, block: nn.Module) -> Forward:
        plain = block.forward
        fast = torch.compile(plain, dynamic=True)

        def forward(*arguments: Any, **named: Any) -> Any:
            if not self._has_begun:
                self._has_begun = True
                self._world.say("compiling the model's blocks, for about a minute (train.compile=false skips this)")
            if self._failure is None:
                try:
                    with _one_graph_for_all_shapes(), _torch_linear():
                        return fast(*arguments, **named)
                except torch._dynamo.exc.TorchDynamoException as error:
                    self._give_up(block, error)
            return plain(*arguments, **named)

        return forward

    def agreed(self, block: nn.Module, forward: Forward) -> Forward:
        """Around all else that wraps `compiled(block)`, so that a pass can be dropped and made again."""

        def wrapped(*arguments: Any, **named: Any) -> Any:
            if type(block) in self._agreed:
                return forward(*arguments, **named)
            result = forward(*arguments, **named)
            was_compiled = self._failure is None
            self._agree(block)
            return forward(*arguments, **named) if was_compiled and self._failure is not None else result

        return wrapped

    def _agree(self, block: nn.Module) -> None:
        self._agreed.add(type(block))
        for rank, cause in enumerate(self._world.gather(self._failure)):
            if cause is not None:
                self._failure = cause
                self._warn(rank)
                return

    def _give_up(self, block: nn.Module, error: Exception) -> None:
        self._failure = str(error).strip().partition("\n")[0]
        if type(block) not in self._agreed:
            return
        if self._world.size > 1:
            raise ExplainedError(
                f"Rank {self._world.rank} failed to compile the model for a new batch: {self._failure}\n"
                "Resume with train.compile=false."
            ) from error
        self._warn(0)

    def _warn(self, rank: int) -> None:
        self._world.warn(
            f"the model cannot be compiled on rank {rank}, and trains a little slower: {self._failure}\n"
            "It needs gcc, g++ and Python's headers. train.compile=false does not try."
        )


def _one_graph_for_all_shapes() -> Any:
    """By default, sizes that happen to equal each other are tied together, and the next batch compiles again."""
    from torch.fx.experimental import _config

    return _config.patch(use_duck_shape=False)  # type: ignore[attr-defined]


@contextmanager
def _torch_linear() -> Iterator[None]:
    """ZeRO-3 replaces this function for the whole process, with one that cannot be compiled."""
    replaced, functional.linear = functional.linear, torch._C._nn.linear
    try:
        yield
    finally:
        functional.linear = replaced


def letting_go_of_weights(block: nn.Module, forward: Forward) -> Forward:
    """A compiled graph saves views of its weights, which would keep all of ZeRO-3's gathered copies alive."""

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
