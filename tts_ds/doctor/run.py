"""Runs all of `doctor`'s checks in order. A check is left out when an earlier problem leaves it nothing to work on."""

import tempfile
import traceback
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from tts_ds.config.schema import Recipe
from tts_ds.doctor.checks.install import check_install
from tts_ds.doctor.results import Findings
from tts_ds.errors import ExplainedError
from tts_ds.runs.stored_keys import load_run_recipe


@dataclass(frozen=True)
class DoctorOptions:
    """The flags of `doctor`: the hardware to plan for, and whether to try an update."""

    gpus: int | None = None
    gpu: str | None = None
    gpu_gigabytes: float | None = None
    nproc: int | None = None
    trial: bool = True
    nodes: int | None = None
    network_gigabits: float | None = None
    storage_gigabits: float | None = None
    # The size of a corpus to plan for, in place of the recipe's shards.
    hours: float | None = None


def examine(name: str, overrides: Sequence[str], options: DoctorOptions) -> Findings:
    """Check a recipe, given by its name and its overrides, and return all that was found."""
    findings = Findings()
    recipe = findings.attempt("recipe", lambda: load_run_recipe(name, overrides))
    if check_install(findings):
        with tempfile.TemporaryDirectory(prefix="tts-ds-doctor-") as scratch:
            _examine(findings, recipe, options, Path(scratch))
    return findings


def _examine(findings: Findings, recipe: Recipe | None, options: DoctorOptions, scratch: Path) -> None:
    """Run the checks that need torch. `recipe` is None if it could not be read."""
    # These are imported late, as only the check of the install shows that their libraries load.
    from tts_ds.distributed.devices import gpu_count
    from tts_ds.doctor import stand_in
    from tts_ds.doctor.checks import batch, costs, devices, disk, inputs, pretrained, update
    from tts_ds.doctor.estimate import hardware
    from tts_ds.doctor.estimate.plan import PlannedRun

    device = recipe.cluster.device if recipe else "auto"
    if findings.attempt("devices", lambda: gpu_count(device)) is None:
        # The other checks still have something to say, and the trial would only be refused again.
        device, options = "cpu", replace(options, trial=False)
    here = findings.attempt("devices", lambda: hardware.this_machine(options.nproc, options.gpus, device))
    here = here or hardware.this_machine(None, device=device)
    asked = options.gpus, options.gpu, options.gpu_gigabytes
    links = bool(options.gpus), options.nodes, options.network_gigabits, options.storage_gigabits
    target = findings.attempt("devices", lambda: hardware.connected(hardware.planned(here, *asked), *links))
    devices.check_devices(findings, here, target or here, recipe.train.precision if recipe and target else "auto")
    devices.check_backend(findings, here)
    if recipe is None:
        return
    disk.check_folder(findings, recipe)
    run_dir, hours = recipe.run.dir, options.hours
    if hours is not None:
        recipe = findings.attempt("shards", partial(stand_in.on_stand_in, recipe, hours, scratch / "stand-in"))
    if recipe is None or (opened := inputs.open_inputs(findings, recipe, scratch / "run")) is None:
        return
    if hours is None:
        inputs.check_sample_rate(findings, opened.context)
        inputs.check_tokenizer(findings, opened.context)
    else:
        findings.checks["shards"] = f"none were read; the plan is for {hours:,.10g} hours"
        findings.assume(stand_in.ASSUMPTION)
    pretrained.check_vocoder(findings, opened.context)
    pretrained.check_recogniser(findings, opened.context)
    if target is None:
        return
    try:
        run = PlannedRun(opened.context, target, hours)
        batch.check_model(findings, run)
        batch.check_batch(findings, run)
        trial = update.try_update(findings, run, here, opened.recipe, scratch) if options.trial else None
        costs.check_costs(findings, run, trial, run_dir)
    except ExplainedError as error:
        findings.problem("recipe", str(error))
    except Exception as error:  # a family can be anyone's code, and what was found so far must not be lost
        frame = traceback.extract_tb(error.__traceback__)[-1]
        cause = f"{type(error).__name__} at {frame.filename}:{frame.lineno}: {error}"
        findings.problem("recipe", f"The model cannot be built and run ({cause}). Check the keys under `model`.")
