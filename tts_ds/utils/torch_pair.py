"""Advises which version of torchaudio goes with the installed torch. This file loads without either."""

from importlib import metadata

from packaging.version import Version

# The pair that the tests run on, and the releases of torch that setup.py allows.
_TORCH, _TORCHAUDIO = "2.14.1", "2.11.1"
_OLDEST, _NEWEST = (2, 11), (2, 14)
# The later torchaudio declares that it suits torch 2.11 too, and then needs a symbol that torch 2.11 lacks.
_TORCHAUDIO_FOR_OLDER_TORCH = "2.11.0"


def installed_version(name: str) -> str | None:
    """Return the version of an installed package, with its build such as `+cpu`. None if it is not installed."""
    try:
        return metadata.version(name)
    except metadata.PackageNotFoundError:
        return None


def mismatch_message(error: Exception) -> str:
    """Return the message for a torchaudio whose import has raised `error`."""
    torch, torchaudio = installed_version("torch"), installed_version("torchaudio")
    return (
        f"torchaudio {torchaudio or '(not installed)'} cannot be loaded beside torch {torch or '(not installed)'} "
        f"({type(error).__name__}: {error}). Run `pip uninstall torchaudio`, and then {install_advice(torch)}"
    )


def install_advice(torch: str | None) -> str:
    """Return the command that installs a working pair. It keeps this version of torch, if that is supported."""
    version = Version(torch) if torch else None
    if version is None or not _OLDEST <= version.release[:2] <= _NEWEST:
        return f"`pip install torch=={_TORCH} torchaudio=={_TORCHAUDIO}`."
    torchaudio = _TORCHAUDIO if version.release[:2] == _NEWEST else _TORCHAUDIO_FOR_OLDER_TORCH
    command = f"`pip install torch=={torch} torchaudio=={torchaudio}`"
    if version.local:
        return f"{command} with the `--index-url` that this torch came from, as both must be {version.local} builds."
    return f"{command}."
