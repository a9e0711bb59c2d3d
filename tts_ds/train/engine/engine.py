"""A DeepSpeed engine for the modules that one optimizer trains, such as a generator or a discriminator."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cache
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from tts_ds.config.schema import OptimizerConfig
from tts_ds.contract import TrainableModel
from tts_ds.distributed.world import World
from tts_ds.errors import UserError
from tts_ds.train.engine import gradients, internals, waits
from tts_ds.train.engine.config import DeepSpeedConfig
from tts_ds.train.engine.muon import Muon, hidden_matrices
from tts_ds.train.engine.optimizer import GuardedOptimizer, Optimizer
from tts_ds.train.engine.precision import DTYPES

# Gives a named parameter its values, on the device and in the run's precision.
Materialize = Callable[[str, nn.Parameter], None]

_SCALER_FIELDS = ("cur_scale", "cur_iter", "last_overflow_iter")
# Weights start at multiples of this many elements. Fast kernels need 16 bytes, and compiled ones fault otherwise.
_ALIGNMENT = 8


class EngineSetup(NamedTuple):
    """The settings that all the engines of a run share."""

    world: World
    deepspeed: DeepSpeedConfig
    precision: str
    optimizer: OptimizerConfig


class _Part(nn.Module):
    """A module that holds some of a model's children under their own names. The caller supplies its forward pass."""

    def __init__(self, model: nn.Module, children: Sequence[str]) -> None:
        super().__init__()
        for name in children:
            self.add_module(name, model.get_submodule(name))

    def forward(self, compute: Callable[[], Tensor]) -> Tensor:
        return compute()


def parameter_groups(
    parameters: Mapping[str, nn.Parameter],
    weight_decay: float,
    largest: int,
    for_muon: Collection[str] = (),
    undecayed: Collection[str] = (),
) -> list[dict[str, Any]]:
    """Sort parameters into the optimizer's groups. Matrices and kernels get weight decay, unless `undecayed`.

    A group's entry `muon` names its members if Muon steps them. A step copies a group's gradient and weights whole, so
    a group ends once it has `largest` elements.
    """
    groups: list[dict[str, Any]] = []
    for is_muon, decays in ((True, True), (False, True), (False, False)):
        size = largest
        for name, parameter in parameters.items():
            if (name in for_muon, parameter.ndim > 1 and name not in undecayed) != (is_muon, decays):
                continue
            if size >= largest:
                groups.append({"params": [], "weight_decay": weight_decay if decays else 0.0, "muon": []})
                size = 0
            groups[-1]["params"].append(parameter)
            if is_muon:
                groups[-1]["muon"].append(name)
            size += parameter.numel()
    return groups


def pad_group(group: dict[str, Any], ranks: int, zeros: Callable[[int], nn.Parameter]) -> None:
    """Put padding between a group's members, so that each member and each rank's shard is aligned once flattened."""
    members, group["params"], size = group["params"], [], 0
    for parameter in members:
        size += parameter.numel()
        missing = -size % (_ALIGNMENT * ranks if parameter is members[-1] else _ALIGNMENT)
        group["params"] += [parameter, zeros(missing)] if missing else [parameter]
        size += missing


