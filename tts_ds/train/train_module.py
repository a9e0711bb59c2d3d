"""Puts a model under DeepSpeed for the length of one training phase."""

import gc
import math
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import asdict
from typing import Any

import torch

from tts_ds.batch import Batch
from tts_ds.clip import Clip
from tts_ds.config.schema import Recipe
from tts_ds.contract import Collate, Step
from tts_ds.distributed.world import World
from tts_ds.errors import UserError
from tts_ds.frozen import digests_of
from tts_ds.runs.checkpoint import Checkpoint
from tts_ds.train.engine.compile import accelerate
from tts_ds.train.engine.engine import EngineSetup, PartEngine
from tts_ds.train.engine.gradients import backward_order
from tts_ds.train.engine.graphs import Graphs
from tts_ds.train.engine.init_weights import ModelOrigin, ShardedWeights, WholeWeights
from tts_ds.train.engine.sharded_state import ShardedState
from tts_ds.train.passes import run_parts
from tts_ds.train.phases import check_freeze, is_trained, phase_at, phases_after
from tts_ds.train.plain_copy import PlainCopy, move_buffers
from tts_ds.train.schedule import Rate
from tts_ds.utils.malloc import keep_freed_memory, keep_no_freed_memory, return_freed_memory
from tts_ds.utils.pretrained import cache_first

# With this many parameters or more, a CPU run gives freed memory back, and accepts the page faults that this costs.
_LARGE_MODEL = 200_000_000


