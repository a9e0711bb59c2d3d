"""Checks for `doctor` that the recipe can make a training update, by trying one on this machine."""

import math
from dataclasses import replace
from pathlib import Path

from tts_ds.config.schema import Recipe
from tts_ds.doctor.estimate.advice import MemoryConfig
from tts_ds.doctor.estimate.forecast import TrialResult
from tts_ds.doctor.estimate.hardware import Hardware
from tts_ds.doctor.estimate.plan import PlannedRun
from tts_ds.doctor.results import Findings, counted, size_text
from tts_ds.doctor.trial.dry_run import TrialOutcome, dry_run
from tts_ds.utils.console import log

# Storage that is down should not hold up a check for as long as it may hold up a run.
_TRIAL_RETRY_SECONDS = 15


def try_update(
    findings: Findings, run: PlannedRun, here: Hardware, recipe: Recipe, scratch: Path
) -> TrialResult | None:
    """Try a training update on this machine, and report how it went. The test's processes open the run from `recipe`.

    The result is returned only if the test ran on the planned kind of device, as it says nothing about another.
    """
    if not run.updates_left:
        return None
    if (layout := _trial_layout(run, here)) is None:
        findings.warn("update", "No update was tried, as this machine cannot hold one. Run doctor on a larger one.")
        return None
    is_alike = here.gpu == run.target.gpu
    recipe, settled = layout.applied_to(recipe), run.context.recipe
    compiles = recipe.train.compile if is_alike else False
    recipe = replace(
        recipe,
        optimizer=settled.optimizer,
        train=replace(recipe.train, precision=here.precision(settled.train.precision), compile=compiles),  # type: ignore[arg-type]
        data=replace(recipe.data, retry_seconds=min(recipe.data.retry_seconds, _TRIAL_RETRY_SECONDS)),
    )
    seconds = run.workload.micro_batch_audio(layout.micro_batch_seconds)
    # From the second micro-batch on, the gradients of the first are held too.
    micro_batches = 2 if is_alike and run.workload.micro_batches(layout.micro_batch_seconds) > 1 else 1
    log.info(f"trying an update on {here}, with {layout} (--no-trial skips this)")
    outcome = dry_run(recipe, here.ranks, scratch, seconds, micro_batches, run.target.ranks if is_alike else None)
    _report(findings, run, here, layout, outcome)
    if not is_alike:
        return None
    if not outcome.failure:
        run.adviser.excess = max(1.0, outcome.peak_bytes / run.adviser.peak(layout, here))
    return TrialResult(layout, here.ranks, outcome)


def _trial_layout(run: PlannedRun, here: Hardware) -> MemoryConfig | None:
    """Return the ZeRO stage, micro-batch and checkpointing for `doctor`'s trial run: the recipe's, or ones that fit.

    The result is None if this machine can hold none.
    """
    # A CPU that stands in for GPUs can only show that an update works, and the longest clip shows that.
    most = run.workload.longest_seconds if run.target.gpu and not here.gpu else math.inf
    layout = replace(run.given, micro_batch_seconds=min(most, run.given.micro_batch_seconds))
    return layout if run.adviser.fits(layout, here) else run.adviser.advise(here, most)


def _report(findings: Findings, run: PlannedRun, here: Hardware, layout: MemoryConfig, outcome: TrialOutcome) -> None:
    """Turn the outcome of `doctor`'s trial run into the problems and warnings that it reports."""
    if outcome.backend:
        findings.checks["backend"] = f"{outcome.backend}, tried on {counted(here.ranks, 'rank')}"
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
        other = "" if layout == run.given else f", with {layout}"
        findings.checks["update"] = (
            f"loss {outcome.loss:.3g} on the longest batch ({counted(outcome.clips, 'clip')}, "
            f"{outcome.seconds:.3g} s), in {size_text(outcome.peak_bytes / 1e9)} (measured) on {here}{other}"
        )
