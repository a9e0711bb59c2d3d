"""Checks a recipe against its shards, its source and its run folder."""

from collections import Counter
from collections.abc import Iterator, Sequence, Set
from dataclasses import replace

from tts_ds import config
from tts_ds.audio.mel import MelSettings
from tts_ds.audio.vocoders import check_installed
from tts_ds.clip import DEFAULT_INPUTS, FEATURES, Clip
from tts_ds.config.idle_keys import refuse_idle_keys
from tts_ds.config.schema import Recipe
from tts_ds.contract import ModelSetup, TextProbed, inputs_of
from tts_ds.data.loading.decode import ClipReader
from tts_ds.data.loading.features import FeatureChoice
from tts_ds.data.loading.fetch import SpanReader
from tts_ds.data.loading.loader import Loader
from tts_ds.data.loading.workers import default_workers
from tts_ds.data.sampling.balance import ATTENTION_MILLISECONDS, Packer
from tts_ds.data.sampling.longest import longest_clips
from tts_ds.data.sampling.sampler import GlobalSampler
from tts_ds.data.sampling.sources import Source, default_sample_rate, speaker_names, speakers_of, stated_languages
from tts_ds.data.vocabulary import CorpusText, automatic_voice, front_end_for, refuse_unreadable, with_languages_of
from tts_ds.distributed.world import World
from tts_ds.errors import UserError
from tts_ds.features import target_features
from tts_ds.inference.loading import StoredModel, open_model
from tts_ds.models import build_model, family_class, parse_model
from tts_ds.runs.checkpoint import Checkpoint
from tts_ds.runs.folder import RunFolder
from tts_ds.text.tokenizer import Tokenizer
from tts_ds.train.checkpointing import resume
from tts_ds.train.checkpointing.growth import GrownCheckpoint
from tts_ds.train.engine.config import DeepSpeedConfig
from tts_ds.train.engine.precision import choose_precision
from tts_ds.train.finetune.weights import BaseCheckpoint
from tts_ds.train.start.context import TrainingContext
from tts_ds.train.start.data_state import LOCAL_KEYS, DataState
from tts_ds.train.start.inherited_keys import from_source, with_every_model_key

_LONGEST_CHECKED = 64


