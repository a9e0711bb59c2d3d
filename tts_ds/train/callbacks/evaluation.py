"""Evaluation inside a run: it speaks validation texts when that is due, and keeps track of the best checkpoint."""

import dataclasses
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import Any, cast

import numpy as np
import torch

from tts_ds import config
from tts_ds.audio.vocoders import GRIFFIN_LIM, Vocoder, load_vocoder, vocoder_for_training
from tts_ds.config.schema import EvalConfig, Recipe
from tts_ds.contract import Family, ModelSetup, Step, Synthesizes, needs_vocoder
from tts_ds.data.loading.validation_set import ValidationSet
from tts_ds.distributed.signals import StopRequest
from tts_ds.distributed.time_limit import time_limit
from tts_ds.distributed.world import World
from tts_ds.errors import UserError
from tts_ds.evaluation import takes
from tts_ds.evaluation.metrics import Metric, Score, Tally, metrics_of, worst_of
from tts_ds.evaluation.models import EvalModels, EvalModelSettings, named
from tts_ds.evaluation.scoring import Scorer, Scores, own_chunks, some_cases
from tts_ds.evaluation.trend import FEWEST_CLIPS, Evaluation, Trend
from tts_ds.evaluation.yardstick import Yardstick
from tts_ds.inference.synthesizer import Synthesizer
from tts_ds.models import family_class
from tts_ds.runs.folder import RunFolder
from tts_ds.text.tokenizer import Tokenizer
from tts_ds.train.callbacks.base import Callback, UpdateResult
from tts_ds.train.callbacks.evaluation_clips import EvaluationClips
from tts_ds.train.callbacks.validation import VALIDATION_DRAWS, ValidationClips
from tts_ds.train.plain_copy import EvaluationError
from tts_ds.train.train_module import TrainModule
from tts_ds.utils.groups import groups_of

_WORST_CLIPS = 5
_MODEL_OF = {"wer": "asr", "cer": "asr", "speaker_similarity": "speaker_model", "mos": "mos_model"}


def best_metric(settings: EvalConfig, is_asked_for: bool = False) -> str:
    """Also checks the section's keys against each other."""
    figure = settings.best_by or ("wer" if named(settings.asr) else "mcd")
    if (needed := _MODEL_OF.get(figure)) and not named(getattr(settings, needed)):
        raise UserError(f"eval.best_by is {figure}, which needs a model. Set eval.{needed}, or choose mcd.")
    if settings.every is None and is_asked_for:
        raise UserError(
            "Keys under eval. are set, but eval.every is not. Set it to a number of updates, or to 0 for never."
        )
    return figure


