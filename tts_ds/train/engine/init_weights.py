"""Builds the model and its fp32 weights at the start of a phase: whole, or under ZeRO-3 one share on each rank."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor, nn

from tts_ds.contract import TrainableModel
from tts_ds.runs.checkpoint import Checkpoint, persistent_buffers
from tts_ds.train.engine.deferred_init import build_deferred
from tts_ds.train.engine.engine import EngineSetup
from tts_ds.train.engine.internals import local_range
from tts_ds.train.engine.precision import DTYPES
from tts_ds.train.engine.sharded_state import add_shares, fill_share
from tts_ds.train.finetune.weights import BaseWeights


class ModelOrigin(NamedTuple):
    """The inputs from which a run's first weights are made."""

    # Builds the untrained model.
    build: Callable[[], TrainableModel]
    # The base model of a fine-tuning run that has not saved yet.
    base: BaseWeights | None
    # What each token stands for.
    symbols: Sequence[str]


class WholeWeights:
    """A model of which every rank holds all the weights, as under ZeRO stages 0 to 2.

    Each rank reads only a share of a checkpoint, so a parameter has its saved values only after `materialize`.
    """

    def __init__(self, origin: ModelOrigin, setup: EngineSetup, checkpoint: Checkpoint | None) -> None:
        self._setup = setup
        self.model = origin.build()
        # The keys are the parameters and not their names, as a tied parameter has several names.
        self._shares: dict[Tensor, dict[int, Tensor]] = {}
        if checkpoint:
            checkpoint.load_buffers_into(self.model)
            for name, parameter in self.model.named_parameters():
                self._shares[parameter] = checkpoint.read_share("weights", name, setup.world.rank, setup.world.size)
        elif origin.base:
            origin.base.load_into(dict(self.model.named_parameters()) | persistent_buffers(self.model))
        else:
            tensors = self.model.state_dict()
            for name, values in self.model.pretrained_weights(origin.symbols).items():
                tensors[name].copy_(values)
        # In fp32 a parameter keeps its values wherever it moves. In half precision they are held on to here.
        self._values = {
            name: parameter if setup.precision == "fp32" else parameter.detach()
            for name, parameter in self.model.named_parameters()
        }

    def materialize(self, name: str, parameter: nn.Parameter) -> None:
        """Put a parameter on the device, in the run's precision. All ranks call this in the same order."""
        if parameter in self._shares:
            whole = torch.empty(parameter.numel(), device=self._setup.world.device)
            fill_share(self._shares.pop(parameter), whole)
            add_shares(self._setup.world, whole)
            parameter.detach().copy_(whole.view(parameter.shape))
        parameter.data = parameter.data.to(self._setup.world.device, DTYPES[self._setup.precision])

    def read(self, name: str, start: int, stop: int) -> Tensor:
        """Return a range of a flattened parameter's fp32 values."""
        assert not self._shares, "every parameter is materialized first"
        return self._values[name].detach().flatten()[start:stop]


class ShardedWeights:
    """A model for ZeRO-3, of whose parameters each rank builds or reads only the range that it will keep."""

    def __init__(self, origin: ModelOrigin, setup: EngineSetup, checkpoint: Checkpoint | None) -> None:
        self._setup = setup
        self._local_range = partial(local_range, setup.world)
        deferred = build_deferred(origin.build) if checkpoint else build_deferred(origin.build, self._local_range)
        self.model, self._values = deferred.model, deferred.kept
        self._sizes = {name: parameter.numel() for name, parameter in self.model.named_parameters()}
        if not deferred.was_never_whole:
            setup.world.info(
                "note:       the family reads its weights as it is built, so each rank built it whole first"
            )
        if checkpoint:
            checkpoint.load_buffers_into(self.model)
            for name, size in self._sizes.items():
                self._values[name] = checkpoint.read(
                    "weights", name, self._local_range(size).start, self._local_range(size).stop
                )
        elif origin.base:
            origin.base.load_into(persistent_buffers(self.model))
            for name, size in self._sizes.items():
                self._values[name] = origin.base.start(name, self._values[name], self._local_range(size))
        else:
            for name, values in self.model.pretrained_weights(origin.symbols).items():
                if name in self._sizes:
                    self._values[name] = values.flatten()[self._local_range(self._sizes[name])].to(
                        torch.float32, copy=True
                    )
                else:
                    self.model.get_buffer(name).copy_(values)

    def materialize(self, name: str, parameter: nn.Parameter) -> None:
        """Assemble a parameter from all ranks' ranges, on the device and in the run's precision. All ranks call it."""
        world, local = self._setup.world, self._local_range(self._sizes[name])
        whole = torch.zeros(self._sizes[name], device=world.device)
        whole[local] = self._values[name]
        parameter.data = world.sum_(whole).view(parameter.shape).to(DTYPES[self._setup.precision])

    def read(self, name: str, start: int, stop: int) -> Tensor:
        local = self._local_range(self._sizes[name])
        assert (start, stop) == (local.start, local.stop)
        return self._values[name]
