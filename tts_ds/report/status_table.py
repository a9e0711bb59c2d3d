"""The table in which `status` and the report compare several runs."""

from collections.abc import Sequence
from pathlib import Path

from tts_ds.errors import UserError
from tts_ds.report.status import Status
from tts_ds.runs.folder import RunFolder
from tts_ds.utils.console import clock, printable


def names_of(runs: Sequence[RunFolder]) -> list[str]:
    """Return a name for each run: as few of the last parts of its path as tell all the runs apart."""
    paths = [run.path.resolve() for run in runs]
    if repeated := next((path for path in paths if paths.count(path) > 1), None):
        raise UserError(f"{repeated} is given twice. Name each run once.")
    depth = 1
    while len({path.parts[-depth:] for path in paths}) < len(paths):
        depth += 1
    return [str(Path(*path.parts[-depth:])) for path in paths]


def table(names: Sequence[str], statuses: Sequence[Status]) -> list[list[str]]:
    """Return rows of cells: a heading, then each run's status. A column that is empty for every run is left out."""
    rows = [{"run": name, **_cells(status)} for name, status in zip(names, statuses, strict=True)]
    columns = [column for column in rows[0] if any(row[column] for row in rows)]
    return [columns, *([row[column] or "-" for column in columns] for row in rows)]


def describe_all(names: Sequence[str], statuses: Sequence[Status]) -> str:
    """Return what `tts-ds status` prints for several runs: the table, and a note for each run that diverged."""
    rows = [[printable(cell, None) for cell in row] for row in table(names, statuses)]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
    notes = [f"{name}: {note}" for name, status in zip(names, statuses, strict=True) if (note := status.divergence())]
    return "\n\n".join(["\n".join(lines), *(printable(note, None) for note in notes)])


def _cells(status: Status) -> dict[str, str | None]:
    def shown(value: float | None, form: str) -> str | None:
        return None if value is None else format(value, form)

    last = status.evaluation
    return {
        "update": f"{status.update:,}/{status.updates:,}",
        "verdict": "diverged" if status.diverged else status.verdict,
        "text gap": shown(status.text_gap.value if status.text_gap else None, ".1%"),
        "loss": shown(status.loss, ".4f"),
        "validation": shown(status.validation_loss, ".4f"),
        "evaluation": f"{last.best_by} {last.figures[last.best_by].value:.3g}" if last else None,
        "rate": shown(status.learning_rate, ".2g"),
        "skipped": shown(status.skipped_updates or None, ","),
        "s/update": shown(status.seconds_per_update, ".3g"),
        "MFU": shown(status.peak_share, ".0%"),
        "time left": clock(status.seconds_left) if status.seconds_left else None,
        "branched at": shown(status.parent.update if status.parent else None, ","),
    }
