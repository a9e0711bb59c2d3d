"""Checks what the run will cost on the planned hardware: its time, its memory and its disk space."""

from tts_ds.doctor.checks.disk import check_room, most_checkpoints
from tts_ds.doctor.estimate.advice import SAFE_SHARE, MemoryConfig
from tts_ds.doctor.estimate.forecast import Forecaster, TrialResult
from tts_ds.doctor.estimate.hardware import Hardware
from tts_ds.doctor.estimate.idleness import busier, idle_message, is_idle
from tts_ds.doctor.estimate.plan import PlannedRun
from tts_ds.doctor.results import Findings, Forecast, size_text


def check_costs(findings: Findings, run: PlannedRun, trial: TrialResult | None, run_dir: str) -> None:
    """Forecast the run as it is given and as it is advised, and report what would not fit or would be slow."""
    recipe, forecaster = run.context.recipe, Forecaster(findings, run, trial)
    advised = forecaster.advised_layout()
    findings.target = f"{run.target}, in {run.target.precision(recipe.train.precision)}"
    findings.as_given = forecaster.forecast(run.given)
    findings.advised = forecaster.forecast(advised) if advised else None
    if update := forecaster.update_time(run.given):
        low, likely, high = update.total()
        findings.checks["speed"] = (
            f"{likely:.3g} s an update ({low:.2g} to {high:.2g}), set by the {update.bottleneck()}"
        )
        findings.assume("probes, evaluations and restarts take no time")
    if run.target.gpu or run.target.ranks > 1:
        _check_idleness(findings, run, forecaster, findings.as_given)
    if recipe.eval.every and (recipe.eval.asr or recipe.eval.speaker_model):
        findings.assume("the evaluation's models, at work, take no more memory than an update")
    if not run.is_in_last_phase:
        findings.assume("the later phases, which no trial reaches, keep to the arithmetic")
    _check_memory(findings, run.target, findings.as_given, advised)
    hours = findings.as_given.hours
    count = most_checkpoints(recipe, len(run.phases), hours.value if hours else None)
    check_room(findings, run.context, run_dir, run.size(run.given), count)


def _check_idleness(findings: Findings, run: PlannedRun, forecaster: Forecaster, given: Forecast) -> None:
    """Warn if the devices would sit idle, and add to the advised keys whatever keeps them busy."""
    if findings.advised and is_idle(findings.advised):
        findings.advised = busier(run, forecaster, findings.advised) or findings.advised
    if is_idle(given):
        findings.warn("speed", idle_message(run, given, findings.advised))


def _check_memory(findings: Findings, target: Hardware, given: Forecast, advised: MemoryConfig | None) -> None:
    """Compare the memory that a rank needs with what it has, on its GPU and on its host."""
    needed, room = given.memory_gigabytes, target.room_bytes / 1e9
    need = f"{size_text(needed.value)} ({needed.basis}) of the {size_text(room)} that it has"
    findings.checks["memory"] = f"a rank needs {need}"
    fix = f"Add {advised}." if advised else "Use more or larger GPUs, lower data.max_seconds, or shrink the model."
    if needed.value > room and needed.basis == "estimated":
        findings.problem("memory", f"On {target}, a rank needs {need}. {fix}")
    elif needed.value > SAFE_SHARE * room:
        findings.warn("memory", f"A rank needs {need}, which leaves little to spare. {fix}")
    if given.host_gigabytes and target.host_bytes and given.host_gigabytes.value > target.host_bytes / 1e9:
        host_need, host_room = size_text(given.host_gigabytes.value), size_text(target.host_bytes / 1e9)
        fix = "Give the job more host memory, or spread it over more nodes."
        findings.problem("memory", f"A rank needs {host_need} on the host (estimated), and has {host_room}. {fix}")
