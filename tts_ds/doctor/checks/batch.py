"""Checks the model's phases, the batch that each rank gets, and the number of epochs."""

import math

from tts_ds.config.scaling import as_overrides, keys_for_corpus, warmup_updates
from tts_ds.doctor.estimate.plan import PlannedRun
from tts_ds.doctor.results import Findings, counted
from tts_ds.train.phases import check_freeze

_MANY_EPOCHS = 1000
_MOST_IDLE = 0.15


def check_model(findings: Findings, run: PlannedRun) -> None:
    """Report the model's size and the updates that are left, and check the names in `finetune.freeze`."""
    context = run.context
    findings.attempt("recipe", lambda: check_freeze(run.model, run.phases, context.recipe.finetune.freeze))
    parameters = run.size(run.given).parameters
    findings.checks["recipe"] = f"{counted(parameters, 'parameter')}, {counted(run.updates_left, 'update')} to go"
    if context.resumed:
        findings.checks["recipe"] += f", resumed after update {context.resumed.update:,}"
    if not run.updates_left:
        findings.warn("recipe", "The run has made all its updates. Raise train.updates to go on.")
    elif (warmup := context.recipe.optimizer.warmup_updates) > (updates := context.recipe.train.updates):
        findings.warn(
            "recipe",
            f"The warm-up of {warmup:,} updates outlasts the run, so the learning rate would never reach its peak. "
            f"Set optimizer.warmup_updates={warmup_updates(updates)}.",
        )


def check_batch(findings: Findings, run: PlannedRun) -> None:
    """Check that the longest clip fits a micro-batch, and that an update has enough clips for all ranks."""
    work, budget = run.workload, run.given.micro_batch_seconds
    findings.checks["batch"] = (
        f"about {work.seconds_an_update:,.0f} s in {counted(work.clips_an_update, 'clip')} an update; "
        f"the longest clip has {work.longest_seconds:g} s"
    )
    _check_epochs(findings, run)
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


def _check_epochs(findings: Findings, run: PlannedRun) -> None:
    """Count the epochs of the source that is repeated most, and warn if the model would learn it by heart."""
    sampler, updates = run.context.loader.sampler, run.context.recipe.train.updates
    by_source = {
        source.name: updates / sampler.updates_per_epoch(index) for index, source in enumerate(sampler.sources)
    }
    if run.corpus_hours:
        by_source = dict.fromkeys(by_source, updates * run.workload.seconds_an_update / 3600 / run.corpus_hours)
    name = max(by_source, key=by_source.__getitem__)
    findings.epochs = epochs = by_source[name]
    of_source = f" of {name}" if len(by_source) > 1 else ""
    findings.checks["batch"] += f"; {epochs:,.{0 if epochs >= 100 else 1}f} epochs{of_source} in all"
    by_rule = _keys_by_rule(run)
    if by_rule:
        findings.checks["batch"] += f"; the recipes' rule gives {by_rule}"
    if epochs > _MANY_EPOCHS:
        fix = by_rule or f"train.updates={max(1, int(updates * _MANY_EPOCHS / epochs))} or less"
        findings.warn(
            "batch",
            f"The run would make {epochs:,.0f} epochs{of_source}, and learn those clips by heart. Add data, "
            f"or set {fix}.",
        )


def _keys_by_rule(run: PlannedRun) -> str:
    """Return the rule's keys for the planned corpus, or nothing if the rule is not for this run."""
    recipe = run.context.recipe
    if not run.corpus_hours or recipe.model["family"] != "flow" or recipe.finetune.source or run.context.resumed:
        return ""
    return " ".join(as_overrides(keys_for_corpus(recipe, run.size(run.given).parameters, run.corpus_hours)))
