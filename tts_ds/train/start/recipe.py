"""Turns the recipe that was asked for into the one that the run trains with.

`resolve` is the only place that changes a recipe once it has been read. It decides two kinds of value:

- Lasting values, such as the family's defaults, a base model's settings and the phoneme voice. They go into
  `Resolved.recipe`, which checkpoints hold and later starts go on from.
- Values for this start alone, such as the precision that the hardware has and the evaluation's models that can be
  loaded here. They go only into `Resolved.in_effect`, which run.json shows. The next start decides them again.
"""

import dataclasses
from dataclasses import dataclass, replace
from typing import Any

from tts_ds import config
from tts_ds.audio.vocoders import check_installed
from tts_ds.clip import DEFAULT_INPUTS, FEATURES
from tts_ds.config.idle_keys import refuse_idle_keys
from tts_ds.config.schema import Recipe
from tts_ds.contract import ModelSetup, TextProbed, TrainableModel, inputs_of, reads_text
from tts_ds.data.vocabulary import automatic_voice
from tts_ds.distributed.world import World
from tts_ds.errors import UserError
from tts_ds.models import family_class, parse_model
from tts_ds.runs.checkpoint import Checkpoint
from tts_ds.text.tokenizer import Tokenizer
from tts_ds.train.engine.config import DeepSpeedConfig
from tts_ds.train.engine.precision import choose_precision
from tts_ds.train.finetune.weights import BaseWeights
from tts_ds.train.start.data_state import LOCAL_KEYS, DataState
from tts_ds.train.start.evaluation import EvaluationPlan, plan_evaluation
from tts_ds.train.start.inherited_keys import from_base_model, with_every_model_key
from tts_ds.train.start.kind import Start
from tts_ds.train.start.setup import ModelInputs, model_inputs
from tts_ds.train.train_module import inference_precision

# These keys decide what the weights mean, so a resume or a branch cannot change them.
_FIXED = ("model.", "audio.", "text.", "finetune.", "train.seed", "data.quality_score")


@dataclass(frozen=True)
class Resolved:
    """A run's final recipe, with everything that had to be opened in order to decide it."""

    recipe: Recipe
    # The same recipe, with the values that hold for this start alone.
    in_effect: Recipe
    data: DataState
    inputs: ModelInputs
    # The weights that a fine-tuning run takes from its base model.
    base: BaseWeights | None
    evaluation: EvaluationPlan | None


def resolve(asked: Recipe, start: Start, deepspeed: DeepSpeedConfig, world: World, evaluates: bool) -> Resolved:
    """Decide every key of the run, and refuse what cannot work. Every rank calls this, and nothing is written.

    The keys under `eval` are decided only if the job `evaluates`, because that loads the evaluation's models.
    """
    # First come the keys that follow from the DeepSpeed file, the family, and the base model or the checkpoint.
    automatic_precision = choose_precision("auto", world)
    recipe = world.run_on_all(lambda: _from_stored_files(asked, start, deepspeed, automatic_precision))
    if checkpoint := start.checkpoint:
        resuming_keys = world.run_on_rank0(lambda: _resuming_keys(recipe, start, checkpoint))
        recipe = replace(recipe, model=recipe.model | resuming_keys)

    # Then those that follow from the corpus.
    data = world.run_on_all(lambda: DataState.open(recipe, start))
    if recipe.text.phonemes == "auto":
        voice = world.run_on_rank0(lambda: automatic_voice(data.sampler.sources, recipe.text))
        recipe = replace(recipe, text=replace(recipe.text, phonemes=voice))
    _check_ranks_agree(recipe, data, world)
    inputs = model_inputs(recipe, start, data, world)

    # Then those that depend on how well a base model fits this model and this corpus.
    base = None
    if start.base_model:
        base = weights = BaseWeights(start.base_model, recipe, inputs.setup, world)
        suggested = world.run_on_all(lambda: weights.fine_tuning_keys(recipe, inputs.symbols))
        not_given = {key: value for key, value in suggested.items() if key not in asked.model}
        recipe = replace(recipe, model=recipe.model | not_given)

    # Last come those that depend on this machine.
    precision = choose_precision(recipe.train.precision, world, deepspeed.precisions)
    evaluation = plan_evaluation(recipe, start, inputs.setup, data.sampler.sources, world) if evaluates else None
    return Resolved(recipe, _in_effect(recipe, precision, inputs.setup, evaluation), data, inputs, base, evaluation)


def _from_stored_files(asked: Recipe, start: Start, deepspeed: DeepSpeedConfig, automatic_precision: str) -> Recipe:
    """Return the recipe as far as it can be decided without the corpus."""
    checkpoint = start.checkpoint
    if not (checkpoint and checkpoint.recipe.train.deepspeed == deepspeed.name):
        deepspeed.check_first_use()
    if start.kind == "branch":
        deepspeed.check_inherited(asked)
    recipe = deepspeed.applied_to(asked, bool(checkpoint), automatic_precision)
    if start.base_model:
        recipe = from_base_model(recipe, start.base_model.recipe, start.base_model.setup.mel)
    recipe = with_every_model_key(recipe)

    family = family_class(recipe.model["family"])
    _check_inputs(family)
    _check_data_keys(recipe, family)
    if family.kept_from_base_model and not recipe.finetune.source:
        raise UserError(f"{family.__name__} starts from a trained model. Add finetune.source=RUN_OR_BUNDLE.")
    _refuse_given_state(recipe, family, checkpoint)
    check_installed(recipe.vocoder.name)
    if not issubclass(family, TextProbed):
        recipe = replace(recipe, monitor=replace(recipe.monitor, enabled=False))
    refuse_idle_keys(recipe, checkpoint.recipe if checkpoint else None)

    trained = checkpoint or start.base_model
    if trained and recipe.text.phonemes == "auto":
        recipe = replace(recipe, text=replace(recipe.text, phonemes=trained.recipe.text.phonemes))
    return recipe


