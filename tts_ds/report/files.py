"""Readers of a run's files, which stay safe while a trainer appends to those files or truncates them."""

import math
import os
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from tts_ds import config
from tts_ds.errors import UserError, check_version
from tts_ds.evaluation import trend
from tts_ds.evaluation.metrics import KINDS
from tts_ds.evaluation.trend import Evaluation
from tts_ds.monitor import results
from tts_ds.monitor.results import Probe
from tts_ds.runs import jsonl
from tts_ds.runs.folder import FORMAT_VERSION as RUN_VERSION
from tts_ds.runs.folder import RunFolder
from tts_ds.utils import documents

_TAIL_BYTES = 1 << 20
# Chunks overlap by this many bytes, which is more than a key and its number take, so no field is cut in two.
_FIELD_BYTES = 128


@contextmanager
def explaining_failures(run: RunFolder) -> Iterator[None]:
    """Turn a failure to read a run's files into a UserError that names the file."""
    try:
        yield
    except OSError as error:
        where = error.filename or run.path
        raise UserError(f"{where} cannot be read ({error.strerror}). Check the path and its permissions.") from error


def recipe_of(run: RunFolder) -> dict[str, Any]:
    """Return a run's latest recipe by dotted key. It is not validated, so that any family's run can be read."""
    if not run.description.is_file():
        raise UserError(_why_not_a_run(run.path))
    try:
        description = documents.read_json(run.description)
        recipe = config.flatten(description["recipe"])
        check_version(run.description, description["version"], RUN_VERSION)
        recipe["train.updates"] = max(1, int(recipe["train.updates"]))
    except (ValueError, LookupError, TypeError, AttributeError) as error:
        raise UserError(
            f"{run.description} is damaged, or was not written by tts_ds. Give the run.dir of a `tts-ds train`."
        ) from error
    return recipe


def last_lines(path: Path, count: int) -> list[dict[str, Any]]:
    """Return the last `count` complete lines of a JSONL file, oldest first, reading only the file's end."""
    if not path.exists():
        return []
    with path.open("rb") as file:
        file.seek(max(0, file.seek(0, os.SEEK_END) - _TAIL_BYTES))
        *whole, _unfinished = file.read().split(b"\n")
    lines: list[dict[str, Any]] = []
    while whole and len(lines) < count:
        try:
            line = documents.parse_json(whole.pop())
        except ValueError:
            continue
        if isinstance(line, dict) and isinstance(line.get("update"), int):
            lines.append(line)
    return lines[::-1]


def last_number(path: Path, key: str) -> float | None:
    """Return the key's value in the last line that has it, searching back from the end as far as it takes."""
    field = re.compile(re.escape(f'"{key}": '.encode()) + rb"([^,}\n]*)[,}]")
    with suppress(FileNotFoundError), path.open("rb") as file:
        for start in reversed(range(0, file.seek(0, os.SEEK_END), _TAIL_BYTES)):
            file.seek(start)
            if values := field.findall(file.read(_TAIL_BYTES + _FIELD_BYTES)):
                try:
                    return number({key: float(values[-1])}, key)
                except ValueError:
                    return None
    return None


def probes_of(run: RunFolder) -> list[Probe]:
    return [probe_of(line, run.monitor) for line in jsonl.read_lines(run.monitor)]


def evaluations_of(run: RunFolder) -> list[Evaluation]:
    return [evaluation_of(line, run.evaluations) for line in jsonl.read_lines(run.evaluations)]


def probe_of(line: Mapping[str, Any], path: Path) -> Probe:
    """Parse a line of monitor.jsonl, and raise UserError if it is damaged."""
    check_version(path, int(number(line, "version") or 1), results.FORMAT_VERSION)
    # A figure that was not finite is stored as null and spoils its reading, but the verdict still stands.
    for attempt in (line, {**line, "reading": None}):
        try:
            return config.parse(Probe, attempt)
        except (UserError, TypeError):
            continue
    raise UserError(f"The line of update {line['update']} in {path} is damaged. Remove that line.")


def evaluation_of(line: Mapping[str, Any], path: Path) -> Evaluation:
    """Parse a line of eval.jsonl, and raise UserError if it is damaged."""
    check_version(path, int(number(line, "version") or 1), trend.FORMAT_VERSION)
    with suppress(UserError, TypeError):
        evaluation = config.parse(Evaluation, line)
        if evaluation.best_by in evaluation.figures and evaluation.figures.keys() <= KINDS.keys():
            return evaluation
    raise UserError(f"The line of update {line['update']} in {path} is damaged. Remove that line.")


def number(line: Mapping[str, Any], key: str) -> float | None:
    """Return a logged line's value for a key if it is a finite number, and otherwise None."""
    value = line.get(key)
    return value if isinstance(value, int | float) and math.isfinite(value) else None


def _why_not_a_run(path: Path) -> str:
    """Return the error message for a path that holds no run, suggesting a nearby run if there is one."""
    if not path.exists():
        return (
            f"{path} does not exist. Give the run.dir of a `tts-ds train`; a new run makes it once its model is built."
        )
    nearby = [folder for folder in path.resolve().parents[:2] if (folder / "run.json").is_file()]
    nearby += [description.parent for description in sorted(path.glob("*/run.json"))]
    hint = f"Did you mean {nearby[0]}?" if nearby else "Give the run.dir of a `tts-ds train`."
    return f"{path} is not a run: it has no run.json. {hint}"
