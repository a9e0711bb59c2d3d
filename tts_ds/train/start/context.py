"""Holds everything that is settled before the first update, and builds the trainer's components from it."""

from collections import Counter
from collections.abc import Set
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from torch import Tensor

from tts_ds.clip import FEATURES, Clip
from tts_ds.config.schema import Recipe
from tts_ds.contract import Collate, ModelSetup, TrainableModel, collator, inputs_of
from tts_ds.data.loading.loader import Loader
from tts_ds.distributed.signals import StopRequest
from tts_ds.distributed.world import World
from tts_ds.models import build_model
from tts_ds.runs.checkpoint import FORMAT_VERSION, MONITOR_FILE, Checkpoint
from tts_ds.runs.folder import RunFolder
from tts_ds.text.tokenizer import Tokenizer
from tts_ds.train.callbacks.evaluation import Evaluator
from tts_ds.train.callbacks.monitor.monitoring import Monitoring
from tts_ds.train.callbacks.monitor.text_probes import TextProbes
from tts_ds.train.callbacks.validation import ValidationClips
from tts_ds.train.checkpointing.checkpointer import Checkpointer
from tts_ds.train.checkpointing.growth import overlaid
from tts_ds.train.engine.config import DeepSpeedConfig
from tts_ds.train.engine.deferred_init import build_deferred, initial_embedding_table, text_table_name
from tts_ds.train.engine.engine import EngineSetup
from tts_ds.train.engine.init_weights import ModelOrigin
from tts_ds.train.finetune.initial_embedding import kept_embedding
from tts_ds.train.start.acoustic_model import with_acoustic_model
from tts_ds.train.start.data_state import DataState
from tts_ds.train.start.kind import Start
from tts_ds.train.start.recipe import Resolved
from tts_ds.train.train_module import TrainModule
from tts_ds.utils import rng


