"""Everything that is settled before the first update."""

import dataclasses
from collections import Counter
from dataclasses import dataclass

import numpy as np

from tts_ds import config, rng
from tts_ds.audio.mel import MelSettings, MelSpectrogram
from tts_ds.batch import Batch, Clip
from tts_ds.checkpoint import Checkpoint
from tts_ds.contract import Family, ModelSetup
from tts_ds.data.deal import Packer
from tts_ds.data.loader import Loader
from tts_ds.data.plan import Plan
from tts_ds.data.reader import ClipReader
from tts_ds.data.sources import speakers_of
from tts_ds.data.spans import SpanReader
from tts_ds.data.symbols import spoken_symbols, train_tokenizer
from tts_ds.distributed import World
from tts_ds.errors import UserError
from tts_ds.models import build_model, parse_model
from tts_ds.recipe import Recipe
from tts_ds.run_folder import RunFolder
from tts_ds.text.tokenizer import Tokenizer
from tts_ds.train import resume
from tts_ds.train.data_history import LOCAL_KEYS, DataHistory
from tts_ds.train.deepspeed_config import DeepSpeedConfig
from tts_ds.train.precision import choose_precision


@dataclass(frozen=True)
class Job:
    recipe: Recipe
    world: World
    run: RunFolder
    deepspeed: DeepSpeedConfig
    precision: str
    tokenizer: Tokenizer
    symbols: Counter[str]
    setup: ModelSetup
    mel: MelSpectrogram
    data: DataHistory
    loader: Loader
    resumed: Checkpoint | None

    def new_model(self) -> Family:
        return build_model(self.recipe.model, self.setup, self.recipe.train.seed)

    def batch(self, clips: list[Clip]) -> Batch:
        return Batch.of(clips, self.mel, self.world.device)

    def stand_in_clip(self) -> Clip:
        """Half a second of faint noise, for passes that must happen but count for nothing."""
        noise = rng.uniform(0, np.arange(self.setup.mel.sample_rate // 2)) - 0.5
        return Clip((0.02 * noise).astype(np.float32), text="", tokens=(self.tokenizer.unknown_id,) * 2)


def open_job(recipe: Recipe, world: World) -> Job:
    """Check the recipe against the shards and the run folder. Nothing is written."""
    recipe = world.together(lambda: _with_every_model_key(recipe))
    deepspeed = world.together(lambda: DeepSpeedConfig(recipe.train.deepspeed))
    run = RunFolder(recipe.run.dir)
    resumed = resume.find(run, recipe, world)
    data = world.together(lambda: DataHistory.open(recipe, run, resumed))
    _check_ranks_agree(recipe, data, world)
    plan = data.plan
    symbols = world.from_first(lambda: spoken_symbols(plan.sources, recipe.text))
    pieces = world.from_first(lambda: (Tokenizer.of(resumed) if resumed else _tokenizer(recipe, plan)).model)
    tokenizer = Tokenizer(pieces, recipe.text.phonemes)
    packer = Packer(recipe.train.micro_batch_seconds * 1000, parse_model(recipe.model)[0].packs_clips)
    setup = ModelSetup.from_dict(resumed.setup) if resumed else world.together(lambda: _setup(recipe, plan, tokenizer))
    reader = ClipReader(SpanReader(plan.sources, recipe.data), tokenizer, setup.mel.sample_rate)
    return Job(
        recipe=recipe,
        world=world,
        run=run,
        deepspeed=deepspeed,
        precision=choose_precision(recipe.train.precision, world),
        tokenizer=tokenizer,
        symbols=symbols,
        setup=setup,
        mel=MelSpectrogram(setup.mel),
        data=data,
        loader=Loader(plan, reader, packer, world.rank, world.size, recipe.data.workers),
        resumed=resumed,
    )


def _with_every_model_key(recipe: Recipe) -> Recipe:
    """Defaults are written out, so that a stored run does not depend on them."""
    settings = parse_model(recipe.model)[1]
    if not recipe.run.dir:
        raise UserError("run.dir is not set. Add run.dir=FOLDER, where checkpoints and metrics will go.")
    return dataclasses.replace(recipe, model={"family": recipe.model["family"], **dataclasses.asdict(settings)})


def _check_ranks_agree(recipe: Recipe, data: DataHistory, world: World) -> None:
    """Each rank reads the recipe and the index for itself, and a node may have a stale copy of either."""
    keys = config.flatten({**recipe.to_dict(), "shards of": data.state(0)["data"]})
    own = {key: value for key, value in keys.items() if not key.endswith(LOCAL_KEYS)}
    first = world.from_first(lambda: own)

    def compare() -> None:
        if differing := [key for key in first | own if first.get(key) != own.get(key)]:
            raise UserError(f"{', '.join(differing)} differ from rank 0's. Give every node the same recipe and shards.")

    world.together(compare)


def _setup(recipe: Recipe, plan: Plan, tokenizer: Tokenizer) -> ModelSetup:
    shard_rate = min(source.index.summary.sample_rate for source in plan.sources)
    return ModelSetup(tokenizer.size, MelSettings.of(recipe.audio, shard_rate), speakers_of(plan.sources))


def _tokenizer(recipe: Recipe, plan: Plan) -> Tokenizer:
    if recipe.text.tokenizer:
        return Tokenizer.load(recipe.text.tokenizer)
    return train_tokenizer(plan.sources, recipe.text)