class Evaluator(Callback):
    """Whatever can be refused is refused before any update."""

    def __init__(
        self,
        recipe: Recipe,
        world: World,
        run: RunFolder,
        clips: ValidationClips,
        tokenizer: Tokenizer,
        setup: ModelSetup,
        stop: StopRequest,
    ) -> None:
        self._recipe, self._world, self._run, self._clips, self._stop = recipe, world, run, clips, stop
        self._tokenizer, self._mel, self._settings = tokenizer, setup.mel, (settings := recipe.eval)
        # What the user did not ask for never keeps a run from starting.
        self._asked = {
            key.removeprefix("eval.") for key in (*recipe.given.written, *recipe.given.typed) if key.startswith("eval.")
        }
        is_asked_for = any(getattr(settings, key) not in (getattr(EvalConfig, key), "none") for key in self._asked)
        world.run_on_all(lambda: best_metric(settings, is_asked_for))
        models = EvalModelSettings(
            named(settings.asr),
            named(settings.speaker_model),
            settings.spell_digits,
            settings.language,
            named(settings.mos_model),
        )
        self._is_default = "eval.asr" in recipe.given.shipped and not self._asked
        last = min(recipe.train.updates, recipe.train.stop_at or recipe.train.updates)
        self._every = 0 if self._is_default and last < (settings.every or 0) else settings.every
        self._floor: dict[str, Metric] | None = None
        self._recordings: dict[str, Metric] = {}
        self._trend: Trend | None = None
        # The updates of the checkpoints that were the best by an earlier yardstick.
        self._displaced: list[int] = []
        self._vocoder = world.run_on_all(lambda: self._load_vocoder(setup)) if self._every else None
        self._yardstick = Yardstick(settings, models, self._vocoder.name if self._vocoder else None)
        # The models that the run can do without.
        self._optional = set(_MODEL_OF.values()) - {_MODEL_OF.get(settings.best_by or ""), *self._asked}

    def load_models(self) -> None:
        """A run with nothing left to do has no need of them."""
        if self._every and not self._world.run_on_rank0(self._has_clips):
            self._every = 0
        if not self._every:
            return
        with torch.random.fork_rng(devices=[]):
            self._eval_models = EvalModels.on_every_rank(self._world, self._yardstick.models, True, self._optional)
        if self._trend and self._trend.yardstick == self._yardstick.digest:
            self._keep_yardstick()
            return
        self._yardstick = replace(self._yardstick, models=self._eval_models.settings)
        if self._trend and self._trend.best_update:
            self._world.info(
                "The settings of the evaluation have changed, so the comparison starts again. "
                f"The best checkpoint so far, {self._run.checkpoint(self._trend.best_update)}, is kept."
            )

    def on_start(self) -> None:
        self.trainer.best_update = self._trend.best_update if self._trend else None
        self.trainer.displaced_updates = tuple(self._displaced)

    def state_dict(self) -> dict[str, Any] | None:
        return dataclasses.asdict(self._trend) | {"displaced": self._displaced} if self._trend else None

    def load_state_dict(self, state: dict[str, Any]) -> None:
        fields = dict(state)
        self._displaced = list(fields.pop("displaced", []))
        self._trend = trend = self._world.run_on_rank0(lambda: self._resumed_trend(config.parse(Trend, fields)))
        # Unless its keys have changed, a run goes on with the models that it had, whichever can be loaded now.
        for yardstick in self._yardstick.alternatives(self._optional, self._recipe.vocoder.name is None):
            if yardstick.digest == trend.yardstick:
                self._yardstick = yardstick
                break

    def on_update_end(self, result: UpdateResult) -> None:
        """Not of weights that are diverging: they are never saved, so they cannot be the best."""
        trainer = self.trainer
        if not trainer.is_diverging and (evaluation := self._evaluate(trainer.module, trainer.update)):
            result.evaluation = evaluation
            result.metrics |= evaluation.metrics()
            trainer.best_update, trainer.displaced_updates = evaluation.best_update, tuple(self._displaced)
            trainer.stop_reason = trainer.stop_reason or self.reason_to_stop()
            trainer.should_save |= evaluation.best_update == trainer.update

    def reason_to_stop(self) -> str | None:
        trend, patience = self._trend, self._settings.patience
        if not (self._every and patience and trend and trend.yardstick == self._yardstick.digest):
            return None
        if trend.evaluations_without_gain < patience:
            return None
        others = f", and {patience} brought no better {' or '.join(trend.records)}" if trend.records else ""
        return (
            f"The run has stopped early: {trend.evaluations_since_best} evaluations did not beat the {trend.figure} "
            f"of update {trend.best_update}, which is {self._run.best}{others}. Raise or unset eval.patience to go on."
        )

    def _evaluate(self, module: TrainModule, update: int) -> Evaluation | None:
        every = self._every
        if not (every and module.phase.speaks and (update % every == 0 or update == self._recipe.train.updates)):
            return None
        try:
            with module.plain_model("ema", only_to_run=True) as model, torch.random.fork_rng(devices=[]):
                scores = self._score_all(model)
        except EvaluationError:
            return None
        speech = self._comparable(scores.speech)
        figures = metrics_of(speech)
        if self._yardstick.metric not in figures or not all(np.isfinite(figure.value) for figure in figures.values()):
            self._world.warn(f"The evaluation at update {update} gave no finite figures, and is left out.")
            return None
        self._floor = self._floor or metrics_of(self._comparable(scores.floor))
        self._recordings = self._recordings or metrics_of(self._comparable(scores.recordings))
        write = partial(takes.write, self._run, update, scores.speech)
        self._world.try_on_all("Writing the evaluation's speech", write if self._world.is_main else lambda: None)
        self._trend = trend = self._comparable_trend().after(update, speech)
        assert trend.best_update is not None
        worst = tuple(worst_of(scores.speech, figures, _WORST_CLIPS))
        best = trend.figure, trend.best_update, trend.best_value
        others = self._recordings, self._by_group(scores.speech), self._cases.cloning
        is_stopping = bool(self.reason_to_stop()) and update < self._recipe.train.updates
        return Evaluation(update, figures, self._floor, worst, *best, trend.worse_since, is_stopping, *others)

    def _comparable(self, scores: Sequence[Score]) -> list[Score]:
        """Return the scores without those of sources that were added later than the rest."""
        return self._clips.stored.earliest(scores, lambda score: score.corpus)

    def _by_group(self, scores: Sequence[Score]) -> dict[str, dict[str, Metric]]:
        groups = groups_of([(score.corpus, score.language) for score in scores])
        return {name: metrics_of(self._comparable([scores[index] for index in own])) for name, own in groups.items()}

    def _score_all(self, model: Family) -> Scores:
        world, scores = self._world, Scores()
        try:
            if not (counts := world.try_on_all("The evaluation", self._get_ready)):
                raise EvaluationError
            # The ranks meet after every chunk, which tells the watchdog of progress, and lets a signal cut in.
            for places in own_chunks(counts[0], world):
                found = world.try_on_all("The evaluation", partial(self._score, model, places))
                if found is None or any(world.gather(self._stop.reason())):
                    raise EvaluationError
                scores.add(found)
        finally:
            world.try_on_all("Putting the evaluation's models away", lambda: self._eval_models.to(torch.device("cpu")))
        return scores

    def _get_ready(self) -> int:
        self._eval_models.to(self._world.device)
        if self._floor is None and (note := self._eval_models.assume_language_of(some_cases(self._cases.listed))):
            self._world.info(note)
        if self._floor is None and self._cases.cloning:
            self._world.info(self._cases.cloning)
        return len(self._cases.listed)

    def _score(self, model: Family, places: range) -> Scores:
        scorer = Scorer(
            Synthesizer(model, self._tokenizer, self._vocoder), self._eval_models, self._cases.listed, seed=0
        )
        with time_limit(self._recipe.cluster, self._world):
            scores = scorer.score(places, with_floor=self._floor is None, kept=self._cases.kept)
            for score in scores.speech if self._yardstick.metric == "loss" else ():
                score.tallies["loss"] = self._loss(model, self._cases.places[score.place])
        return scores

    @torch.no_grad()
    def _loss(self, model: Family, place: int) -> Tally:
        """As at the run's last update, so that no change of phase or schedule comes between two evaluations."""
        last = self._recipe.train.updates
        batch, phase = self.trainer.module.collate(self._clips.read([place])), model.phases(last)[-1]
        step = Step(last, phase, batch.draws(self._recipe.train.seed, VALIDATION_DRAWS))
        units, losses = model.units(batch, step), model.losses(phase.parts[0], batch, step, {}).losses.values()
        mean = sum(loss.weight * float(loss.per_clip) / (units[loss.unit] or 1) for loss in losses)
        return mean * int(batch.frame_lengths), int(batch.frame_lengths)

    @cached_property
    def _cases(self) -> EvaluationClips:
        """It is first read once the first rank has made the run's copy of the clips."""
        stored = self._clips.loader.reader.features.stored
        is_prompted = self._settings.prompts and cast(Family, self.trainer.module.model).takes_prompts()
        return EvaluationClips.of(self._clips.stored, stored, self._settings.clips, is_prompted)

    def _keep_yardstick(self) -> None:
        """Go on with the vocoder and the judge that chose the best checkpoint, or else leave this start unevaluated."""
        wanted, missing = self._yardstick, None
        if self._vocoder and self._vocoder.name != wanted.vocoder:
            if wanted.vocoder == GRIFFIN_LIM:
                self._vocoder = load_vocoder(GRIFFIN_LIM, self._mel)
            else:
                missing = wanted.vocoder
        if (judge := _MODEL_OF.get(wanted.metric)) and not getattr(self._eval_models.settings, judge):
            missing = getattr(wanted.models, judge)
        if missing:
            self._every = 0
            self._world.warn(
                f"The run's best checkpoint was chosen with {missing}, which cannot be loaded here. So it stays the "
                "best, and the run is not evaluated until a start can load that model."
            )

    def _load_vocoder(self, setup: ModelSetup) -> Vocoder | None:
        if not issubclass(model := family_class(self._recipe.model["family"]), Synthesizes):
            raise UserError(f"eval.every is set, but {model.__name__} does not speak. Unset the keys under eval.")
        if not needs_vocoder(model, setup):
            return None
        with torch.random.fork_rng(devices=[]):
            return vocoder_for_training(self._recipe.vocoder.name, setup.mel, self._world.device)

    def _comparable_trend(self) -> Trend:
        """Return the trend so far, or a new one if the yardstick has changed. The old best is then kept for good."""
        if self._trend and self._trend.yardstick == self._yardstick.digest:
            return self._trend
        if self._trend and self._trend.best_update:
            self._displaced.append(self._trend.best_update)
        return Trend(self._yardstick.metric, self._yardstick.digest)

    def _resumed_trend(self, trend: Trend) -> Trend:
        if trend.best_update and not (best := self._run.checkpoint(trend.best_update)).is_dir():
            self._world.warn(f"The best checkpoint, {best}, is gone. The next evaluation takes its place.")
            return Trend(trend.figure, trend.yardstick)
        return trend

    def _has_clips(self) -> bool:
        clips = 0
        if self._run.saved() and self._run.held_out.exists():
            # Opened afresh, as the file is yet to get the clips of a source that this start adds.
            clips = len(ValidationSet.open(self._run.held_out).corpora)
        if not clips:
            clips = sum(len(source.selection.validation_rows()) for source in self._clips.loader.sampler.sources)
        if not (clips or self._is_default):
            raise UserError("eval.every is set, but no clips are held out. Prepare the shards with --held-out 64.")
        if not clips:
            self._world.warn(
                "No clips are held out, so the run is not evaluated. Prepare the shards with --held-out 64."
            )
        elif min(clips, self._settings.clips) < FEWEST_CLIPS:
            self._world.warn(f"With fewer than {FEWEST_CLIPS} clips to evaluate, a run that gets worse is not flagged.")
        return bool(clips)