@dataclass(frozen=True)
class TrainingContext:
    """A training job that has passed its checks.

    It builds the trainer's components, and gives each only what it uses.
    """

    world: World
    start: Start
    resolved: Resolved
    deepspeed: DeepSpeedConfig
    loader: Loader
    # The start's checkpoint, with room for any weights that this start adds.
    resumed: Checkpoint | None

    @property
    def recipe(self) -> Recipe:
        return self.resolved.recipe

    @property
    def precision(self) -> str:
        return self.resolved.in_effect.train.precision

    @property
    def run(self) -> RunFolder:
        return self.start.run

    @property
    def data(self) -> DataState:
        return self.resolved.data

    @property
    def model_class(self) -> Any:
        return self.resolved.inputs.family

    @property
    def setup(self) -> ModelSetup:
        return self.resolved.inputs.setup

    @property
    def tokenizer(self) -> Tokenizer:
        return self.resolved.inputs.tokenizer

    @property
    def symbols(self) -> Counter[str]:
        """The number of times that each symbol occurs in the corpus's text."""
        return self.resolved.inputs.symbols

    @property
    def changes_the_loss(self) -> bool:
        """True if this job has other data or other model keys than the checkpoint that it resumes."""
        return bool(self.data.change_at(self.start.update + 1)) or self.resolved.inputs.has_new_keys

    def new_model(self) -> TrainableModel:
        """Build the model with its initial weights, even in a run that goes on to load others."""
        model = build_model(self.recipe.model, self.setup, self.recipe.train.seed)
        return with_acoustic_model(model, self.recipe.finetune.acoustic_model)

    @cached_property
    def collate(self) -> Collate:
        return collator(self.setup, inputs_of(self.model_class), self.world.device)

    @cached_property
    def dummy_clip(self) -> Clip:
        """The clip for a micro-batch that must run, to keep ranks in step, but counts for nothing.

        It is faint noise, or a real clip for a model that reads stored features.
        """
        if any(FEATURES in name for name in self.loader.reader.inputs):
            reader, sampled = self.loader.reader, self.data.sampler.update(1)
            clips = (reader.read(sampled[index : index + 1])[0] for index in reversed(range(len(sampled.rows))))
            intact = next((clip for clip in clips if isinstance(clip, Clip)), None)
            clip = replace(intact or reader.read_whole(sampled[-1:])[0], source="")
            if not self.setup.target.is_mel and len(clip.features) == 1:
                # The first rank runs it on its CPU as each phase begins, whatever the model's size.
                name = self.setup.target.stored_name
                return replace(clip, tokens=clip.tokens[:2], features={name: clip.features[name][:2]})
            return clip
        noise = rng.uniform(0, np.arange(self.setup.mel.sample_rate // 2)) - 0.5
        return Clip((0.02 * noise).astype(np.float32), text="", tokens=(self.tokenizer.unknown_id,) * 2)

    def train_module(self, checkpoint: Checkpoint | None) -> TrainModule:
        """Build the model and its engines for the phase that follows this checkpoint. Every rank calls this."""
        setup = EngineSetup(self.world, self.deepspeed, self.precision, self.recipe.optimizer)
        origin = ModelOrigin(self.new_model, self.resolved.base, self.tokenizer.symbols)
        dummy = self.world.run_on_all(lambda: self.dummy_clip)
        return TrainModule(self.recipe, setup, origin, self.collate, dummy, checkpoint)

    def checkpointer(self) -> Checkpointer:
        """Build the saver of the run's checkpoints. A run that branched off another protects none of that one's."""
        start, settings = self.start, self.recipe.checkpoint
        protected = start.checkpoint.state["protected"] if start.kind == "resume" and start.checkpoint else []
        return Checkpointer(
            self.run, self.world, settings, self.tokenizer.model, self.describe, start.update, protected
        )

    def validation_clips(self, also: Set[str] = frozenset()) -> ValidationClips:
        """Return the validation clips, decoded with the model's inputs and those in `also`."""
        return ValidationClips(self.run.held_out, replace(self.loader, reader=self.loader.reader.including(also)))

    def evaluator(self, stop: StopRequest) -> Evaluator:
        """Build the callback that evaluates speech. The context must have been built for a job that evaluates."""
        assert self.resolved.evaluation is not None
        # Texts are read as in training, whichever tokens have been met so far.
        clips, tokenizer = self.validation_clips(), Tokenizer(self.tokenizer.model, self.tokenizer.front_end)
        return Evaluator(self.recipe, self.resolved.evaluation, self.world, self.run, clips, tokenizer, stop)

    def text_monitor(self) -> Monitoring:
        """Build the callback that checks whether the model is learning its text."""
        clips = self.validation_clips({self.setup.target.input, "tokens"})
        collate = collator(self.setup, clips.loader.reader.inputs, self.world.device)
        text = self.tokenizer, self.symbols, self._initial_embedding
        probes = TextProbes(self.recipe, self.world, self.run, clips, collate, self.setup, *text)
        # With a larger vocabulary, the monitor's own aligner starts again.
        inputs, checkpoint = self.resolved.inputs, self.start.checkpoint
        is_same_model = not (inputs.has_new_rows or inputs.has_new_keys)
        if checkpoint and is_same_model and (checkpoint.path / MONITOR_FILE).exists():
            probes.reference.load(checkpoint.tensors(MONITOR_FILE))
        return Monitoring(self.recipe, probes)

    def describe(self, update: int) -> dict[str, Any]:
        """Return the fields of state.json that describe the run, its text and its data at this update."""
        return {
            "version": FORMAT_VERSION,
            "update": update,
            **self.tokenizer.front_end.state(),
            "ranks": self.world.size,
            "recipe": self.recipe.to_dict(),
            "setup": asdict(self.setup),
            "given": self.recipe.given.stored(),
            "parent": asdict(self.start.parent) if self.start.parent else None,
            **self.data.state(update),
        }

    def _initial_embedding(self, present: Tensor) -> Tensor:
        """Return the first rows of the text embedding as they were before the first update.

        `present` holds those rows as they are now. Tokens that a resume has added keep their present values.
        """
        present, rows = present.detach().to("cpu", copy=True), len(present)
        if self.recipe.finetune.source or self.setup.architecture:
            known = None if self.resumed else self.world.run_on_rank0(lambda: self._first_table()[:rows].clone())
            return overlaid(present, kept_embedding(self.run.initial_embedding, self.world, known, present)[:rows])
        sizes_before = [change["tokens_before"] for change in self.data.changes if "tokens_before" in change]
        tokens = min([self.setup.vocabulary_size, *sizes_before])
        first_setup = replace(self.setup, vocabulary_size=tokens)
        table = initial_embedding_table(lambda: build_model(self.recipe.model, first_setup, self.recipe.train.seed))
        return overlaid(present, table[:rows])

    def _first_table(self) -> Tensor:
        """Return the text embedding that a run on a base model or a pretrained network begins with."""
        base = self.resolved.base
        if base and base.text_table is not None:
            return base.text_table
        model = build_deferred(self.new_model).model
        pretrained = model.pretrained_weights(self.tokenizer.symbols).get(text_table_name(model))
        return initial_embedding_table(self.new_model) if pretrained is None else pretrained
