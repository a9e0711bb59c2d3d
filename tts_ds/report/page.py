"""The report: one HTML file with no scripts, which asks for no other file or host."""

from collections.abc import Sequence
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import jinja2

from tts_ds.errors import UserError
from tts_ds.report import files
from tts_ds.report.comparison import Comparison
from tts_ds.report.evaluation_charts import evaluation_charts, evaluation_table
from tts_ds.report.gallery import clones, gallery
from tts_ds.report.probe_charts import ProbeCharts
from tts_ds.report.status import read_status
from tts_ds.report.training_charts import training_charts
from tts_ds.runs.folder import RunFolder
from tts_ds.utils.files import user_path, write_atomically


def write_report(run: RunFolder, out: Path | None = None, others: Sequence[RunFolder] = ()) -> Path:
    """With `others`, the page compares the runs."""
    path = user_path(out) if out else run.path / ("comparison.html" if others else "report.html")
    if path.suffix.lower() not in (".html", ".htm"):
        raise UserError(f"--out is {path}. Name a file that ends in .html.")
    with files.explaining_failures(run):
        page = filled("comparison.html", runs=Comparison([run, *others])) if others else _render(run)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        # A file name that was not UTF-8 leaves lone surrogates in a clip's source.
        write_atomically(path, page.encode(errors="replace"))
    except OSError as error:
        raise UserError(f"{path} cannot be written ({error.strerror}). Name another file with --out.") from error
    return path


def _render(run: RunFolder) -> str:
    status = read_status(run)
    # The curves end where the verdict does, although the run may have been probed again since.
    probes = [probe for probe in files.probes_of(run) if probe.update <= (status.probed_at or 0)]
    return filled(
        "page.html",
        name=run.path.resolve().name,
        status=status,
        recipe=files.recipe_of(run),
        probes=ProbeCharts(probes, status.update),
        training=training_charts(run.metrics, status.update),
        evaluations=evaluation_charts(files.evaluations_of(run), status.update),
        table=evaluation_table(status.evaluation) if status.evaluation else [],
        clones=clones(run, status.evaluation.update) if status.evaluation else [],
        exhibits=gallery(run, probes),
    )


def filled(template: str, **values: Any) -> str:
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("tts_ds.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    return templates.get_template(template).render(written=datetime.now(UTC), **values)
