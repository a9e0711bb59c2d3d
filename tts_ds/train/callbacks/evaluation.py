"""Evaluates a run as it trains: it speaks validation texts when that is due, and tracks the best checkpoint."""

import dataclasses
from collections.abc import Sequence
from functools import cached_property, partial
from typing import Any

import numpy as np
import torch

from tts_ds.config.schema import Recipe
from tts_ds.contract import Family, Synthesizes, Vocodes
from tts_ds.distributed.signals import StopRequest
from tts_ds.distributed.time_limit import time_limit
from tts_ds.distributed.world import World
from tts_ds.evaluation import takes
from tts_ds.evaluation.cloning import TrainingHistory
from tts_ds.evaluation.copy_synthesis import CopyScorer
from tts_ds.evaluation.metrics import Metric, Score, Tally, metrics_of, worst_of
from tts_ds.evaluation.models import EvalModels
from tts_ds.evaluation.scoring import Scorer, Scores, local_chunks, some_cases
from tts_ds.evaluation.trend import Evaluation, Trend
from tts_ds.inference.synthesizer import Synthesizer
from tts_ds.runs.folder import RunFolder
from tts_ds.text.tokenizer import Tokenizer
from tts_ds.train.callbacks.base import BEST, Callback, UpdateResult
from tts_ds.train.callbacks.evaluation_clips import EvaluationClips
from tts_ds.train.callbacks.validation import ValidationClips
from tts_ds.train.passes import validation_loss, validation_sums
from tts_ds.train.plain_copy import EvaluationError
from tts_ds.train.start.evaluation import EvaluationPlan
from tts_ds.train.train_module import TrainModule
from tts_ds.utils.groups import groups_of

_WORST_CLIPS = 5


