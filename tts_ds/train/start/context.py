"""Everything that is settled before the first update. It makes the trainer's parts, and gives each what it uses."""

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
from tts_ds.models import build_model, family_class, parse_model
from tts_ds.runs.branch import Parent
from tts_ds.runs.checkpoint import FORMAT_VERSION, MONITOR_FILE, Checkpoint
from tts_ds.runs.folder import RunFolder
from tts_ds.text.tokenizer import Tokenizer
from tts_ds.train.callbacks.evaluation import Evaluator
from tts_ds.train.callbacks.monitor.monitoring import Monitoring
from tts_ds.train.callbacks.monitor.text_probes import TextProbes
from tts_ds.train.callbacks.validation import ValidationClips
from tts_ds.train.checkpointing.growth import overlaid
from tts_ds.train.engine.config import DeepSpeedConfig
from tts_ds.train.engine.deferred_init import build_deferred, initial_embedding_table, text_table_name
from tts_ds.train.engine.engine import EngineSetup
from tts_ds.train.engine.init_weights import ModelSource
from tts_ds.train.finetune.initial_embedding import kept_embedding
from tts_ds.train.finetune.weights import BaseCheckpoint
from tts_ds.train.start.data_state import DataState
from tts_ds.train.train_module import TrainModule
from tts_ds.utils import rng


@dataclass(frozen=True)
class TrainingContext:
    recipe: Recipe
    world: World
    run: RunFolder
    deepspeed: DeepSpeedConfig
    precision: str
    tokenizer: Tokenizer
    symbols: Counter[str]
    setup: ModelSetup
    data: DataState
    loader: Loader
    resumed: Checkpoint | None
    # Of a fine-tuning run that has not saved yet.
    base: BaseCheckpoint | None
    parent: Parent | None

    @property
    def is_new_branch(self) -> bool:
        return bool(self.resumed and self.parent and self.resumed.update == self.parent.update)

    @property
    def changes_the_loss(self) -> bool:
        """Whether this start has other data or model keys than its checkpoint."""
        if not self.resumed:
            return False
        has_new_data = bool(self.data.change_at(self.resumed.update + 1))
        return has_new_data or parse_model(self.resumed.recipe.model)[1] != parse_model(self.recipe.model)[1]

    @property
    def model_class(self) -> Any:
        return family_class(self.recipe.model["family"])

    def new_model(self) -> TrainableModel:
        """Untrained, even where the run has a source."""
        return build_model(self.recipe.model, self.setup, self.recipe.train.seed)

    @cached_property
    def collate(self) -> Collate:
        return collator(self.setup, inputs_of(self.model_class), self.world.device)

    @cached_property
    def dummy_clip(self) -> Clip:
        """For a micro-batch that must run but counts for nothing: faint noise, unless stored features are needed."""
        if any(FEATURES in name for name in self.loader.reader.inputs):
            reader, sampled = self.loader.reader, self.data.sampler.update(1)
            clips = (reader.read(sampled[place : place + 1])[0] for place in reversed(range(len(sampled.rows))))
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
        setup = EngineSetup(self.world, self.deepspeed, self.precision, self.recipe.optimizer)
        source = ModelSource(self.new_model, self.base, self.tokenizer.symbols)
        dummy = self.world.run_on_all(lambda: self.dummy_clip)
        return TrainModule(self.recipe, setup, source, self.collate, dummy, checkpoint)

    def validation_clips(self, also: Set[str] = frozenset()) -> ValidationClips:
        return ValidationClips(self.run.held_out, replace(self.loader, reader=self.loader.reader.including(also)))

    def evaluator(self, stop: StopRequest) -> Evaluator:
        # Texts are read as in training, whichever tokens have been met so far.
        clips, tokenizer = self.validation_clips(), Tokenizer(self.tokenizer.model, self.tokenizer.front_end)
        return Evaluator(self.recipe, self.world, self.run, clips, tokenizer, self.setup, stop)

    def text_monitor(self) -> Monitoring:
        clips = self.validation_clips({self.setup.target.input, "tokens"})
        collate = collator(self.setup, clips.loader.reader.inputs, self.world.device)
        text = self.tokenizer, self.symbols, self._initial_embedding
        probes = TextProbes(self.recipe, self.world, self.run, clips, collate, self.setup, *text)
        # With a larger vocabulary, the monitor's own aligner starts again.
        if type(self.resumed) is Checkpoint and (self.resumed.path / MONITOR_FILE).exists():
            probes.reference.load(self.resumed.tensors(MONITOR_FILE))
        return Monitoring(self.recipe, probes)

    def describe(self, update: int) -> dict[str, Any]:
        """What a checkpoint says of the run."""
        text = self.tokenizer.front_end.state()
        run = {"ranks": self.world.size, "recipe": self.recipe.to_dict(), "setup": asdict(self.setup)}
        run |= {"given": self.recipe.given.stored(), **({"parent": asdict(self.parent)} if self.parent else {})}
        return {"version": FORMAT_VERSION, "update": update, **text, **run, **self.data.state(update)}

    def _initial_embedding(self, present: Tensor) -> Tensor:
        """`present` is the table's first rows. Tokens that a resume has added count from it."""
        present, rows = present.detach().to("cpu", copy=True), len(present)
        if self.recipe.finetune.source or self.setup.architecture:
            known = None if self.resumed else self.world.run_on_rank0(lambda: self._first_table()[:rows].clone())
            return overlaid(present, kept_embedding(self.run.initial_embedding, self.world, known, present)[:rows])
        tokens = min(change.get("tokens_before", self.setup.vocabulary_size) for change in [{}, *self.data.changes])
        at_first = replace(self, setup=replace(self.setup, vocabulary_size=tokens))
        return overlaid(present, initial_embedding_table(at_first.new_model)[:rows])

    def _first_table(self) -> Tensor:
        if self.base and self.base.text_table is not None:
            return self.base.text_table
        model = build_deferred(self.new_model).model
        pretrained = model.pretrained_weights(self.tokenizer.symbols).get(text_table_name(model))
        return initial_embedding_table(self.new_model) if pretrained is None else pretrained