class TrainModule:
    """A model with its engines, optimizers and EMA, for one phase of a run.

    It is built for the phase that follows `checkpoint`, so a change of phase and a resume take the same path.
    """

    def __init__(
        self,
        recipe: Recipe,
        setup: EngineSetup,
        origin: ModelOrigin,
        collate: Collate,
        dummy_clip: Clip,
        checkpoint: Checkpoint | None,
    ) -> None:
        self.recipe, self.world, self.zero_stage = recipe, setup.world, setup.deepspeed.stage
        self.collate, self.dummy_clip = collate, dummy_clip
        self._inference_precision = inference_precision(recipe, setup.precision)
        if checkpoint:
            # The engines of the phase before are full of cycles, and would hold their memory beside this one's.
            gc.collect()
        on_cpu = self.world.device.type == "cpu"
        if on_cpu:
            keep_no_freed_memory()
        holder = ShardedWeights if self.zero_stage == 3 else WholeWeights
        weights = self.world.run_on_all(lambda: holder(origin, setup, checkpoint))
        self.model = weights.model
        fetch_once(self.world, self.model.fetch)
        last = recipe.train.updates
        self.phases = phases_after(checkpoint, self.model.phases(last))
        self.phase, self.updates = phase_at(self.phases, checkpoint.update + 1 if checkpoint else 1, last)
        # The learning rate of the last update that is done.
        self.rate = Rate.of(checkpoint) if checkpoint and checkpoint.update in self.updates else Rate()
        self.shapes = {name: list(parameter.shape) for name, parameter in self.model.named_parameters()}
        if not (recipe.finetune.source or checkpoint):
            self._warn_of_modules_that_never_train()
        self.world.run_on_all(self._freeze_what_the_phase_holds)
        # One rank decides the order, as all must reduce their gradients in the same order.
        self._trained = self.world.run_on_rank0(self._backward_orders)
        self._freeze_what_gets_no_gradient()
        frames = recipe.data.batch_seconds * self.model.setup.mel.frame_rate / self.world.size * len(self.updates)
        wants_graphs = accelerate(self.model.blocks(), recipe.train, setup, frames)
        self._start_engines(setup, weights, checkpoint)
        self.graphs = self._graphs() if wants_graphs else None
        streams = self.zero_stage == 3 and self.world.size > 1 and bool(self.model.blocks())
        self.copy = PlainCopy(origin.build, self.world, self.state, streams)
        self._whole_copy = PlainCopy(origin.build, self.world, self.state, streams=False) if streams else self.copy
        del weights
        if on_cpu:
            return_freed_memory()
            if sum(map(math.prod, self.shapes.values())) < _LARGE_MODEL:
                keep_freed_memory()

    def step(self, batch: Batch, update: int) -> Step:
        """Return what the model is told about a batch: the update, the phase and the batch's random draws."""
        return Step(update, self.phase, batch.draws(self.recipe.train.seed, update))

    def plain_model(self, kind: str, only_to_run: bool = False, in_fp32: bool = False) -> AbstractContextManager[Any]:
        """Return a context manager that lends an unwrapped copy of the model, with its `weights` or its `ema`.

        All ranks must enter it, and each may then work alone. The copy is whole and in fp32, unless it is
        `only_to_run`. ZeRO-3 then gathers its blocks one at a time, so their weights mean nothing outside a pass, and
        it has the precision of `eval.precision` unless `in_fp32` is set.
        """
        if not only_to_run:
            return self._whole_copy.of(kind, self.model)
        return self.copy.of(kind, self.model, "fp32" if in_fp32 else self._inference_precision)

    def describe(self) -> dict[str, Any]:
        """Return the fields of state.json that describe the training phase, the weights and the optimizers."""
        optimizers = {part: engine.state() for part, engine in self.engines.items()}
        starts = {phase.name: phase.first_update for phase in self.phases}
        phase = {"phase": self.phase.name, "speaks": self.phase.speaks, "phase_starts": starts}
        weights = {"parameters": self.shapes, "has_ema": self.state.has_ema, "frozen": digests_of(self.model)}
        return {**phase, **weights, "optimizers": optimizers, "rate": asdict(self.rate)}

    def close(self) -> None:
        self.graphs = None
        for engine in self.engines.values():
            engine.close()

    def _graphs(self) -> Graphs | None:
        """Return the CUDA graphs for this phase of training, or None if it has several optimizers, as a GAN does."""
        engine, *others = self.engines.values()
        if others or not engine.reducer:
            self.world.info(f"phase {self.phase.name} trains several parts, and so runs without CUDA graphs")
            return None
        return Graphs(self.world, self.model, engine.reducer)

    def _start_engines(
        self, setup: EngineSetup, weights: WholeWeights | ShardedWeights, checkpoint: Checkpoint | None
    ) -> None:
        """Start a DeepSpeed engine for each optimizer, and load the weights, the moments and the EMA into them."""
        model, children = self.model, self.model.parts()
        same_phase = checkpoint is not None and checkpoint.state["phase"] == self.phase.name
        saved = checkpoint.state["optimizers"] if checkpoint and same_phase else {}
        frozen = {name: value.numel() for name, value in model.named_parameters() if not value.requires_grad}
        move_buffers(model, self.world.device)
        in_engines = tuple(f"{child}." for part in self.phase.parts for child in children[part])
        for name, parameter in model.named_parameters():
            if not name.startswith(in_engines):
                weights.materialize(name, parameter)
        self.engines = {
            part: PartEngine(
                setup, model, children[part], self._trained[part], saved.get(part, {}), weights.materialize
            )
            for part in self.phase.parts
        }
        shards = [shard for engine in self.engines.values() for shard in engine.shards]
        self.state = ShardedState(self.world, shards, self.zero_stage == 0, frozen, self.recipe.train.ema_decay > 0)
        self.world.run_on_all(lambda: self.state.start_from(weights.read, checkpoint, same_phase))
        if checkpoint:
            checkpoint.release()

    def _freeze_what_the_phase_holds(self) -> None:
        """Turn off the gradients of the weights that this training phase or `finetune.freeze` leaves unchanged."""
        model, phase, freeze = self.model, self.phase, self.recipe.finetune.freeze
        check_freeze(model, self.phases, freeze)
        owned = tuple(f"{child}." for children in model.parts().values() for child in children)
        for name, parameter in model.named_parameters():
            if not name.startswith(owned):
                raise UserError(f"The parameter {name} is in no part of the family. Put it in a part's child module.")
            if not is_trained(name, model, phase, freeze):
                parameter.requires_grad_(False)

    def _freeze_what_gets_no_gradient(self) -> None:
        """Freeze the parameters that no loss reaches, which would otherwise decay under some ZeRO stages only."""
        trained = {name for names in self._trained.values() for name in names}
        named = self.model.named_parameters()
        if unused := [name for name, parameter in named if parameter.requires_grad and name not in trained]:
            self.world.warn(
                f"these parameters get no gradient in phase {self.phase.name} and stay as they are: {', '.join(unused)}"
            )
        for name in unused:
            self.model.get_parameter(name).requires_grad_(False)

    def _warn_of_modules_that_never_train(self) -> None:
        """Warn of modules that train in no phase of the run. Weights that the model itself has frozen do not count."""
        free = (name for name, parameter in self.model.named_parameters() if parameter.requires_grad)
        names = [name for name in free if not any(is_trained(name, self.model, phase) for phase in self.phases)]
        if modules := dict.fromkeys(name.partition(".")[0] for name in names):
            self.world.warn(
                f"no phase trains {', '.join(modules)}, whose weights stay random. "
                "Give each phase a share of the run, or start from finetune.source."
            )

    def _backward_orders(self) -> dict[str, list[str]]:
        """Return, for each optimizer of this training phase, its parameters in the order their gradients arrive."""
        batch = self.collate([self.dummy_clip], device=torch.device("cpu"))
        orders = {}
        for part, forward in run_parts(self.model, batch, self.step(batch, self.phase.first_update)):
            output = forward()
            children = tuple(f"{child}." for child in self.model.parts()[part])
            trainable = {
                name: p for name, p in self.model.named_parameters() if p.requires_grad and name.startswith(children)
            }
            orders[part] = backward_order(
                torch.stack([loss.per_clip.sum() for loss in output.losses.values()]), trainable
            )
        return orders


def inference_precision(recipe: Recipe, training_precision: str) -> str:
    """Return the precision of the model's large layers in evaluation, and in the monitor's checks and samples."""
    if recipe.eval.precision != "auto":
        return recipe.eval.precision
    return "bf16" if training_precision == "bf16" else "fp32"


def fetch_once(world: World, fetch: Callable[[], None]) -> None:
    """Run a download on the first rank, and then on the others, which may find it in a shared cache."""
    world.run_on_all(lambda: fetch() if world.is_main else None)
    with cache_first():
        world.run_on_all(lambda: None if world.is_main else fetch())
