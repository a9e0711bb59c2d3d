"""Forecasts a run's memory and time, from `doctor`'s trial run where that applies and by calculation otherwise."""

import copy
import math
from collections.abc import Mapping
from dataclasses import replace
from functools import cache, partial
from typing import Any, NamedTuple

from tts_ds.doctor.estimate.advice import MemoryConfig
from tts_ds.doctor.estimate.plan import PlannedRun
from tts_ds.doctor.estimate.reading import measure_reading
from tts_ds.doctor.estimate.speed import SpeedEstimator, TimedUpdate
from tts_ds.doctor.estimate.timing import UpdateTime
from tts_ds.doctor.results import Estimate, Findings, Forecast
from tts_ds.doctor.trial.dry_run import TrialOutcome


class TrialResult(NamedTuple):
    """The result of `doctor`'s trial run on the planned kind of device, with its memory settings and rank count."""

    layout: MemoryConfig
    ranks: int
    outcome: TrialOutcome


class Forecaster:
    """Forecasts a run's memory and time under given ZeRO and batch settings, and notes what it measured or assumed."""

    def __init__(self, findings: Findings, run: PlannedRun, trial: TrialResult | None) -> None:
        self._findings, self._run = findings, run
        self._read_cost = cache(partial(measure_reading, findings, run.context))
        self._speed = SpeedEstimator(findings, run, self._read_cost)
        # How many times the audio of the trial's updates the forecast ones have.
        self._batch_factor = 1.0
        # Only a trial that succeeded has figures.
        self._trial = trial if trial and not trial.outcome.failure else None
        # A trial of the planned ranks that ran out of memory overrules the arithmetic.
        self._most_seconds = math.inf
        if trial and trial.outcome.out_of_memory and trial.ranks == run.target.ranks:
            self._most_seconds = run.workload.micro_batch_audio(trial.layout.micro_batch_seconds) / 2

    def with_keys(self, keys: Mapping[str, Any]) -> "Forecaster":
        """Return a forecaster for the same run with other dotted keys for its batch, its loader and its schedule."""
        other = copy.copy(self)
        # What is assumed for keys that are only being tried stays out of the report.
        other._findings, other._run = Findings(), self._run.with_keys(keys)
        other._speed = SpeedEstimator(other._findings, other._run, self._read_cost)
        other._batch_factor *= (
            other._run.context.recipe.data.batch_seconds / self._run.context.recipe.data.batch_seconds
        )
        return other

    def advised_layout(self) -> MemoryConfig | None:
        """Return the fastest ZeRO stage, micro-batch and checkpointing that fit the planned hardware, or None."""
        return self._run.adviser.advise(self._run.target, self._most_seconds)

    def forecast(self, layout: MemoryConfig) -> Forecast:
        """Forecast a rank's memory, and the time of an update and the run, for one ZeRO and batch setting."""
        run, keys = self._run, layout.overrides()
        if layout.deepspeed != run.given.deepspeed:
            # Another file would lack what the user's own says of the optimizer.
            keys += run.context.deepspeed.overrides()
        host_bytes = run.adviser.memory(layout, run.target).host.peak
        forecast = Forecast(
            keys=keys,
            micro_batches=run.workload.micro_batches(layout.micro_batch_seconds),
            memory_gigabytes=self._memory(layout),
            host_gigabytes=Estimate(host_bytes / 1e9, "estimated") if run.target.gpu else None,
            update_seconds=None,
            hours=None,
        )
        if not (update := self.update_time(layout)):
            return forecast
        outcome, seconds = self._outcome_of(layout), update.total()
        is_measured = outcome and outcome.timed_whole and update.bottleneck() == "compute"
        hours = seconds.times(run.updates_left / 3600)
        return replace(
            forecast,
            update_seconds=Estimate(seconds.likely, "measured" if is_measured else "estimated"),
            hours=Estimate(hours.likely, "estimated"),
            gpu_hours=Estimate(hours.likely * run.target.ranks, "estimated") if run.target.gpu else None,
            idle_share=1 - (1 - run.workload.idle_share) * update.compute.likely / seconds.likely,
            update_seconds_range=(seconds.low, seconds.high),
            hours_range=(hours.low, hours.high),
            parts=update.parts(),
            bottleneck=update.bottleneck(),
        )

    def update_time(self, layout: MemoryConfig) -> UpdateTime | None:
        """Return an update's time for compute, network, loading and so on, or None with nothing to base it on."""
        timed = None
        if self._trial and (seconds := self._trial.outcome.update_seconds):
            if not self._run.is_in_last_phase:
                self._findings.assume(
                    f"a duration needs a trial of every phase; the next takes {seconds:.3g} s an update"
                )
                return None
            timed = TimedUpdate(self._trial.layout, self._trial.ranks, seconds * self._batch_factor)
        return self._speed.update_time(layout, timed)

    def _memory(self, layout: MemoryConfig) -> Estimate:
        if outcome := self._outcome_of(layout):
            return Estimate(outcome.peak_bytes / 1e9, "measured")
        adviser = self._run.adviser
        if adviser.excess > 1:
            self._findings.assume(
                f"memory is the arithmetic times {adviser.excess:.2f}, by which the trial exceeded it"
            )
        else:
            self._findings.assume("memory is the arithmetic of docs/reference/performance.md, for the longest batch")
        return Estimate(adviser.peak(layout, self._run.target) / 1e9, "estimated")

    def _outcome_of(self, layout: MemoryConfig) -> TrialOutcome | None:
        """Return what `doctor`'s trial run measured, if it had these settings and the planned ranks, or else None.

        A run with several training phases gets None too, as the trial runs only one of them.
        """
        trial, run = self._trial, self._run
        if not trial or len(run.phases) > 1 or self._batch_factor != 1:
            return None
        return trial.outcome if trial.layout == layout and trial.ranks == run.target.ranks else None
