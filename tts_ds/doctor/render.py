"""Writes the findings of `doctor` as text for the terminal."""

import shlex
import textwrap
from collections.abc import Callable, Iterator

from tts_ds.doctor.results import CHECKS, Estimate, Findings, Forecast, counted, size_text
from tts_ds.utils.console import clock


def describe(findings: Findings) -> str:
    """Return `doctor`'s whole report: the table of checks, the forecasts, the messages and a count of problems."""
    verdict = f"{counted(len(findings.problems), 'problem')} found." if findings.problems else "No problem found."
    if findings.warnings:
        verdict += f" Read the {counted(len(findings.warnings), 'warning')} above."
    sections = [_checks(findings), _forecasts(findings), _messages(findings), [verdict]]
    return "\n\n".join(filter(None, ("\n".join(lines) for lines in sections)))


def _checks(findings: Findings) -> Iterator[str]:
    for check in CHECKS:
        state = "ok" if check in findings.checks else "not run"
        for label, found in (("warning", findings.warnings), ("PROBLEM", findings.problems)):
            state = label if any(finding.check == check for finding in found) else state
        yield f"{check:<11}{state:<9}{findings.checks.get(check, '')}".rstrip()


def _forecasts(findings: Findings) -> Iterator[str]:
    if not findings.as_given:
        return
    yield f"On {findings.target}:"
    columns = {"as given": findings.as_given} | ({"advised": findings.advised} if findings.advised else {})
    cells = [_cells(forecast) for forecast in columns.values()]
    rows = {"": list(columns)} | {label: [column.get(label, "") for column in cells] for label in cells[0]}
    for label, row in rows.items():
        yield (f"  {label:<24}" + "".join(f"{cell:<23} " for cell in row)).rstrip()
    yield f"  {'a checkpoint':<24}{_shown(findings.checkpoint_gigabytes, size_text)}"
    yield f"  {'run.dir, at most':<24}{_shown(findings.disk_gigabytes, size_text)}"
    yield from (f"  measured: {measurement}" for measurement in findings.measurements)
    yield from (f"  assumed: {assumption}" for assumption in findings.assumptions)
    if findings.advised:
        yield f"\nAdvised keys:\n  {shlex.join(findings.advised.keys)}"


def _cells(forecast: Forecast) -> dict[str, str]:
    """Return one column of the table of forecasts, keyed by the label of each row."""
    host = {"and on its host": _shown(forecast.host_gigabytes, size_text)} if forecast.host_gigabytes else {}
    span = forecast.hours_range
    return {
        "DeepSpeed": forecast.keys[0].partition("=")[2],
        "micro-batches a rank": f"{forecast.micro_batches:.3g} of up to {forecast.keys[1].partition('=')[2]} s",
        "memory of a rank": _shown(forecast.memory_gigabytes, size_text),
        **host,
        "an update": _shown(forecast.update_seconds, lambda seconds: f"{seconds:.3g} s"),
        **{f"  {part}": f"{seconds:.2g} s" for part, seconds in forecast.parts.items()},
        **({"bottleneck": forecast.bottleneck} if forecast.bottleneck else {}),
        **({"idle": f"{forecast.idle_share:.0%}"} if forecast.idle_share is not None else {}),
        "the run": _shown(forecast.hours, lambda hours: clock(hours * 3600)),
        **({"  its range": " to ".join(clock(hours * 3600) for hours in span)} if span else {}),
        **({"GPU-hours": _shown(forecast.gpu_hours, _hours_text)} if forecast.gpu_hours else {}),
    }


def _hours_text(hours: float) -> str:
    return f"{hours:.2g}" if hours < 10 else f"{hours:,.0f}"


def _shown(figure: Estimate | None, spell: Callable[[float], str]) -> str:
    return f"{spell(figure.value)} ({figure.basis})" if figure else "unknown"


def _messages(findings: Findings) -> Iterator[str]:
    for label, found in (("warning", findings.warnings), ("problem", findings.problems)):
        for finding in found:
            yield f"{label} ({finding.check}): {textwrap.indent(finding.message, '  ').lstrip()}"