class PartEngine:
    """The DeepSpeed engine that trains one part of a model, such as its generator or its discriminator."""

    def __init__(
        self,
        setup: EngineSetup,
        model: TrainableModel,
        children: Sequence[str],
        trained: Sequence[str],
        saved: Mapping[str, Any],
        materialize: Materialize,
    ) -> None:
        """Start an engine for the named children of a model.

        `trained` names the parameters to train, in the order of the backward pass. `saved` is an earlier `state()`, or
        empty.
        """
        self._heartbeat = setup.world.heartbeat
        part = _Part(model, children)
        optional = {weight for module in model.optional_modules() for weight in module.parameters()}
        undecayed = [name for name in trained if part.get_parameter(name) in optional]
        always_used = [name for name in trained if name not in undecayed]
        self._parameters = {name: part.get_parameter(name) for name in [*always_used, *undecayed]}
        in_order = list(self._parameters.values())
        matrices = hidden_matrices(model, always_used) if setup.optimizer.name == "muon" else {}
        self._engine = _initialize(setup, part, self._parameters, matrices, undecayed, materialize)
        self._optimizer: Optimizer = self._engine.basic_optimizer
        self.reducer = None
        if setup.deepspeed.stage == 2:
            gradients.reduce_in_order(self._engine.optimizer, in_order)
        elif setup.deepspeed.reduces_in_place(setup.precision):
            self.reducer = gradients.ReduceScatter(self._engine, setup.world, set(in_order))
        if setup.deepspeed.stage == 0 and setup.precision != "fp32":
            waits.check_overflow_at_once(self._engine.optimizer)
        elif setup.deepspeed.stage < 3 and setup.deepspeed.offloads_optimizer:
            waits.read_offloaded_norms_at_once(self._engine.optimizer)
        self._steps: int = saved.get("steps", 0)
        self._scaler = internals.loss_scaler(self._engine) if setup.precision == "fp16" else None
        if self._scaler:
            # At the lowest scale DeepSpeed would raise a bare exception, where the run should count a skip.
            self._scaler.raise_error_at_min_scale = False
            for field, value in saved.get("loss_scale", {}).items():
                setattr(self._scaler, field, value)
        self.shards = internals.local_shards(self._engine, self._parameters, setup.world, self._steps)
        if matrices:
            self._optimizer.muon = self._muon(setup, matrices)

    def _muon(self, setup: EngineSetup, matrices: Mapping[str, tuple[int, int]]) -> Muon:
        pieces = {}
        for group in self._optimizer.param_groups:
            if group["muon"]:
                members = {name: self._parameters[name] for name in group["muon"]}
                pieces[group["index"]] = internals.local_pieces(self._engine, members, setup.world)
        dtype = torch.bfloat16 if setup.precision == "bf16" else torch.float32
        return Muon(setup.world, matrices, pieces, setup.deepspeed.stage > 0, dtype)

    def accumulate(self, compute_loss: Callable[[], Tensor], is_last: bool) -> None:
        """Run the forward and backward pass of one micro-batch. The gradients are averaged over the ranks."""
        if self.reducer:
            self.reducer.begin_pass(is_last)
        self._heartbeat.tick()
        loss = self._engine(compute_loss) * internals.missing_loss_scale(self._engine)
        self._heartbeat.tick()
        self._engine.backward(loss, scale_wrt_gas=False)

    def skip(self) -> float | None:
        """End an update whose gradients are all zero, without a step. The zeros stay, and add nothing to the next."""
        if self.reducer:
            self.reducer.finish_reducing()
        return None

    def step(self, learning_rate: float, veto: Callable[[float], bool] = lambda norm: False) -> float | None:
        """Apply the accumulated gradient and return its norm. If it is not finite, drop it and return None.

        `veto` is asked once, with the norm, and a finite gradient is dropped too if it returns True.
        """
        for group in self._optimizer.param_groups:
            group["lr"] = learning_rate
        norm = cache(lambda: internals.gradient_norm(self._engine))
        self._optimizer.is_vetoed = is_vetoed = cache(lambda: veto(norm()))
        self._heartbeat.tick()
        self._engine.step()
        if not self._engine.was_step_applied():
            return None
        self._steps += not is_vetoed()
        return norm()

    @property
    def loss_scale(self) -> float | None:
        return float(self._scaler.cur_scale) if self._scaler else None

    @contextmanager
    def frozen(self) -> Iterator[None]:
        """Freeze this engine's modules, such as a discriminator, while another optimizer's loss runs through them.

        Otherwise ZeRO stages 0 and 1 would keep the gradient of that loss.
        """
        for parameter in self._parameters.values():
            parameter.requires_grad_(False)
        try:
            yield
        finally:
            for parameter in self._parameters.values():
                parameter.requires_grad_(True)

    def state(self) -> dict[str, Any]:
        """Return what a checkpoint keeps of this engine besides tensors: its count of steps and fp16's loss scale."""
        scaler = {field: getattr(self._scaler, field) for field in _SCALER_FIELDS if hasattr(self._scaler, field)}
        return {"steps": self._steps, "loss_scale": scaler}

    def close(self) -> None:
        if self.reducer:
            self.reducer.close()
        self._engine.destroy()


def _initialize(
    setup: EngineSetup,
    part: nn.Module,
    parameters: Mapping[str, nn.Parameter],
    for_muon: Collection[str],
    undecayed: Collection[str],
    materialize: Materialize,
) -> Any:
    """Load the parameters that one optimizer trains, make that optimizer, and return DeepSpeed's engine for them."""
    deepspeed = internals.import_deepspeed(setup.world)
    if setup.precision == "fp16" and not deepspeed.get_accelerator().is_fp16_supported():
        raise setup.world.logged(UserError(setup.deepspeed.fp16_refusal()))
    settings = setup.optimizer
    guarded = setup.deepspeed.stage == 0 and setup.precision == "fp32"
    elements = sum(parameter.numel() for parameter in parameters.values())
    completed = setup.deepspeed.complete(
        precision=setup.precision,
        clip_norm=0.0 if guarded else settings.clip_norm,
        parameters=elements,
        on_gpu=setup.world.device.type == "cuda",
    )
    largest = setup.deepspeed.buckets(elements).gather
    groups = parameter_groups(parameters, settings.weight_decay, largest, for_muon, undecayed)
    if for_muon:
        # Stage 3 would otherwise step a large group in several turns.
        completed["zero_optimization"]["sub_group_size"] = 2 * elements
    padding = nn.ParameterList()

    def zeros(count: int) -> nn.Parameter:
        return padding.append(torch.zeros(count, dtype=DTYPES[setup.precision], device=setup.world.device))[-1]

    # These two set-ups compute on views of flat groups, which DeepSpeed's `parameter_alignment` does not reach.
    if setup.deepspeed.takes_bf16_optimizer(setup.precision) or (setup.deepspeed.stage == 3 and setup.world.size == 1):
        for group in groups:
            pad_group(group, setup.world.size, zeros)
    optimizer = (GuardedOptimizer if guarded else Optimizer)(groups, settings)
    partitioner = internals.Partitioner(deepspeed, completed)
    try:
        for name, parameter in part.named_parameters():
            materialize(name, parameter)
            if setup.deepspeed.stage == 3:
                partitioner.partition(parameter)
        part.add_module("alignment_padding", padding)
        if setup.deepspeed.stage == 3:
            for parameter in padding:
                partitioner.partition(parameter)
        return deepspeed.initialize(model=part, optimizer=optimizer, config=completed)[0]
    except (ValueError, AssertionError, NotImplementedError, deepspeed.DeepSpeedConfigError) as error:
        message = f"DeepSpeed refuses train.deepspeed={setup.deepspeed.name}. Fix it, or start from zero1.\n{error}"
        raise setup.world.logged(UserError(message)) from error
