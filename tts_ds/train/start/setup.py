"""Works out what a model takes from its corpus: the tokenizer, the stored features, its `ModelSetup` and the loader."""

from collections import Counter
from collections.abc import Iterator, Sequence, Set
from dataclasses import dataclass, replace
from typing import Any

from tts_ds import config
from tts_ds.audio.mel import MelSettings
from tts_ds.clip import Clip
from tts_ds.config.schema import Recipe
from tts_ds.contract import ModelSetup, TrainableModel, inputs_of, reads_text
from tts_ds.data.loading.decode import ClipReader
from tts_ds.data.loading.features import FeatureChoice
from tts_ds.data.loading.fetch import SpanReader
from tts_ds.data.loading.loader import Loader
from tts_ds.data.loading.workers import default_workers
from tts_ds.data.sampling.balance import ATTENTION_MILLISECONDS, Packer
from tts_ds.data.sampling.longest import longest_clips
from tts_ds.data.sampling.sources import (
    Source,
    default_sample_rate,
    quality_scale,
    speaker_names,
    speakers_of,
    stated_languages,
)
from tts_ds.data.vocabulary import CorpusText, front_end_for, refuse_unreadable, with_languages_of
from tts_ds.distributed.world import World
from tts_ds.errors import UserError
from tts_ds.features import target_features
from tts_ds.models import parse_model
from tts_ds.text.tokenizer import Tokenizer
from tts_ds.train.start.data_state import DataState
from tts_ds.train.start.kind import Start

# The family gets this many of the corpus's longest clips to check.
_LONGEST_CHECKED = 64


@dataclass(frozen=True)
class ModelInputs:
    """A model's family and keys, and what it reads of this corpus."""

    family: type[TrainableModel]
    # The family's `Config`, parsed from the keys under `model.`.
    settings: Any
    features: FeatureChoice
    tokenizer: Tokenizer
    # How often each symbol occurs in the corpus's text.
    symbols: Counter[str]
    setup: ModelSetup
    # Whether a resume has changed the model's keys.
    has_new_keys: bool = False
    # Whether a resume has brought tokens or languages that the checkpoint has no weights for.
    has_new_rows: bool = False


def model_inputs(recipe: Recipe, start: Start, data: DataState, world: World) -> ModelInputs:
    """Choose the features, make or extend the tokenizer, and settle the model's setup. Every rank calls this."""
    (family, settings), sources, checkpoint = parse_model(recipe.model), data.sampler.sources, start.checkpoint
    saved = config.parse(ModelSetup, checkpoint.setup) if checkpoint else None
    earlier = start.base_model.setup if start.base_model else saved
    features = world.run_on_rank0(
        lambda: FeatureChoice.of(sources, recipe.data, inputs_of(family), earlier.features if earlier else {})
    )
    tokenizer, symbols = world.run_on_rank0(lambda: _tokenizer(recipe, start, data, features, family, settings))
    # A node that lacks the tokenizer's extra says so here.
    world.run_on_all(lambda: tokenizer.unknown({"语": 1}))
    if not (checkpoint and saved):
        setup = world.run_on_rank0(
            lambda: family.completed_setup(settings, _new_setup(recipe, family, sources, tokenizer, features, earlier))
        )
        return ModelInputs(family, settings, features, tokenizer, symbols, setup)
    saved = replace(saved, features=features.kinds).with_target(inputs_of(family))
    setup = _grown(saved, tokenizer, data)
    has_new_keys = parse_model(checkpoint.recipe.model)[1] != settings
    return ModelInputs(family, settings, features, tokenizer, symbols, setup, has_new_keys, setup != saved)


def make_loader(recipe: Recipe, start: Start, data: DataState, inputs: ModelInputs, world: World) -> Loader:
    """Return this rank's loader, after checking that the model can take the corpus's clips. Every rank calls this."""
    family, setup, features, sampler = inputs.family, inputs.setup, inputs.features, data.sampler
    attention_seconds = world.run_on_all(lambda: family.attention_seconds(inputs.settings, setup))
    packer = Packer(
        recipe.train.micro_batch_seconds * 1000,
        family.packs_clips,
        max(1, round(1000 * attention_seconds)) if attention_seconds else ATTENTION_MILLISECONDS,
    )
    spans = SpanReader(sampler.sources, recipe.data, features.indexes)
    reader = ClipReader(
        spans, inputs.tokenizer, setup.mel.sample_rate, inputs_of(family), replace(features, kinds=setup.features)
    )
    world.run_on_rank0(lambda: family.check_longest(inputs.settings, setup, _longest_clips(reader)))
    if not start.checkpoint:
        world.run_on_rank0(lambda: features.check_tars(sampler.sources))
    loader = Loader(sampler, reader, packer, world.rank, world.size, equally_many=family.trains_on_segments)
    workers = recipe.data.workers
    if workers is None and world.device.type == "cpu":
        reader.keep_small_corpus()
        return replace(loader, workers=2, on_threads=True)
    return replace(loader, workers=default_workers() if workers is None else workers)


