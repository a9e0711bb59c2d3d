"""Finds where DeepSpeed keeps a parameter's fp32 weights and moments. It uses private parts of DeepSpeed."""

import os
import warnings
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from types import ModuleType
from typing import Any

import torch
from torch import Tensor, nn

from tts_ds.distributed.world import World
from tts_ds.train.engine.muon import Piece
from tts_ds.train.engine.optimizer import Optimizer

MOMENTS = ("exp_avg", "exp_avg_sq")


@dataclass(frozen=True)
class ParameterShard:
    """A range of one flattened parameter, as live views of the optimizer's tensors, by checkpoint kind."""

    name: str
    start: int
    tensors: dict[str, Tensor]

    @property
    def stop(self) -> int:
        return self.start + len(self.tensors["weights"])


def import_deepspeed(world: World) -> ModuleType:
    """Import DeepSpeed for this rank's device, without its slow start-up checks and its noisy output."""
    os.environ.setdefault("DS_ACCELERATOR", world.device.type)
    # DeepSpeed's own use of torch's collectives, about which a user can do nothing.
    warnings.filterwarnings("ignore", r".*(all_gather_into_tensor|reduce_scatter_tensor)", FutureWarning)
    import deepspeed

    # On a CPU this op takes 40 s and a compiler to build, and leaves files in /dev/shm. Reading the table of
    # compatible ops, which nothing else asks, would run a compiler for each.
    deepspeed.ops.__compatible_ops__ = {"deepspeed_shm_comm": False}
    # It prints its memory for every group of weights, and collects garbage each time.
    deepspeed.runtime.bf16_optimizer.see_memory_usage = lambda *_, **__: None
    if Optimizer not in (supported := deepspeed.runtime.zero.utils.ZERO_SUPPORTED_OPTIMIZERS):
        supported.append(Optimizer)
    return deepspeed


def local_range(world: World, elements: int) -> slice:
    """Return this rank's range of a flattened parameter, as ZeRO-3 cuts it. It may be empty on the last ranks."""
    size = -(-elements // world.size)
    return slice(min(world.rank * size, elements), min((world.rank + 1) * size, elements))


class Partitioner:
    """Hands parameters to ZeRO-3 one at a time. An engine would first bring all of them to the device."""

    def __init__(self, deepspeed: ModuleType, config: Mapping[str, Any]) -> None:
        self._deepspeed, self._config = deepspeed, config
        self._first: Any = None

    def partition(self, parameter: nn.Parameter) -> None:
        if self._first is None:
            holder = nn.ParameterList([parameter])
            self._deepspeed.zero.Init(module=holder, config_dict_or_path=self._config, dtype=parameter.dtype)
            self._first = parameter
        else:
            self._first.convert_to_zero_parameters(param_list=[parameter])


def local_shards(engine: Any, parameters: Mapping[str, nn.Parameter], world: World, steps: int) -> list[ParameterShard]:
    """Return the ranges of `parameters` that this rank steps: at stage 0, all of them.

    AdamW's state is made anew, with zero moments and a count of `steps`.
    """
    names = {id(parameter): name for name, parameter in parameters.items()}
    state = engine.basic_optimizer.state
    for master in _masters(engine):
        state[master] = {moment: torch.zeros_like(master) for moment in MOMENTS}
        state[master]["step"] = torch.tensor(float(steps), device=master.device)
    shards = []
    for parameter, start, master, offset, size in _placements(engine, parameters, world.rank):
        whole = {"weights": master.detach(), **{moment: state[master][moment] for moment in MOMENTS}}
        views = {kind: tensor.view(-1)[offset : offset + size] for kind, tensor in whole.items()}
        shards.append(ParameterShard(names[id(parameter)], start, views))
    return shards


def local_pieces(engine: Any, parameters: Mapping[str, nn.Parameter], world: World) -> list[Piece]:
    """Return the ranges of `parameters` that this rank steps, in the form that Muon takes."""
    names = {id(parameter): name for name, parameter in parameters.items()}
    placements = _placements(engine, parameters, world.rank)
    return [
        Piece(names[id(parameter)], master, offset, size)
        for parameter, _, master, offset, size in placements
        if id(parameter) in names
    ]


def _masters(engine: Any) -> list[Tensor]:
    """Return the fp32 tensors that AdamW steps."""
    if engine.zero_optimization_stage() == 3:
        return engine.optimizer.fp32_partitioned_groups_flat
    return [master for group in engine.basic_optimizer.param_groups for master in group["params"]]


def _placements(
    engine: Any, parameters: Mapping[str, nn.Parameter], rank: int
) -> Iterator[tuple[Tensor, int, Tensor, int, int]]:
    """Yield (parameter, start in it, master tensor, start in that, size) for each range on this rank."""
    stage, masters = engine.zero_optimization_stage(), _masters(engine)
    parameter: Any
    if stage == 0:
        groups = getattr(engine.optimizer, "fp16_groups", [masters])
        for parameter, master in zip((member for group in groups for member in group), masters, strict=True):
            yield parameter, 0, master, 0, master.numel()
    elif stage == 3:
        for parameter in parameters.values():
            group, offset, padded_size = engine.optimizer.grad_position[engine.optimizer.get_param_id(parameter)]
            start = rank * padded_size
            if start < parameter.ds_numel:
                yield parameter, start, masters[group], offset, min(padded_size, parameter.ds_numel - start)
    else:
        for parameter in parameters.values():
            if (link := parameter._hp_mapping) is not None:
                address = link.hp_fragment_address
                start = link.lp_fragment_address.start
                yield parameter, start, masters[link.param_group_index], address.start, address.numel


def loss_scaler(engine: Any) -> Any:
    """Return the object whose `cur_scale`, `cur_iter` and `last_overflow_iter` steer fp16's loss scale."""
    optimizer = engine.optimizer
    return optimizer.loss_scaler if engine.zero_optimization_stage() else optimizer.loss_scale_config


def missing_loss_scale(engine: Any) -> float:
    """Return the factor by which we must scale the loss because DeepSpeed does not.

    At stage 0 in fp16, DeepSpeed divides the gradient by a loss scale that it never applies to the loss.
    """
    return loss_scaler(engine).cur_scale if engine.fp16_enabled() and engine.zero_optimization_stage() == 0 else 1.0


def gradient_norm(engine: Any) -> float:
    """Return the gradient's norm before clipping. It is known by the time that the basic optimizer is stepped."""
    return float(engine.optimizer._global_grad_norm) / missing_loss_scale(engine)
