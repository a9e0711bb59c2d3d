"""The model and its fp32 weights at the start of a phase: whole, or under ZeRO-3 a share for each rank."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor, nn

from tts_ds.contract import TrainableModel
from tts_ds.runs.checkpoint import Checkpoint, persistent_buffers
from tts_ds.train.engine.deferred_init import build_deferred
from tts_ds.train.engine.engine import EngineSetup
from tts_ds.train.engine.internals import own_range
from tts_ds.train.engine.precision import DTYPES
from tts_ds.train.engine.sharded_state import add_shares, place_share
from tts_ds.train.finetune.weights import BaseWeights


class ModelSource(NamedTuple):
    # Makes it untrained.
    build: Callable[[], TrainableModel]
    # Of a fine-tuning run that has not saved yet.
    base: BaseWeights | None
    # What each token stands for.
    symbols: Sequence[str]


class WholeWeights:
    """Of a checkpoint each rank reads a share, so a parameter has its saved values only once it is placed."""

    def __init__(self, source: ModelSource, setup: EngineSetup, checkpoint: Checkpoint | None) -> None:
        self._setup = setup
        self.model = source.build()
        # Not by name: a tied parameter has several.
        self._shares: dict[Tensor, dict[int, Tensor]] = {}
        if checkpoint:
            checkpoint.load_buffers_into(self.model)
            for name, parameter in self.model.named_parameters():
                self._shares[parameter] = checkpoint.read_share("weights", name, setup.world.rank, setup.world.size)
        elif source.base:
            source.base.load_into(dict(self.model.named_parameters()) | persistent_buffers(self.model))
        else:
            tensors = self.model.state_dict()
            for name, values in self.model.pretrained_weights(source.symbols).items():
                tensors[name].copy_(values)
        # In fp32 a parameter keeps its values wherever it moves. In half precision they are held on to here.
        self._values = {
            name: parameter if setup.precision == "fp32" else parameter.detach()
            for name, parameter in self.model.named_parameters()
        }

    def place(self, name: str, parameter: nn.Parameter) -> None:
        """Put a parameter on the device, in the run's precision. All ranks call this in the same order."""
        if parameter in self._shares:
            whole = torch.empty(parameter.numel(), device=self._setup.world.device)
            place_share(self._shares.pop(parameter), whole)
            add_shares(self._setup.world, whole)
            parameter.detach().copy_(whole.view(parameter.shape))
        parameter.data = parameter.data.to(self._setup.world.device, DTYPES[self._setup.precision])

    def read(self, name: str, start: int, stop: int) -> Tensor:
        assert not self._shares, "every parameter is placed first"
        return self._values[name].detach().flatten()[start:stop]


class ShardedWeights:
    """Each rank builds or reads only the range of each parameter that ZeRO-3 will give it."""

    def __init__(self, source: ModelSource, setup: EngineSetup, checkpoint: Checkpoint | None) -> None:
        self._setup = setup
        self._own = partial(own_range, setup.world)
        deferred = build_deferred(source.build) if checkpoint else build_deferred(source.build, self._own)
        self.model, self._values = deferred.model, deferred.kept
        self._sizes = {name: parameter.numel() for name, parameter in self.model.named_parameters()}
        if not deferred.was_never_whole:
            setup.world.info(
                "note:       the family reads its weights as it is built, so each rank built it whole first"
            )
        if checkpoint:
            checkpoint.load_buffers_into(self.model)
            for name, size in self._sizes.items():
                self._values[name] = checkpoint.read("weights", name, self._own(size).start, self._own(size).stop)
        elif source.base:
            source.base.load_into(persistent_buffers(self.model))
            for name, size in self._sizes.items():
                self._values[name] = source.base.start(name, self._values[name], self._own(size))
        else:
            for name, values in self.model.pretrained_weights(source.symbols).items():
                if name in self._sizes:
                    self._values[name] = values.flatten()[self._own(self._sizes[name])].to(torch.float32, copy=True)
                else:
                    self.model.get_buffer(name).copy_(values)

    def place(self, name: str, parameter: nn.Parameter) -> None:
        world, own = self._setup.world, self._own(self._sizes[name])
        whole = torch.zeros(self._sizes[name], device=world.device)
        whole[own] = self._values[name]
        parameter.data = world.sum_(whole).view(parameter.shape).to(DTYPES[self._setup.precision])

    def read(self, name: str, start: int, stop: int) -> Tensor:
        own = self._own(self._sizes[name])
        assert (start, stop) == (own.start, own.stop)
        return self._values[name]