def _new_setup(
    recipe: Recipe,
    family: type[TrainableModel],
    sources: Sequence[Source],
    tokenizer: Tokenizer,
    features: FeatureChoice,
    base: ModelSetup | None,
) -> ModelSetup:
    """Return the `ModelSetup` of a run that has no checkpoint. `base` is that of the model that it fine-tunes."""
    inputs, kinds = inputs_of(family), features.kinds
    if predicted := target_features(inputs, kinds):
        rate = predicted.sample_rate
    else:
        _check_has_audio(sources, inputs)
        rate = recipe.audio.sample_rate or default_sample_rate(sources)
    names = speaker_names(sources) if family.numbers_speakers else ()
    languages = _with_new_languages(base.languages if base else (), sources) if "language" in inputs else ()
    mel, architecture = MelSettings.of(recipe.audio, rate), base.architecture if base else ""
    setup = ModelSetup(tokenizer.size, mel, speakers_of(sources), names, languages, kinds, architecture)
    if name := recipe.data.quality_score:
        setup = replace(setup, quality_scale=quality_scale(sources, name))
    elif base and "quality" in inputs:
        setup = replace(setup, quality_scale=base.quality_scale)
    return setup.with_target(inputs)


def _grown(setup: ModelSetup, tokenizer: Tokenizer, data: DataState) -> ModelSetup:
    """Return a saved `ModelSetup` with room for new data's symbols and languages.

    A model without languages gets none.
    """
    languages = setup.languages
    if languages and data.changes:
        languages = _with_new_languages(languages, data.sampler.sources)
    return replace(setup, vocabulary_size=max(tokenizer.size, setup.vocabulary_size), languages=languages)


def _with_new_languages(languages: Sequence[str], sources: Sequence[Source]) -> tuple[str, ...]:
    """Append the languages that the sources state, so that the earlier ones keep their numbers."""
    return tuple(dict.fromkeys([*languages, *stated_languages(sources)]))


def _longest_clips(reader: ClipReader) -> Iterator[Clip]:
    """Yield the corpus's longest clips. Nothing is read unless the caller iterates."""
    found = reader.read(longest_clips(reader.spans.sources, _LONGEST_CHECKED))
    yield from (clip for clip in found if isinstance(clip, Clip))


def _check_has_audio(sources: Sequence[Source], inputs: Set[str]) -> None:
    """Refuse shards without audio for a model that reads it."""
    if not inputs & {"waveform", "mel"}:
        return
    for source in sources:
        if not source.index.summary.has_audio:
            raise UserError(f"{source.index.location} holds codes, and this model needs audio. Train lm-tiny on it.")


def _tokenizer(
    recipe: Recipe, start: Start, data: DataState, features: FeatureChoice, family: type[TrainableModel], settings: Any
) -> tuple[Tokenizer, Counter[str]]:
    """Return the run's tokenizer, and the counts of the corpus's symbols.

    A tokenizer that comes from a checkpoint, a base model or the family is extended with the symbols of new data.
    """
    sources, base_model = data.sampler.sources, start.base_model
    saved = Tokenizer.of(start.checkpoint) if start.checkpoint else None
    if not reads_text(family):
        return saved or Tokenizer.placeholder(), Counter()
    if saved:
        front_end = with_languages_of(sources, saved.front_end)
    elif base_model:
        languages = base_model.tokenizer.front_end.languages or base_model.setup.languages
        front_end = front_end_for(sources, recipe.text, languages)
    else:
        front_end = front_end_for(sources, recipe.text, ())
    text = CorpusText.of(sources, recipe.data, front_end, features.indexes)
    if saved and not data.change_at(start.update + 1):
        return Tokenizer(saved.model, front_end, saved.unseen), text.symbols

    refuse_unreadable(text)
    if trained := base_model.tokenizer if base_model else saved:
        tokenizer = Tokenizer(trained.model, front_end, trained.unseen).extended(text.inventory)
    elif of_family := family.own_tokenizer(settings):
        if recipe.text.tokenizer:
            raise UserError("text.tokenizer is set, and the model has its own. Add model.keeps_tokenizer=false.")
        tokenizer = Tokenizer(of_family, front_end).untrained().extended(text.inventory)
    elif recipe.text.tokenizer:
        tokenizer = Tokenizer(Tokenizer.load(recipe.text.tokenizer).model, front_end).untrained()
    else:
        tokenizer = Tokenizer(text.tokenizer(recipe.text).model, front_end).untrained()
    return tokenizer, text.symbols