def build_context(recipe: Recipe, world: World) -> TrainingContext:
    """Nothing is written."""
    world.run_on_all(lambda: _check_run_dir(recipe))
    deepspeed = world.run_on_all(lambda: DeepSpeedConfig(recipe.train.deepspeed))
    world.run_on_all(lambda: deepspeed.check_keys(world))
    run = RunFolder(recipe.run.dir)
    resumed, parent = resume.find(run, recipe, world)
    # A branch reads its parent's files until it has its own.
    home = parent.run if parent and resumed and resumed.update == parent.update else run
    if not (resumed and resumed.recipe.train.deepspeed == deepspeed.name):
        world.run_on_all(deepspeed.check_first_use)
    if home is not run:
        world.run_on_all(lambda: deepspeed.check_inherited(recipe))
    automatic = choose_precision("auto", world)
    recipe = world.run_on_all(lambda: deepspeed.applied_to(recipe, bool(resumed), automatic))
    source = _open_source(recipe.finetune.source, world) if recipe.finetune.source and not resumed else None
    typed, recipe = recipe, world.run_on_all(lambda: _completed(recipe, source))
    world.run_on_all(lambda: refuse_idle_keys(recipe, resumed.recipe if resumed else None))
    is_automatic = recipe.text.phonemes == "auto"
    if is_automatic and (trained := resumed or source):
        recipe, is_automatic = _with_voice(recipe, trained.recipe.text.phonemes), False
    if resumed:
        resume.refuse_changes(home, resumed, recipe, world, is_new_branch=home is not run)
        recipe = replace(recipe, model={**recipe.model, **resume.resuming_keys(resumed, recipe)})
    data = world.run_on_all(lambda: DataState.open(recipe, home, resumed, is_new_branch=home is not run))
    if is_automatic:
        recipe = _with_voice(recipe, world.run_on_rank0(lambda: automatic_voice(data.sampler.sources, recipe.text)))
    _check_ranks_agree(recipe, data, world)
    sampler = data.sampler
    family, settings = parse_model(recipe.model)
    earlier = config.parse(ModelSetup, resumed.setup) if resumed else source.setup if source else None
    features = world.run_on_rank0(
        lambda: FeatureChoice.of(sampler.sources, recipe.data, inputs_of(family), earlier.features if earlier else {})
    )
    tokenizer, symbols = world.run_on_rank0(lambda: _tokenizer(recipe, data, features, resumed, source))
    # A node that lacks the tokenizer's extra says so here.
    world.run_on_all(lambda: tokenizer.unknown({"语": 1}))
    setup = (
        replace(earlier, features=features.kinds).with_target(inputs_of(family))
        if resumed and earlier
        else world.run_on_rank0(lambda: _setup(recipe, sampler, tokenizer, features, source))
    )
    attention = world.run_on_all(lambda: family.attention_seconds(settings, setup))
    packer = Packer(
        recipe.train.micro_batch_seconds * 1000,
        family.packs_clips,
        max(1, round(1000 * attention)) if attention else ATTENTION_MILLISECONDS,
    )
    grown = _grown(setup, tokenizer, data) if resumed else setup
    if resumed and (grown != setup or parse_model(resumed.recipe.model)[1] != settings):
        saved, setup = resumed, grown
        resumed = world.run_on_all(
            lambda: GrownCheckpoint(saved, lambda: build_model(recipe.model, setup, recipe.train.seed))
        )
    base = BaseCheckpoint(source, recipe, setup, world) if source else None
    if base:
        recipe = world.run_on_all(lambda: base.adapted(recipe, typed.model, symbols))
    spans = SpanReader(sampler.sources, recipe.data, features.indexes)
    reader = ClipReader(
        spans, tokenizer, setup.mel.sample_rate, inputs_of(family), replace(features, kinds=setup.features)
    )
    world.run_on_rank0(lambda: family.check_longest(settings, setup, _longest(reader)))
    if not resumed:
        world.run_on_rank0(lambda: features.check_tars(sampler.sources))
    loader = Loader(sampler, reader, packer, world.rank, world.size, equally_many=family.trains_on_segments)
    return TrainingContext(
        recipe=recipe,
        world=world,
        run=run,
        deepspeed=deepspeed,
        precision=choose_precision(recipe.train.precision, world, deepspeed.precisions),
        tokenizer=tokenizer,
        symbols=symbols,
        setup=setup,
        data=data,
        loader=_with_workers(loader, recipe.data.workers, world),
        resumed=resumed,
        base=base,
        parent=parent,
    )


def _with_voice(recipe: Recipe, voice: str | None) -> Recipe:
    return replace(recipe, text=replace(recipe.text, phonemes=voice))


def _grown(setup: ModelSetup, tokenizer: Tokenizer, data: DataState) -> ModelSetup:
    """For the symbols and languages of new data. A model that began without tags stays so."""
    languages = (
        _with_new(setup.languages, data.sampler.sources) if setup.languages and data.changes else setup.languages
    )
    return replace(setup, vocabulary_size=max(tokenizer.size, setup.vocabulary_size), languages=languages)


def _with_new(languages: Sequence[str], sources: Sequence[Source]) -> tuple[str, ...]:
    """The old ones keep their numbers."""
    return tuple(dict.fromkeys([*languages, *stated_languages(sources)]))


def _longest(reader: ClipReader) -> Iterator[Clip]:
    found = reader.read(longest_clips(reader.spans.sources, _LONGEST_CHECKED))
    yield from (clip for clip in found if isinstance(clip, Clip))


def _with_workers(loader: Loader, chosen: int | None, world: World) -> Loader:
    if chosen is None and world.device.type == "cpu":
        loader.reader.keep_small_corpus()
        return replace(loader, workers=2, on_threads=True)
    return replace(loader, workers=default_workers() if chosen is None else chosen)


def _check_run_dir(recipe: Recipe) -> None:
    if not recipe.run.dir:
        raise UserError("run.dir is not set. Add run.dir=FOLDER, where checkpoints and metrics will go.")


def _open_source(name: str, world: World) -> StoredModel:
    """The first rank chooses the checkpoint, as a live run may save between two ranks' looks."""
    first = world.run_on_all(lambda: open_model(name) if world.is_main else None)
    chosen = world.run_on_rank0(lambda: first.path if first and RunFolder(name).saved() else name)
    return world.run_on_all(lambda: first or open_model(chosen))


