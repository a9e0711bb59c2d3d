"""Showing people how a corpus was read: one row with the role of each column, and the columns that were not used."""

from collections.abc import Iterable, Mapping

from tts_ds.data.corpus import Entry
from tts_ds.data.format.scores import numeric_cells
from tts_ds.utils.console import printable

_CHARACTERS_SHOWN = 100


def of_entry(entry: Entry, unused: Iterable[str]) -> str:
    """Return a description of how one entry of a list was read."""
    values = {"audio": entry.audio, "text": entry.text, "speaker": entry.speaker, "language": entry.language}
    values["segment"] = str(entry.segment or "").removeprefix("#t=")
    values["quality"] = f"{entry.quality:g}".replace("nan", "")
    used = entry.columns.used if entry.columns else {}
    groups = {"text": ("normalised", "text", "raw"), "segment": ("offset", "start", "end", "duration")}
    columns = {
        role: " or ".join(
            name for used_as, name in used.items() if used_as.removesuffix("_ms") in groups.get(role, (role,))
        )
        for role in values
    }
    columns["segment"] = columns["segment"].replace(" or ", " and ")
    values["numbers"] = ", ".join(entry.numbers)
    unused = [name for name in unused if numeric_cells({name: 0}).keys().isdisjoint(entry.numbers)]
    return described(entry.origin or f"line {entry.line}", values, columns, unused)


def described(origin: str, values: Mapping[str, str], columns: Mapping[str, str], unused: Iterable[str]) -> str:
    """Return lines that show each role's value in the clip at `origin`, and the column that it came from."""
    lines = [f"{'read as':<10} {_printable(origin)}"]
    for role, value in values.items():
        if value or columns.get(role) or role in ("speaker", "language"):
            column = f"  (from {_printable(columns[role])})" if columns.get(role) else ""
            lines.append(f"  {role:<9}{_printable(value) or 'not stated'}{column}")
    if names := ", ".join(map(_printable, unused)):
        lines.append(f"{'not used':<10} {names}")
    return "\n".join(lines)


def _printable(text: str) -> str:
    shown = printable(text[:_CHARACTERS_SHOWN])
    return f"{shown}..." if len(text) > _CHARACTERS_SHOWN else shown
