"""Checks that the required packages are installed in suitable versions, and load. This file must load without them."""

import importlib
import os
import platform
import shutil
from collections.abc import Iterable, Iterator
from importlib import metadata

from packaging.requirements import Requirement

from tts_ds.doctor.results import Findings
from tts_ds.utils.torch_pair import installed_version, mismatch_message

# These hold compiled code, which can be installed and still not load. DeepSpeed is left to the trial update.
_COMPILED = ("numpy", "torch", "torchaudio", "av", "numba", "safetensors", "sentencepiece", "soundfile", "soxr")


def check_install(findings: Findings) -> bool:
    """Check the installed packages, and return whether the libraries that the other checks need can be loaded."""
    try:
        for fault in unmet(metadata.requires("tts-ds") or ()):
            findings.problem("install", fault)
    except metadata.PackageNotFoundError:
        findings.warn("install", "tts-ds is not installed, so no version is checked. Run `pip install -e .`.")
    faults = list(unloadable(_COMPILED))
    for fault in faults:
        findings.problem("install", fault)
    if not shutil.which(os.environ.get("CXX") or "g++"):
        findings.warn("install", "There is no C++ compiler, so the model cannot be compiled. Install g++.")
    versions = [f"{name} {installed_version(name) or 'missing'}" for name in ("torch", "deepspeed")]
    findings.checks["install"] = ", ".join([f"Python {platform.python_version()}", *versions])
    return not faults


def unmet(requirements: Iterable[str], extra: str = "") -> Iterator[str]:
    """Yield a message for each requirement whose package is missing or has the wrong version."""
    for requirement in map(Requirement, requirements):
        if requirement.marker and not requirement.marker.evaluate({"extra": extra}):
            continue
        name, wanted, found = requirement.name, requirement.specifier, installed_version(requirement.name)
        if found is None or not wanted.contains(found, prereleases=True):
            state = f"is at version {found}" if found else "is not installed"
            yield f"{name} {state}. Run `pip install '{name}{wanted}'`."


def unloadable(modules: Iterable[str]) -> Iterator[str]:
    """Import each module, and yield a message for each that fails to load."""
    for name in modules:
        try:
            importlib.import_module(name)
        except Exception as error:  # a library that does not match raises OSError or RuntimeError
            if name == "torchaudio":
                yield mismatch_message(error)
            else:
                cause = f"{type(error).__name__}: {error}"
                yield f"{name} does not load ({cause}). Install it again, in a build that suits."