def _completed(recipe: Recipe, source: StoredModel | None) -> Recipe:
    if source:
        recipe = from_source(recipe, source.recipe, source.setup.mel)
    recipe = with_every_model_key(recipe)
    model = family_class(recipe.model["family"])
    if odd := [name for name in inputs_of(model) - DEFAULT_INPUTS - {"language"} if not name.startswith(FEATURES)]:
        known = ", ".join([*sorted(DEFAULT_INPUTS), "language", f"{FEATURES}NAME"])
        raise UserError(f"{model.__name__}.inputs has {odd[0]!r}. Choose from: {known}.")
    check_installed(recipe.vocoder.name)
    return recipe if issubclass(model, TextProbed) else replace(recipe, monitor=replace(recipe.monitor, enabled=False))


def _check_ranks_agree(recipe: Recipe, data: DataState, world: World) -> None:
    """Each rank reads the recipe and the index for itself, and a node may have a stale copy of either."""
    keys = config.flatten({**recipe.to_dict(), "shards of": data.state(0)["data"]})
    own = {key: value for key, value in keys.items() if not key.endswith(LOCAL_KEYS)}
    first = world.run_on_rank0(lambda: own)

    def compare() -> None:
        if differing := [key for key in first | own if first.get(key) != own.get(key)]:
            raise UserError(f"{', '.join(differing)} differ from rank 0's. Give every node the same recipe and shards.")

    world.run_on_all(compare)


def _setup(
    recipe: Recipe, sampler: GlobalSampler, tokenizer: Tokenizer, features: FeatureChoice, base: StoredModel | None
) -> ModelSetup:
    (model, settings), sources, kinds = parse_model(recipe.model), sampler.sources, features.kinds
    if predicted := target_features(inputs_of(model), kinds):
        rate = predicted.sample_rate
    else:
        _check_has_audio(sources, inputs_of(model))
        rate = recipe.audio.sample_rate or default_sample_rate(sources)
    names = speaker_names(sources) if model.numbers_speakers else ()
    languages = _with_new(base.setup.languages if base else (), sources) if "language" in inputs_of(model) else ()
    mel, architecture = MelSettings.of(recipe.audio, rate), base.setup.architecture if base else ""
    setup = ModelSetup(tokenizer.size, mel, speakers_of(sources), names, languages, kinds, architecture)
    return model.completed_setup(settings, setup.with_target(inputs_of(model)))


def _check_has_audio(sources: Sequence[Source], inputs: Set[str]) -> None:
    for source in sources if inputs & {"waveform", "mel"} else ():
        if not source.index.summary.has_audio:
            raise UserError(f"{source.index.location} holds codes, and this model needs audio. Train lm-tiny on it.")


def _tokenizer(
    recipe: Recipe, data: DataState, features: FeatureChoice, resumed: Checkpoint | None, source: StoredModel | None
) -> tuple[Tokenizer, Counter[str]]:
    """One that a run or its source has grows with new data. The second result counts the data's symbols."""
    known, sources = Tokenizer.of(resumed) if resumed else None, data.sampler.sources
    if known:
        known = Tokenizer(known.model, front_end := with_languages_of(sources, known.front_end), known.unseen)
    else:
        earlier = source.tokenizer.front_end.languages or source.setup.languages if source else ()
        front_end = front_end_for(sources, recipe.text, earlier)
    text = CorpusText.of(sources, recipe.data, front_end, features.indexes)
    if known and resumed and not data.change_at(resumed.update + 1):
        return known, text.symbols
    refuse_unreadable(text)
    if source:
        known = Tokenizer(source.tokenizer.model, front_end, source.tokenizer.unseen)
    elif not known:
        model, settings = parse_model(recipe.model)
        own = model.own_tokenizer(settings)
        if own and recipe.text.tokenizer:
            raise UserError("text.tokenizer is set, and the model has its own. Add model.keeps_tokenizer=false.")
        if recipe.text.tokenizer:
            return Tokenizer(Tokenizer.load(recipe.text.tokenizer).model, front_end).untrained(), text.symbols
        known = Tokenizer(own, front_end).untrained() if own else None
    known = (
        known.extended(text.inventory) if known else Tokenizer(text.tokenizer(recipe.text).model, front_end).untrained()
    )
    return known, text.symbols
