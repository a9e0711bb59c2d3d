"""What the trainer does to a family's blocks: compile them, and compute them twice to save memory."""

import functools
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.utils.checkpoint import checkpoint

from tts_ds import console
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
    compiler = BlockCompiler(job.world.say)
    for block in blocks:
        if is_sharded:
            # One large gather for a block, and no hook inside what is compiled or computed again.
            zero_layout.import_deepspeed(job.world).utils.set_z3_leaf_module(block, True)
        forward = compiler.compiled(block) if compiles else block.forward
        if settings.activation_checkpointing:
            forward = functools.partial(checkpoint, forward, use_reentrant=False)
        elif compiles and is_sharded:
            forward = letting_go_of_weights(block, forward)
        block.forward = forward


def _pays_to_compile(job: Job, blocks: Sequence[nn.Module], updates: int) -> bool:
    weights = sum(getattr(tensor, "ds_numel", tensor.numel()) for block in blocks for tensor in block.parameters())
    frames = job.recipe.data.batch_seconds * job.setup.mel.sample_rate / job.setup.mel.hop_length / job.world.size
    return 6 * weights * frames * updates / _ROUGH_SPEED[job.world.device.type] >= _LEAST_SECONDS_TO_COMPILE


class BlockCompiler:
    """Blocks of one class share one graph, in which the numbers of clips and of frames are free."""

    def __init__(self, say: Callable[[str], None]) -> None:
        self._say = say
        self._has_begun = self._has_failed = False

    def compiled(self, block: nn.Module) -> Forward:
        plain = block.forward
        fast = torch.compile(plain, dynamic=True)

        def forward(*arguments: Any, **named: Any) -> Any:
            if not self._has_begun:
                self._has_begun = True
                self._say("compiling the model's blocks, for about a minute (train.compile=false skips this)")
            if not self._has_failed:
                try:
                    with _one_graph_for_all_shapes(), _torch_linear():
                        return fast(*arguments, **named)
                except torch._dynamo.exc.TorchDynamoException as error:
                    self._give_up(error)
            return plain(*arguments, **named)

        return forward

    def _give_up(self, error: Exception) -> None:
        self._has_failed = True
        cause = str(error).strip().splitlines()[0]
        fix = "It needs gcc, g++ and Python's headers. train.compile=false does not try."
        # On any rank, since one node may lack what the others have.
        console.say(f"warning: the model cannot be compiled, and trains a little slower: {cause}\n{fix}")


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