class Evaluator(Callback):
    """Scores the model's speech whenever that is due, marks the best checkpoint, and stops the run early if asked.

    An evaluation that fails costs a warning, and training goes on.
    """

    def __init__(
        self,
        recipe: Recipe,
        plan: EvaluationPlan,
        world: World,
        run: RunFolder,
        clips: ValidationClips,
        tokenizer: Tokenizer,
        stop: StopRequest,
    ) -> None:
        self._recipe, self._plan, self._world, self._run = recipe, plan, world, run
        self._clips, self._tokenizer, self._stop = clips, tokenizer, stop
        self._trend = plan.trend
        # The scores of the resynthesised recordings and of the recordings themselves are measured once.
        self._floor: dict[str, Metric] | None = None
        self._recordings: dict[str, Metric] = {}

    def on_start(self) -> None:
        if self._trend and self._trend.best_update:
            self.trainer.protect(self._trend.best_update, role=BEST)

    def state_dict(self) -> dict[str, Any] | None:
        """Return the summary of past evaluations. A resume reads it to plan the next, before this callback exists."""
        return dataclasses.asdict(self._trend) if self._trend else None

    def on_update_end(self, result: UpdateResult) -> None:
        trainer = self.trainer
        # Weights that give no finite loss are never saved, so they cannot be the best.
        if trainer.is_non_finite or not (evaluation := self._evaluate(trainer.module, trainer.update)):
            return
        result.evaluation = evaluation
        result.metrics |= evaluation.metrics()
        trainer.protect(evaluation.best_update, role=BEST)
        if evaluation.best_update == trainer.update:
            trainer.request_save()
        if reason := self.reason_to_stop():
            trainer.request_stop(reason)

    def reason_to_stop(self) -> str | None:
        """Return the message for an early stop, if `eval.patience` has run out."""
        trend, patience = self._trend, self._recipe.eval.patience
        if not (trend and self._plan.has_lost_patience(trend)):
            return None
        others = f", and {patience} brought no better {' or '.join(trend.records)}" if trend.records else ""
        return (
            f"The run has stopped early: {trend.evaluations_since_best} evaluations did not beat the {trend.figure} "
            f"of update {trend.best_update}, which is {self._run.best}{others}. Raise or unset eval.patience to go on."
        )

    @property
    def _models(self) -> EvalModels:
        assert self._plan.models is not None
        return self._plan.models

    def _evaluate(self, module: TrainModule, update: int) -> Evaluation | None:
        """Evaluate the EMA weights and add to the run's record. Return None if no evaluation is due, or if it fails."""
        every = self._plan.every
        if not (every and module.phase.speaks and (update % every == 0 or update == self._recipe.train.updates)):
            return None
        try:
            with module.plain_model("ema", only_to_run=True) as model, torch.random.fork_rng(devices=[]):
                scores = self._score_all(model)
        except EvaluationError:
            return None
        speech = self._comparable(scores.speech)
        figures = metrics_of(speech)
        is_finite = all(np.isfinite(figure.value) for figure in figures.values())
        if not (is_finite and self._plan.protocol.metric in figures):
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
        """Return the evaluation scores without those of corpora added later, so that metrics stay comparable."""
        return self._clips.stored.earliest(scores, lambda score: score.corpus)

    def _by_group(self, scores: Sequence[Score]) -> dict[str, dict[str, Metric]]:
        """Return the metrics of each source and each language."""
        groups = groups_of([(score.corpus, score.language) for score in scores])
        return {
            name: metrics_of(self._comparable([scores[index] for index in group])) for name, group in groups.items()
        }

    def _score_all(self, model: Family) -> Scores:
        """Speak and score all the evaluation's clips, which the ranks share between them."""
        world, scores = self._world, Scores()
        try:
            if not (counts := world.try_on_all("The evaluation", self._get_ready)):
                raise EvaluationError
            # The ranks meet after every chunk, which tells the watchdog of progress, and lets a signal cut in.
            for indexes in local_chunks(counts[0], world):
                found = world.try_on_all("The evaluation", partial(self._score, model, indexes))
                if found is None or any(world.gather(self._stop.reason())):
                    raise EvaluationError
                scores.add(found)
        finally:
            world.try_on_all("Putting the evaluation's models away", lambda: self._models.to(torch.device("cpu")))
        return scores

    def _get_ready(self) -> int:
        """Move the evaluation's models to the device, and return the number of clips to score."""
        self._models.to(self._world.device)
        if self._floor is None and (note := self._models.assume_language_of(some_cases(self._cases.listed))):
            self._world.info(note)
        if self._floor is None and self._cases.cloning:
            self._world.info(self._cases.cloning)
        return len(self._cases.listed)

    def _score(self, model: Family, indexes: range) -> Scores:
        scorer: Scorer | CopyScorer
        if isinstance(model, Vocodes):
            scorer = CopyScorer(model, self._models, self._cases.listed, seed=0)
        else:
            synthesizer = Synthesizer(model, self._tokenizer, self._plan.vocoder)
            scorer = Scorer(synthesizer, self._models, self._cases.listed, seed=0)
        with time_limit(self._recipe.cluster, self._world):
            scores = scorer.score(indexes, with_floor=self._floor is None, kept=self._cases.kept)
            if self._plan.protocol.metric == "loss":
                for score in scores.speech:
                    score.tallies["loss"] = self._loss(model, self._cases.indexes[score.index])
        return scores

    def _loss(self, model: Family, index: int) -> Tally:
        """Return one clip's loss as at the run's last update, so that no phase or schedule changes its meaning."""
        last, batch = self._recipe.train.updates, self.trainer.module.collate(self._clips.read([index]))
        sums = validation_sums(model, batch, last, model.phases(last)[-1], self._recipe.train.seed)
        return validation_loss([sums]) * int(batch.frame_lengths), int(batch.frame_lengths)

    @cached_property
    def _cases(self) -> EvaluationClips:
        """The clips to evaluate. They are chosen at first use, by when the run's validation set has been written."""
        stored = self._clips.loader.reader.features.stored
        model = self.trainer.module.model
        is_prompted = self._recipe.eval.prompts and isinstance(model, Synthesizes) and model.takes_prompts()
        sampler = self._clips.loader.sampler
        shards = {*sampler.start.names, *(source.fingerprint for source in sampler.sources)}
        history = TrainingHistory(shards, is_fine_tuned=bool(self._recipe.finetune.source))
        indexes = [source.index for source in sampler.sources]
        return EvaluationClips.of(self._clips.stored, stored, self._recipe.eval.clips, is_prompted, history, indexes)

    def _comparable_trend(self) -> Trend:
        """Return the summary of past evaluations, or a new one if they are now measured differently.

        The old best checkpoint is then kept.
        """
        if self._trend and self._plan.is_comparable(self._trend):
            return self._trend
        if self._trend and self._trend.best_update:
            self.trainer.protect(self._trend.best_update)
        return Trend(self._plan.protocol.metric, self._plan.protocol.digest)
