"""Decides, before the first update, whether a run is evaluated and with which models.

An evaluation that the user asked for must work, or the run is refused. One that only a shipped recipe asks for never
keeps a run from starting: it does without a model that cannot be loaded, or is left out.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch

from tts_ds import config
from tts_ds.audio.vocoders import GRIFFIN_LIM, Vocoder
from tts_ds.config.schema import EvalConfig, Recipe
from tts_ds.contract import ModelSetup, Synthesizes, Vocodes, needs_vocoder
from tts_ds.data.loading.validation_set import ValidationSet
from tts_ds.data.sampling.sources import Source
from tts_ds.distributed.world import World
from tts_ds.errors import UserError
from tts_ds.evaluation.models import EvalModels, EvalModelSettings, named
from tts_ds.evaluation.protocol import EvalProtocol
from tts_ds.evaluation.trend import FEWEST_CLIPS, Trend
from tts_ds.inference.vocoders import check_fits, load_vocoder, vocoder_for_training
from tts_ds.models import family_class
from tts_ds.runs.folder import RunFolder
from tts_ds.train.start.kind import Start

# The name under which a checkpoint holds the evaluation's state.
EVALUATION = "evaluation"
# The key under `eval.` that names the model which each metric needs.
_MODEL_OF = {"wer": "asr", "cer": "asr", "speaker_similarity": "speaker_model", "mos": "mos_model"}


@dataclass(frozen=True)
class EvaluationPlan:
    """The schedule and the models of this job's evaluations, with what the run's earlier ones found."""

    # Updates between evaluations. It is 0 if this start has none.
    every: int
    protocol: EvalProtocol
    vocoder: Vocoder | None
    trend: Trend | None
    # The models are not loaded for a run that has nothing left to do.
    models: EvalModels | None = None

    def is_comparable(self, trend: Trend | None) -> bool:
        """Return whether a run's earlier evaluations were measured in the same way as the planned ones will be."""
        return trend is not None and trend.yardstick == self.protocol.digest

    def has_lost_patience(self, trend: Trend | None) -> bool:
        """Return whether so many evaluations in a row have brought no gain that `eval.patience` stops the run."""
        patience = self.protocol.settings.patience
        if not (self.every and patience and trend and self.is_comparable(trend)):
            return False
        return trend.evaluations_without_gain >= patience

    def keys_in_effect(self, recipe: Recipe) -> dict[str, Any]:
        """Return the dotted keys that planning the evaluation has decided, with the values that will be used."""
        if not self.models:
            return {"eval.every": self.every} if recipe.eval.every else {}
        keys = {f"eval.{name}": getattr(self.models.settings, name) for name in _MODEL_OF.values()}
        keys["eval.best_by"] = self.protocol.metric
        if self.vocoder and recipe.vocoder.name is None:
            keys["vocoder.name"] = GRIFFIN_LIM if self.vocoder.name == GRIFFIN_LIM else "vocos"
        return keys


def best_metric(settings: EvalConfig, is_asked_for: bool = False) -> str:
    """Return the metric that chooses the best checkpoint, after checking the keys under `eval` against each other."""
    metric = settings.best_by or ("wer" if named(settings.asr) else "mcd")
    if (needed := _MODEL_OF.get(metric)) and not named(getattr(settings, needed)):
        raise UserError(f"eval.best_by is {metric}, which needs a model. Set eval.{needed}, or choose mcd.")
    if settings.every is None and is_asked_for:
        raise UserError(
            "Keys under eval. are set, but eval.every is not. Set it to a number of updates, or to 0 for never."
        )
    return metric


def plan_evaluation(
    recipe: Recipe, start: Start, setup: ModelSetup, sources: Sequence[Source], world: World
) -> EvaluationPlan:
    """Check the keys under `eval`, and load the vocoder and the models that judge speech. Every rank calls this."""
    settings = recipe.eval
    asked = {key.removeprefix("eval.") for key in recipe.given.by_user() if key.startswith("eval.")}
    is_asked_for = any(getattr(settings, key) not in (getattr(EvalConfig, key), "none") for key in asked)
    world.run_on_all(lambda: best_metric(settings, is_asked_for))
    is_default = "eval.asr" in recipe.given.shipped and not asked
    # The run can do without a model that the user did not name, unless the chosen metric needs it.
    optional = set(_MODEL_OF.values()) - {_MODEL_OF.get(settings.best_by or ""), *asked}

    every = settings.every or 0
    if is_default and recipe.last_update < every:
        every = 0
    vocoder = world.run_on_all(lambda: _load_vocoder(recipe, setup, world)) if every else None
    if not (every or start.checkpoint):
        world.run_on_rank0(lambda: _check_named_vocoder(recipe, setup))
    trend = world.run_on_rank0(lambda: _saved_trend(start, world))
    plan = EvaluationPlan(every, _protocol(recipe, vocoder, optional, trend), vocoder, trend)
    if not every or start.update >= recipe.last_update or plan.has_lost_patience(trend):
        return plan
    if not world.run_on_rank0(lambda: _has_clips(settings, start.run, sources, is_default, world)):
        return replace(plan, every=0)

    with torch.random.fork_rng(devices=[]):
        models = EvalModels.on_every_rank(world, plan.protocol.models, True, optional)
    if plan.is_comparable(trend):
        return _measuring_as_before(plan, models, setup, world)
    if trend and trend.best_update:
        world.info(
            "The settings of the evaluation have changed, so the comparison starts again. "
            f"The best checkpoint so far, {start.run.checkpoint(trend.best_update)}, is kept."
        )
    return replace(plan, protocol=replace(plan.protocol, models=models.settings), models=models)