def _resuming_keys(recipe: Recipe, start: Start, checkpoint: Checkpoint) -> dict[str, Any]:
    """Return the model keys that the family lets a resume change, and refuse every other change to a fixed key."""
    (saved_family, before), (family, now) = parse_model(checkpoint.recipe.model), parse_model(recipe.model)
    resuming_keys = family.resuming_keys(before, now, checkpoint.update) if family is saved_family else {}

    # A model key that is newer than the checkpoint had its default then.
    changes = with_every_model_key(checkpoint.recipe).changes_to(recipe)
    free = {"text.tokenizer", *(f"model.{key}" for key in resuming_keys)}
    differences = [change for key, change in changes.items() if key.startswith(_FIXED) and key not in free]
    # The run has its own copy of the tokenizer, which may have more tokens by now.
    if (path := recipe.text.tokenizer) and "text.tokenizer" in recipe.given.by_key():
        symbols = Tokenizer.load(path).symbols
        if Tokenizer(checkpoint.tokenizer).symbols[: len(symbols)] != symbols:
            differences.append(f"{path} is not the tokenizer that it was trained with")
    if differences:
        other = "start from it with finetune.source instead" if start.kind == "branch" else "choose a new run.dir"
        raise start.refusal(differences, f"Undo them, or {other}.")

    if start.kind == "branch" and checkpoint.update >= recipe.last_update:
        raise UserError(
            f"{checkpoint.path} is at update {checkpoint.update}, so the branch would have nothing to do. "
            "Raise train.updates or train.stop_at, which count from the start."
        )
    return dict(resuming_keys)


def _in_effect(recipe: Recipe, precision: str, setup: ModelSetup, evaluation: EvaluationPlan | None) -> Recipe:
    """Return the recipe with the values that this job really uses where it says `auto`, nothing or a default."""
    keys: dict[str, Any] = {
        "train.precision": precision,
        "eval.precision": inference_precision(recipe, precision),
        "audio.sample_rate": setup.mel.sample_rate,
        "audio.hop_length": setup.mel.hop_length,
        "audio.n_fft": setup.mel.n_fft,
    }
    if evaluation:
        keys |= evaluation.keys_in_effect(recipe)
    return recipe.with_keys(keys)


def _check_inputs(family: type[TrainableModel]) -> None:
    """Refuse a family whose `inputs` name something that no batch has."""
    for name in inputs_of(family) - DEFAULT_INPUTS - {"language", "quality"}:
        if not name.startswith(FEATURES):
            known = ", ".join([*sorted(DEFAULT_INPUTS), "language", "quality", f"{FEATURES}NAME"])
            raise UserError(f"{family.__name__}.inputs has {name!r}. Choose from: {known}.")


def _check_data_keys(recipe: Recipe, family: type[TrainableModel]) -> None:
    """Refuse keys that ask for data which the family cannot use."""
    if recipe.data.untranscribed and reads_text(family):
        raise UserError(f"data.untranscribed is set, and {family.__name__} reads text. Unset it.")
    if recipe.data.quality_score and "quality" not in inputs_of(family):
        raise UserError(f"data.quality_score is set, and {family.__name__} cannot be told a clip's quality. Unset it.")


def _refuse_given_state(recipe: Recipe, family: type[TrainableModel], checkpoint: Checkpoint | None) -> None:
    """Refuse a value of the user's for a field of the model that the run sets for itself."""
    saved = checkpoint.recipe.model if checkpoint else {}
    for field in dataclasses.fields(family.Config):
        is_given_state = field.metadata.get("is_state") and f"model.{field.name}" in recipe.given.by_user()
        if is_given_state and recipe.model[field.name] != saved.get(field.name, field.default):
            raise UserError(f"model.{field.name} is not a recipe key: the run sets it for itself. Leave it out.")


def _check_ranks_agree(recipe: Recipe, data: DataState, world: World) -> None:
    """Refuse a job whose ranks have read different recipes or indexes, as a node may have a stale copy of either."""
    keys = config.flatten({**recipe.to_dict(), "shards of": data.state(0)["data"]})
    local = {key: value for key, value in keys.items() if not key.endswith(LOCAL_KEYS)}
    first = world.run_on_rank0(lambda: local)

    def compare() -> None:
        if differing := [key for key in first | local if first.get(key) != local.get(key)]:
            raise UserError(f"{', '.join(differing)} differ from rank 0's. Give every node the same recipe and shards.")

    world.run_on_all(compare)
