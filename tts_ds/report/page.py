"""Writes a run's report as one HTML file, which has no scripts and loads nothing from elsewhere."""

import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path, PureWindowsPath
from typing import Any

import jinja2

from tts_ds.errors import UserError
from tts_ds.report import files
from tts_ds.report.comparison import Comparison
from tts_ds.report.evaluation_charts import evaluation_charts, evaluation_table
from tts_ds.report.gallery import clones, gallery
from tts_ds.report.probe_charts import ProbeCharts
from tts_ds.report.status import read_status
from tts_ds.report.status_table import names_of
from tts_ds.report.training_charts import training_charts
from tts_ds.runs.branch import Parent
from tts_ds.runs.folder import RunFolder
from tts_ds.runs.redact import Redactor, shown_keys
from tts_ds.utils.files import user_path, write_atomically

# Matches the name of a clip's audio file if its corpus gave that as a full path or a URL.
_WHOLE_PATH = re.compile(r"(/|~/|\.\./|[A-Za-z]:[/\\]|\w+://).*[^/]\.\w{2,4}([?#@: ].*)?")


def write_report(run: RunFolder, out: Path | None = None, others: Sequence[RunFolder] = ()) -> Path:
    """Write a run's HTML report and return its path. If `others` are given, the page compares all the runs."""
    path = user_path(out) if out else run.path / ("comparison.html" if others else "report.html")
    if path.suffix.lower() not in (".html", ".htm"):
        raise UserError(f"--out is {path}. Name a file that ends in .html.")
    with files.explaining_failures(run):
        page = _compare([run, *others]) if others else _render(run)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        # A file name that was not UTF-8 leaves lone surrogates in a clip's source.
        write_atomically(path, page.encode(errors="replace"))
    except OSError as error:
        raise UserError(f"{path} cannot be written ({error.strerror}). Name another file with --out.") from error
    return path


class _PrivacyFilter:
    """A Jinja filter that removes the runs' paths and secrets from every value, as reports get passed on."""

    def __init__(self, runs: Sequence[RunFolder]) -> None:
        self._checkpoints = {f"{run.checkpoints}/": "RUN/checkpoints/" for run in runs}
        for run in runs:
            if parent := Parent.recorded_in(run):
                self._checkpoints.setdefault(f"{parent.run.checkpoints}/", "PARENT/checkpoints/")
        # A comparison names its runs by the ends of their paths.
        self._names = names_of(runs)
        self.redactor = Redactor(*map(files.recipe_of, runs))

    def __call__(self, value: Any) -> Any:
        # Markup, such as a macro's result, is made of values that were filtered already.
        if type(value) is not str or value in self._names:
            return value
        if folder := max((path for path in self._checkpoints if path in value), key=len, default=None):
            value = value.replace(folder, self._checkpoints[folder])
        if _WHOLE_PATH.fullmatch(value):
            # The file's name is enough to find a clip by.
            value = f".../{PureWindowsPath(value.partition('?')[0]).name}"
        return self.redactor.without_private_values(value)


def _compare(runs: Sequence[RunFolder]) -> str:
    comparison = Comparison(runs)
    return filled("comparison.html", _PrivacyFilter(runs), runs=comparison)


def _render(run: RunFolder) -> str:
    privacy = _PrivacyFilter([run])
    status, redacted = read_status(run), privacy.redactor.without_locations
    status = replace(
        status,
        summary=redacted(status.summary),
        advice=redacted(status.advice),
        evidence=tuple(map(redacted, status.evidence)),
    )
    # The curves end where the verdict does, although the run may have been probed again since.
    probes = [probe for probe in files.probes_of(run) if probe.update <= (status.probed_at or 0)]
    return filled(
        "page.html",
        privacy,
        name=run.path.resolve().name,
        status=status,
        recipe=shown_keys(files.recipe_of(run)),
        probes=ProbeCharts(probes, status.update),
        training=training_charts(run.metrics, status.update),
        evaluations=evaluation_charts(files.evaluations_of(run), status.update),
        table=evaluation_table(status.evaluation) if status.evaluation else [],
        clones=clones(run, status.evaluation.update) if status.evaluation else [],
        exhibits=gallery(run, probes),
    )


def filled(template: str, finalize: Callable[[Any], Any] | None = None, **values: Any) -> str:
    """Render one of the HTML templates with these values. `finalize` is applied to each value that it prints."""
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("tts_ds.report"),
        autoescape=True,
        finalize=finalize,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    return templates.get_template(template).render(written=datetime.now(UTC), **values)
