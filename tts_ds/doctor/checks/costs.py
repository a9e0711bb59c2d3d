"""The checks that need the model: its batch, a trial update, its memory, and what the run will cost."""

import math
from dataclasses import replace
from pathlib import Path

from tts_ds.config.schema import Recipe
from tts_ds.doctor.checks.disk import check_room, most_checkpoints
from tts_ds.doctor.estimate.advice import SAFE_SHARE, Adviser, MemoryConfig
from tts_ds.doctor.estimate.hardware import Hardware
from tts_ds.doctor.estimate.speed import Speed, Trial
from tts_ds.doctor.estimate.timing import UpdateTime
from tts_ds.doctor.estimate.workload import Workload
from tts_ds.doctor.results import Estimate, Findings, Forecast, counted, size_text
from tts_ds.doctor.trial.dry_run import Outcome, dry_run
from tts_ds.train.engine.deferred_init import build_deferred
from tts_ds.train.phases import check_freeze
from tts_ds.train.start.context import TrainingContext
from tts_ds.utils.console import log

_MANY_EPOCHS = 1000
_MOST_IDLE = 0.15
_TRIAL_RETRY_SECONDS = 15


class Costs:
    def __init__(self, findings: Findings, context: TrainingContext, here: Hardware, target: Hardware) -> None:
        self._findings, self._context, self._here, self._target = findings, context, here, target
        self._workload = Workload(context, target.ranks)
        self._adviser = Adviser(context, self._workload)
        self._given = MemoryConfig.of(context.recipe)
        self._updates_left = max(0, context.recipe.train.updates - self._workload.first_update + 1)
        model = build_deferred(context.new_model, only_sizes=True).model
        phases = model.phases(context.recipe.train.updates)
        findings.attempt("recipe", lambda: check_freeze(model, phases, context.recipe.finetune.freeze))
        self._phases = len(phases)
        self._is_in_last_phase = phases[-1].first_update <= self._workload.first_update
        self._speed = Speed(findings, context, self._workload, target, model)
        # Set by a trial on the planned kind of device.
        self._tried: tuple[MemoryConfig, Outcome] | None = None
        self._most_seconds = math.inf

    def check_batch(self) -> None:
        findings, work, budget = self._findings, self._workload, self._given.micro_batch_seconds
        parameters = self._adviser.size(self._target, self._given.activation_checkpointing).parameters
        resumes = f", resumed after update {self._context.resumed.update:,}" if self._context.resumed else ""
        findings.checks["recipe"] = f"{counted(parameters, 'parameter')}, {counted(self._updates_left, 'update')} to go"
        findings.checks["recipe"] += resumes
        findings.checks["batch"] = (
            f"about {work.seconds_an_update:,.0f} s in {counted(work.clips_an_update, 'clip')} an update; "
            f"the longest clip has {work.longest_seconds:g} s"
        )
        self._check_epochs()
        if not self._updates_left:
            findings.warn("recipe", "The run has made all its updates. Raise train.updates to go on.")
        if work.longest_seconds > budget:
            findings.problem(
                "batch",
                f"The longest clip ({work.longest_seconds:g} s) is longer than a micro-batch ({budget:g} s), so its "
                f"micro-batch would take more memory than the rest. Set train.micro_batch_seconds="
                f"{math.ceil(work.longest_seconds)} or more, or leave such clips out with data.max_seconds={budget:g}.",
            )
        if work.idle_share > _MOST_IDLE:
            findings.warn(
                "batch",
                f"{work.ranks} ranks would be idle {work.idle_share:.0%} of the time, with so few clips. "
                "Raise data.batch_seconds or use fewer ranks.",
            )

    def try_update(self, recipe: Recipe, scratch: Path) -> None:
        findings, here = self._findings, self._here
        if not self._updates_left:
            return
        if (layout := self._trial_layout()) is None:
            findings.warn("update", "No update was tried, as this machine cannot hold one. Run doctor on a larger one.")
            return
        is_alike = here.gpu == self._target.gpu
        recipe, settled = layout.applied_to(recipe), self._context.recipe
        compiles = recipe.train.compile if is_alike else False
        recipe = replace(
            recipe,
            optimizer=settled.optimizer,
            train=replace(recipe.train, precision=here.precision(settled.train.precision), compile=compiles),  # type: ignore[arg-type]
            data=replace(recipe.data, retry_seconds=min(recipe.data.retry_seconds, _TRIAL_RETRY_SECONDS)),
        )
        seconds = self._workload.micro_batch_audio(layout.micro_batch_seconds)
        # From the second micro-batch on, the gradients of the first are held too.
        micro_batches = 2 if is_alike and self._workload.micro_batches(layout.micro_batch_seconds) > 1 else 1
        log.info(f"trying an update on {here}, with {layout} (--no-trial skips this)")
        outcome = dry_run(recipe, here.ranks, scratch, seconds, micro_batches, self._target.ranks if is_alike else None)
        self._tell_of_trial(layout, outcome)
        if is_alike and outcome.out_of_memory and here.ranks == self._target.ranks:
            self._most_seconds = seconds / 2
        if is_alike and not outcome.failure:
            self._tried = layout, outcome
            self._adviser.excess = max(1.0, outcome.peak_bytes / self._adviser.peak(layout, here))

    def forecast(self, run_dir: str) -> None:
        findings, target = self._findings, self._target
        advised = self._adviser.advise(target, self._most_seconds)
        findings.target = f"{target}, in {target.precision(self._context.recipe.train.precision)}"
        findings.as_given = self._forecast(self._given)
        findings.advised = self._forecast(advised) if advised else None
        if found := self._update_time(self._given):
            low, likely, high = found.total()
            findings.checks["speed"] = (
                f"{likely:.3g} s an update ({low:.2g} to {high:.2g}), set by the {found.bottleneck()}"
            )
            findings.assume("probes, evaluations and restarts take no time")
            self._speed.advise(found)
        evaluation = self._context.recipe.eval
        if evaluation.every and (evaluation.asr or evaluation.speaker_model):
            self._findings.assume("the evaluation's models, at work, take no more memory than an update")
        if not self._is_in_last_phase:
            self._findings.assume("the later phases, which no trial reaches, keep to the arithmetic")
        self._check_memory(findings.as_given, advised)
        hours = findings.as_given.hours
        count = most_checkpoints(self._context.recipe, self._phases, hours.value if hours else None)
        size = self._adviser.size(target, self._given.activation_checkpointing)
        check_room(findings, self._context, run_dir, size, count)

    def _trial_layout(self) -> MemoryConfig | None:
        # A CPU that stands in for GPUs can only show that an update works, and the longest clip shows that.
        most = self._workload.longest_seconds if self._target.gpu and not self._here.gpu else math.inf
        layout = replace(self._given, micro_batch_seconds=min(most, self._given.micro_batch_seconds))
        return layout if self._adviser.fits(layout, self._here) else self._adviser.advise(self._here, most)

    def _tell_of_trial(self, layout: MemoryConfig, outcome: Outcome) -> None:
        findings = self._findings
        if outcome.backend:
            findings.checks["backend"] = f"{outcome.backend}, tried on {counted(self._here.ranks, 'rank')}"
        if outcome.damage and all(problem.check != "shards" for problem in findings.problems):
            fix = "Copy that shard again; `tts-ds inspect --verify` reads every clip."
            findings.problem("shards", f"The trial found that {outcome.damage[0]}. {fix}")
        if outcome.evaluation_refusal:
            findings.problem("recipe", outcome.evaluation_refusal)
        if outcome.out_of_memory:
            findings.problem(
                "update",
                f"The trial ran out of memory while {outcome.stage}, with {layout}: {outcome.failure}. "
                "Stop what else uses this machine's memory, lower train.micro_batch_seconds and data.max_seconds, "
                "or set train.activation_checkpointing=true.",
            )
        elif outcome.failure:
            check = "backend" if outcome.stage.startswith("joining") else "update"
            findings.problem(check, f"The trial failed while {outcome.stage}. {outcome.failure}")
        else:
            other = "" if layout == self._given else f", with {layout}"
            findings.checks["update"] = (
                f"loss {outcome.loss:.3g} on the longest batch ({counted(outcome.clips, 'clip')}, "
                f"{outcome.seconds:.3g} s), in {size_text(outcome.peak_bytes / 1e9)} (measured) on {self._here}{other}"
            )

    def _check_memory(self, given: Forecast, advised: MemoryConfig | None) -> None:
        findings, target = self._findings, self._target
        needed, room = given.memory_gigabytes, target.room_bytes / 1e9
        need = f"{size_text(needed.value)} ({needed.basis}) of the {size_text(room)} that it has"
        findings.checks["memory"] = f"a rank needs {need}"
        fix = f"Add {advised}." if advised else "Use more or larger GPUs, lower data.max_seconds, or shrink the model."
        if needed.value > room and needed.basis == "estimated":
            findings.problem("memory", f"On {target}, a rank needs {need}. {fix}")
        elif needed.value > SAFE_SHARE * room:
            findings.warn("memory", f"A rank needs {need}, which leaves little to spare. {fix}")
        if given.host_gigabytes and target.host_bytes and given.host_gigabytes.value > target.host_bytes / 1e9:
            sizes = [size_text(size) for size in (given.host_gigabytes.value, target.host_bytes / 1e9)]
            fix = "Give the job more host memory, or spread it over more nodes."
            findings.problem("memory", f"A rank needs {sizes[0]} on the host (estimated), and has {sizes[1]}. {fix}")

    def _forecast(self, layout: MemoryConfig) -> Forecast:
        memory = Estimate(self._adviser.peak(layout, self._target) / 1e9, "estimated")
        if outcome := self._trial_of(layout):
            memory = Estimate(outcome.peak_bytes / 1e9, "measured")
        elif self._adviser.excess > 1:
            self._findings.assume(
                f"memory is the arithmetic times {self._adviser.excess:.2f}, by which the trial exceeded it"
            )
        else:
            self._findings.assume("memory is the arithmetic of docs/reference/performance.md, for the longest batch")
        host = self._adviser.memory(layout, self._target).host.peak
        forecast = Forecast(
            # Another file would lack what the user's own says of the optimizer.
            keys=layout.overrides() + self._context.deepspeed.overrides() * (layout.deepspeed != self._given.deepspeed),
            micro_batches=self._workload.micro_batches(layout.micro_batch_seconds),
            memory_gigabytes=memory,
            host_gigabytes=Estimate(host / 1e9, "estimated") if self._target.gpu else None,
            update_seconds=None,
            hours=None,
        )
        if not (found := self._update_time(layout)):
            return forecast
        seconds, is_measured = found.total(), outcome and outcome.timed_whole and found.bottleneck() == "compute"
        hours = seconds.times(self._updates_left / 3600)
        return replace(
            forecast,
            update_seconds=Estimate(seconds.likely, "measured" if is_measured else "estimated"),
            hours=Estimate(hours.likely, "estimated"),
            update_seconds_range=(seconds.low, seconds.high),
            hours_range=(hours.low, hours.high),
            parts=found.parts(),
            bottleneck=found.bottleneck(),
        )

    def _trial_of(self, layout: MemoryConfig) -> Outcome | None:
        """The trial, if it was the planned run itself. It has only the first of several phases."""
        if self._tried and self._tried[0] == layout and self._here.ranks == self._target.ranks and self._phases == 1:
            return self._tried[1]
        return None

    def _update_time(self, layout: MemoryConfig) -> UpdateTime | None:
        trial = None
        if self._tried and (timed := self._tried[1].update_seconds):
            if not self._is_in_last_phase:
                self._findings.assume(
                    f"a duration needs a trial of every phase; the next takes {timed:.3g} s an update"
                )
                return None
            trial = Trial(self._tried[0], self._here.ranks, timed)
        return self._speed.of(layout, self._adviser.size(self._target, layout.activation_checkpointing), trial)

    def _check_epochs(self) -> None:
        sampler, updates = self._context.loader.sampler, self._context.recipe.train.updates
        each = {source.name: updates / sampler.updates_per_epoch(place) for place, source in enumerate(sampler.sources)}
        name = max(each, key=each.__getitem__)
        self._findings.epochs = epochs = each[name]
        of = f" of {name}" if len(each) > 1 else ""
        self._findings.checks["batch"] += f"; {epochs:,.{0 if epochs >= 100 else 1}f} epochs{of} in all"
        if epochs > _MANY_EPOCHS:
            self._findings.warn(
                "batch",
                f"The run would make {epochs:,.0f} epochs{of}, and learn those clips by heart. Add data, "
                f"or set train.updates={max(1, int(updates * _MANY_EPOCHS / epochs))} or less.",
            )
