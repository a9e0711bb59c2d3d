"""A model under DeepSpeed for the length of one phase."""

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor

from tts_ds.batch import Batch
from tts_ds.checkpoint import Checkpoint, persistent_buffers
from tts_ds.contract import Family, Phase, Step
from tts_ds.errors import UserError
from tts_ds.train.engine import PartEngine
from tts_ds.train.job import Job
from tts_ds.train.precision import DTYPES
from tts_ds.train.sharded_state import GATHER_ELEMENTS, ShardedState


class EvaluationError(Exception):
    """Raised on all ranks together, after a warning has named the cause. Training goes on."""


class Learner:
    """Built for the phase that follows `checkpoint`, so a change of phase and a resume take the same path."""

    def __init__(self, job: Job, checkpoint: Checkpoint | None) -> None:
        self.job = job
        self.model = job.world.together(lambda: _restored_model(job, checkpoint))
        last = job.recipe.train.updates
        self.phases = self.model.phases(last)
        self.phase, self.updates = _phase_at(self.phases, checkpoint.update + 1 if checkpoint else 1, last)
        self.shapes = {name: list(parameter.shape) for name, parameter in self.model.named_parameters()}
        job.world.together(self._freeze_what_does_not_train)
        # Engines give the parameters new storage, and these references keep the fp32 values.
        weights = {name: parameter.detach() for name, parameter in self.model.named_parameters()}
        same_phase = checkpoint is not None and checkpoint.state["phase"] == self.phase.name
        saved = checkpoint.state["optimizers"] if checkpoint and same_phase else {}
        frozen = {name: weights[name] for name, value in self.model.named_parameters() if not value.requires_grad}
        self.model.to(job.world.device)
        for parameter in self.model.parameters():
            parameter.data = parameter.data.to(DTYPES[job.precision])
        children = self.model.parts()
        self.engines = {
            part: PartEngine(job, self.model, children[part], saved.get(part, {})) for part in self.phase.parts
        }
        pieces = [piece for engine in self.engines.values() for piece in engine.pieces]
        self.state = ShardedState(job.world, pieces, job.deepspeed.stage == 0, frozen)
        job.world.together(lambda: self.state.start_from(weights, checkpoint, same_phase))
        if checkpoint:
            checkpoint.release()
        self._plain: Family | None = None

    def step(self, batch: Batch, update: int) -> Step:
        return Step(update, self.phase, batch.draws(self.job.recipe.train.seed, update))

    @contextmanager
    def plain_model(self, kind: str) -> Iterator[Family]:
        """An unwrapped fp32 copy with the `weights` or the `ema`. All ranks enter; inside, each is on its own."""
        if self.job.world.attempt("Copying the model for evaluation", self._place_plain_model) is None:
            if self._plain is not None:
                self._plain.cpu()
            raise EvaluationError
        assert self._plain is not None
        self.state.gather_into(self._plain, kind)
        for name, buffer in persistent_buffers(self.model).items():
            self._plain.get_buffer(name).copy_(buffer)
        try:
            yield self._plain
        finally:
            self._plain.cpu()

    def _place_plain_model(self) -> None:
        if self._plain is None:
            self._plain = self.job.new_model().eval().requires_grad_(False)
        self._plain.to(self.job.world.device)
        # The room that gathering needs, where running out would leave the other ranks in a collective.
        torch.empty(min(2 * GATHER_ELEMENTS, sum(map(math.prod, self.shapes.values()))), device=self.job.world.device)

    def describe(self) -> dict[str, Any]:
        optimizers = {part: engine.state() for part, engine in self.engines.items()}
        return {"phase": self.phase.name, "parameters": self.shapes, "optimizers": optimizers}

    def close(self) -> None:
        for engine in self.engines.values():
            engine.close()

    def _freeze_what_does_not_train(self) -> None:
        model, phase = self.model, self.phase
        trained = tuple(f"{child}." for part in phase.parts for child in model.parts()[part])
        owned = tuple(f"{child}." for children in model.parts().values() for child in children)
        for name, parameter in model.named_parameters():
            if not name.startswith(owned):
                raise UserError(f"The parameter {name} is in no part of the family. Put it in a part's child module.")
            if not name.startswith(trained) or name.startswith(tuple(f"{module}." for module in phase.frozen)):
                parameter.requires_grad_(False)
        # Left in, they would decay under some ZeRO stages and not under others.
        if unused := self._parameters_without_gradient():
            self.job.world.warn(
                f"these parameters get no gradient in phase {phase.name} and stay as they are: {', '.join(unused)}"
            )
        for name in unused:
            model.get_parameter(name).requires_grad_(False)

    def _parameters_without_gradient(self) -> list[str]:
        batch = Batch.of([self.job.stand_in_clip()], self.job.mel, torch.device("cpu"))
        handover: Mapping[str, Tensor] = {}
        unused = []
        for part in self.phase.parts:
            output = self.model.losses(part, batch, self.step(batch, self.phase.first_update), handover)
            handover = {**handover, **{name: tensor.detach() for name, tensor in output.handover.items()}}
            children = tuple(f"{child}." for child in self.model.parts()[part])
            own = {
                name: p for name, p in self.model.named_parameters() if p.requires_grad and name.startswith(children)
            }
            total = torch.stack([loss.per_clip.sum() for loss in output.losses.values()]).sum()
            gradients = torch.autograd.grad(total, list(own.values()), allow_unused=True)
            unused += [name for name, gradient in zip(own, gradients, strict=True) if gradient is None]
        return unused


def _restored_model(job: Job, checkpoint: Checkpoint | None) -> Family:
    model = job.new_model()
    if checkpoint:
        checkpoint.load_into(model, ema=False)
    return model


def _phase_at(phases: Sequence[Phase], update: int, last: int) -> tuple[Phase, range]:
    """The phase that holds `update`, and all its updates."""
    later = [phase.first_update for phase in phases if phase.first_update > update]
    phase = [phase for phase in phases if phase.first_update <= update][-1]
    return phase, range(phase.first_update, min([*later, last + 1]))