def _protocol(recipe: Recipe, vocoder: Vocoder | None, optional: set[str], trend: Trend | None) -> EvalProtocol:
    """Return the keys, scoring models and vocoder to evaluate with.

    Unless its keys changed, a run keeps those it had.
    """
    settings = recipe.eval
    models = EvalModelSettings(
        named(settings.asr),
        named(settings.speaker_model),
        settings.spell_digits,
        settings.language,
        named(settings.mos_model),
    )
    wanted = EvalProtocol(settings, models, vocoder.name if vocoder else None)
    for alternative in wanted.alternatives(optional, recipe.vocoder.name is None):
        if trend and alternative.digest == trend.yardstick:
            return alternative
    return wanted


def _measuring_as_before(plan: EvaluationPlan, models: EvalModels, setup: ModelSetup, world: World) -> EvaluationPlan:
    """Evaluate with the vocoder and scoring model that chose the best checkpoint, or else not at all in this job."""
    wanted, vocoder, missing = plan.protocol, plan.vocoder, None
    if vocoder and vocoder.name != wanted.vocoder:
        if wanted.vocoder == GRIFFIN_LIM:
            vocoder = load_vocoder(GRIFFIN_LIM, setup.mel)
        else:
            missing = wanted.vocoder
    if (judge := _MODEL_OF.get(wanted.metric)) and not getattr(models.settings, judge):
        missing = getattr(wanted.models, judge)
    if missing:
        world.warn(
            f"The run's best checkpoint was chosen with {missing}, which cannot be loaded here. So it stays the "
            "best, and the run is not evaluated until a start can load that model."
        )
        return replace(plan, every=0)
    return replace(plan, vocoder=vocoder, models=models)


def _load_vocoder(recipe: Recipe, setup: ModelSetup, world: World) -> Vocoder | None:
    """Return the vocoder that the evaluation speaks through, or None for a model that needs none."""
    family = family_class(recipe.model["family"])
    if not issubclass(family, Synthesizes | Vocodes):
        raise UserError(f"eval.every is set, but {family.__name__} does not speak. Unset the keys under eval.")
    if not needs_vocoder(family, setup):
        return None
    with torch.random.fork_rng(devices=[]):
        return vocoder_for_training(recipe.vocoder.name, setup.mel, world.device)


def _check_named_vocoder(recipe: Recipe, setup: ModelSetup) -> None:
    """Refuse a new run whose named vocoder takes other mels, which would otherwise show only once it speaks."""
    if recipe.vocoder.name and needs_vocoder(family_class(recipe.model["family"]), setup):
        check_fits(recipe.vocoder.name, setup.mel)


def _saved_trend(start: Start, world: World) -> Trend | None:
    """Return a resumed run's summary of past evaluations. A run that branched off another starts without one."""
    state = start.checkpoint.callback_state(EVALUATION) if start.kind == "resume" and start.checkpoint else None
    if state is None:
        return None
    trend = config.parse(Trend, state)
    if trend.best_update and not (best := start.run.checkpoint(trend.best_update)).is_dir():
        world.warn(f"The best checkpoint, {best}, is gone. The next evaluation takes its place.")
        return Trend(trend.figure, trend.yardstick)
    return trend


def _has_clips(settings: EvalConfig, run: RunFolder, sources: Sequence[Source], is_default: bool, world: World) -> bool:
    """Return whether there are validation clips to evaluate, and warn or refuse if they are few or none."""
    clips = 0
    if run.saved() and run.held_out.exists():
        clips = len(ValidationSet.open(run.held_out).corpora)
    if not clips:
        clips = sum(len(source.selection.validation_rows()) for source in sources)
    if not (clips or is_default):
        raise UserError("eval.every is set, but no clips are held out. Prepare the shards with --held-out 64.")
    if not clips:
        world.warn("No clips are held out, so the run is not evaluated. Prepare the shards with --held-out 64.")
    elif min(clips, settings.clips) < FEWEST_CLIPS:
        world.warn(f"With fewer than {FEWEST_CLIPS} clips to evaluate, a run that gets worse is not flagged.")
    return bool(clips)
