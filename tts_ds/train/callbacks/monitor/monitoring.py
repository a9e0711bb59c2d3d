"""Runs the monitor as a callback: it measures now and then whether the model uses its text, and logs the verdict."""

import dataclasses
from typing import Any

from torch import Tensor

from tts_ds import config
from tts_ds.config.schema import Recipe
from tts_ds.errors import ExplainedError
from tts_ds.monitor import TextMonitor
from tts_ds.monitor.results import Probe, Verdict
from tts_ds.monitor.schedule import TrainingProgress, default_patience, is_due
from tts_ds.monitor.subject import NotFiniteError
from tts_ds.monitor.verdict import unmeasured
from tts_ds.train import schedule
from tts_ds.train.callbacks.base import Callback, UpdateResult
from tts_ds.train.callbacks.monitor.advice import advice_for, text_aid_of
from tts_ds.train.callbacks.monitor.text_probes import TextProbes
from tts_ds.train.callbacks.preemption import OUT_OF_TIME
from tts_ds.train.plain_copy import EvaluationError
from tts_ds.train.train_module import TrainModule


class NotLearningError(ExplainedError):
    """The error that ends a run which is not learning its text, under `monitor.on_failure=stop`."""

    exit_status = 3


class Monitoring(Callback):
    """Checks at growing intervals whether the model is learning its text, and warns or stops the run if it is not."""

    def __init__(self, recipe: Recipe, probes: TextProbes) -> None:
        self._recipe, self._probes, self._advice = recipe, probes, advice_for(recipe)
        self._aid = text_aid_of(recipe)
        self._monitor = TextMonitor.of(probes, self._advice)

    def on_update_end(self, result: UpdateResult) -> None:
        """Measure whether the model uses its text, if that is due or the run is about to exit."""
        trainer, update, settings = self.trainer, self.trainer.update, self._recipe.monitor
        first = next((phase.first_update for phase in trainer.module.phases if phase.uses_text), update + 1)
        aided_after = self._aid.started_after
        is_last = update == trainer.last_update or trainer.stop_reason or result.flags[OUT_OF_TIME]
        since = max(first - 1, aided_after) if update >= first else 0
        if not (settings.enabled and (is_last or is_due(update - since))):
            return
        before = self._monitor.verdict
        try:
            result.probe = probe = self._probe(trainer.module, update, first, aided_after)
        except NotFiniteError as error:
            trainer.world.warn(str(error))
            return
        except EvaluationError:
            return
        self._announce(probe, before)
        self._monitor.verdict = verdict = probe.verdict
        if verdict.state == "not_learning" and settings.on_failure == "stop":
            failure = NotLearningError(
                f"The run was saved and stopped at update {update}, because it is not learning its text and "
                f"monitor.on_failure is stop. {verdict.summary} {verdict.advice}"
            )
            trainer.request_failure(failure)

    def state_dict(self) -> dict[str, Any]:
        return dataclasses.asdict(self._monitor.verdict)

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._monitor.verdict = config.parse(Verdict, state)

    def state_tensors(self) -> dict[str, Tensor]:
        return self._probes.reference.tensors() if self._probes.reference.updates else {}

    def _probe(self, module: TrainModule, update: int, first_with_text: int, aided_after: int) -> Probe:
        if not module.phase.uses_text:
            advice = self._advice["ended"] if update >= self._recipe.train.updates else "Let it train."
            return Probe(update, unmeasured(update, f"Phase {module.phase.name} does not use text.", advice))
        if not len(self._probes.clips):
            return Probe(
                update, unmeasured(update, "There are no validation clips to probe.", self._advice["few_clips"])
            )
        # A run that pauses goes on later, and may have little time left to save in.
        is_last = update == self.trainer.last_update or bool(self.trainer.stop_reason)
        self._probes.point_at(module, update, is_last, is_suspect=self._monitor.verdict.strikes > 0)
        try:
            return self._monitor.probe(self._progress(module, update, first_with_text, aided_after))
        finally:
            self._probes.release()

    def _progress(self, module: TrainModule, update: int, first_with_text: int, aided_after: int) -> TrainingProgress:
        """Return how far the run has come, by which the monitor decides whether it is too early to call a failure."""
        recipe = self._recipe
        optimizer, phase_length = recipe.optimizer, len(module.updates)
        return TrainingProgress(
            update=update,
            done=update - first_with_text + 1,
            planned=recipe.train.updates - first_with_text + 1,
            warmup_updates=optimizer.warmup_updates,
            patience=recipe.monitor.patience or default_patience(optimizer.warmup_updates),
            peak_learning_rate=optimizer.learning_rate,
            lr_sum_so_far=schedule.lr_sum(optimizer, update - module.updates.start + 1, phase_length),
            lr_sum_planned=schedule.lr_sum(optimizer, phase_length, phase_length),
            aided_after=aided_after,
            is_patience_chosen=recipe.monitor.patience is not None,
        )

    def _announce(self, probe: Probe, before: Verdict) -> None:
        """Log whether the model is learning its text.

        The evidence and the advice are given only when a failure is new.
        """
        verdict, world = probe.verdict, self.trainer.world
        gap = f" (text gap {probe.reading.gap})" if probe.reading else ""
        if verdict.state == "not_learning":
            details = [*verdict.evidence, f"What to do: {verdict.advice}"] if verdict.since == probe.update else []
            world.warn("\n  ".join([f"update {probe.update}: not_learning{gap}. {verdict.summary}", *details]))
            return
        withdrawn = " The earlier warning is withdrawn." if before.state == "not_learning" else ""
        unaided = self._advice["unaided"]
        cure = f" {unaided}" if unaided in verdict.advice and unaided not in before.advice else ""
        world.info(f"update {probe.update}: {verdict.state}{gap}. {verdict.summary}{withdrawn}{cure}")
