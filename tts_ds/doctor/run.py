"""All the checks, in order. Each goes as far as the problems before it allow."""

import tempfile
import traceback
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from tts_ds.config.schema import Recipe
from tts_ds.doctor.checks.install import check_install
from tts_ds.doctor.results import Findings
from tts_ds.errors import ExplainedError
from tts_ds.runs.stored_keys import load_run_recipe


@dataclass(frozen=True)
class Options:
    gpus: int | None = None
    gpu: str | None = None
    gpu_gigabytes: float | None = None
    nproc: int | None = None
    trial: bool = True
    nodes: int | None = None
    network_gigabits: float | None = None
    storage_gigabits: float | None = None


def examine(name: str, overrides: Sequence[str], options: Options) -> Findings:
    findings = Findings()
    recipe = findings.attempt("recipe", lambda: load_run_recipe(name, overrides))
    if check_install(findings):
        with tempfile.TemporaryDirectory(prefix="tts-ds-doctor-") as scratch:
            _examine(findings, recipe, options, Path(scratch))
    return findings


def _examine(findings: Findings, recipe: Recipe | None, options: Options, scratch: Path) -> None:
    # Only now is it known that these load.
    from tts_ds.distributed.devices import gpu_count
    from tts_ds.doctor.checks import devices, disk, inputs, pretrained
    from tts_ds.doctor.checks.costs import Costs
    from tts_ds.doctor.estimate import hardware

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
    if (opened := inputs.open_inputs(findings, recipe, scratch / "run")) is None:
        return
    inputs.check_sample_rate(findings, opened.context)
    inputs.check_tokenizer(findings, opened.context)
    pretrained.check_vocoder(findings, opened.context)
    pretrained.check_recogniser(findings, opened.context)
    if target is None:
        return
    try:
        costs = Costs(findings, opened.context, here, target)
        costs.check_batch()
        if options.trial:
            costs.try_update(opened.recipe, scratch)
        costs.forecast(recipe.run.dir)
    except ExplainedError as error:
        findings.problem("recipe", str(error))
    except Exception as error:  # a family can be anyone's code, and what was found so far must not be lost
        place = traceback.extract_tb(error.__traceback__)[-1]
        cause = f"{type(error).__name__} at {place.filename}:{place.lineno}: {error}"
        findings.problem("recipe", f"The model cannot be built and run ({cause}). Check the keys under `model`.")
