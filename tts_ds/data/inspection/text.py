"""Wording the figures of `inspect` for people."""

from collections import Counter
from typing import Any

from tts_ds.data.format import storage
from tts_ds.data.inspection.scores import PERCENTILES
from tts_ds.data.prepare.skipped import SKIPPED_FILE
from tts_ds.data.unsure_spans import UnsureClips, describe_unsure
from tts_ds.utils.console import clock, printable

_MOST_SYMBOLS_SHOWN = 120
_MOST_UNKNOWN_SHOWN = 30
_MOST_NAMES_SHOWN = 10
_LONGEST_NAME = 40
_BAR_WIDTH = 40


def describe(facts: dict[str, Any], *, in_full: bool = True) -> str:
    """Return the figures as text. With `in_full`, tables of hours and histograms follow the overview."""
    sections = ["\n".join(f"{name:<10} {value}" for name, value in _overview(facts).items() if value)]
    if in_full:
        sources, several = facts["sources"], len(facts["sources"]) > 1
        languages = [(_name(language), hours) for language, hours in facts["hours_by_language"].items()]
        speakers = []
        for speaker in facts["top_speakers"]:
            name = _name(speaker["name"])
            speakers.append((f"{name} in {speaker['source']}" if several else name, speaker["hours"]))
        sections += [
            _hours("Hours by source", [(source["location"], source["hours"]) for source in sources], len(sources)),
            _hours("Hours by language", languages[:_MOST_NAMES_SHOWN], len(languages)),
            _hours("Hours by speaker", speakers, facts["speakers"]),
            _histogram("Clips by length, in seconds", facts["clip_seconds"]),
            _histogram("Clips by speaking rate, in characters a second", facts["characters_per_second"]),
            _scores(facts["scores"]),
            _kept(facts["hours_kept"], facts["hours"]),
        ]
    return "\n\n".join(filter(None, sections))


def _overview(facts: dict[str, Any]) -> dict[str, str]:
    """Return the lines of the overview by their titles. A line with nothing to say is empty."""
    sources = facts["sources"]
    lengths = "{shortest:.1f} to {longest:.1f} s, median {median:.1f} s".format(**facts["clip_seconds"])
    heard = [source for source in sources if source["has_audio"]]
    rates = " and ".join(map(str, sorted({source["sample_rate"] for source in heard})))
    seconds = sum((Counter(source["seconds_by_rate"]) for source in heard), Counter[str]())
    form = f"at {rates} Hz" if heard else "as codes"
    shares = [f"{at_rate / seconds.total():.1%} at {rate} Hz" for rate, at_rate in seconds.most_common()]
    held_out = sum(len(source["held_out_speakers"]) for source in sources)
    skipped = ", ".join(f"{count:,} {reason}" for reason, count in facts["skipped"].items())
    lists = ", ".join(storage.joined(source["location"], SKIPPED_FILE) for source in sources if source["skipped"])
    shown = "".join(symbol for symbol in facts["symbols"] if symbol.isprintable() and symbol != " ")
    more = "..." if len(shown) > _MOST_SYMBOLS_SHOWN else ""
    padding = ", ".join(f"{estimate['share']:.1%} on {estimate['ranks']}" for estimate in facts["padding"])
    unsure = {language: UnsureClips(**count) for language, count in facts["unsure_clips"].items()}
    return {
        "clips": f"{facts['clips']:,} ({facts['held_out']:,} held out), {lengths}",
        "audio": f"{facts['hours']:,.2f} hours ({clock(facts['hours'] * 3600)}) {form}",
        "recorded": _listed(shares, _MOST_NAMES_SHOWN) if list(seconds) != [rates] else "",
        "speakers": f"{facts['speakers']:,} ({held_out:,} held out)" if held_out else f"{facts['speakers']:,}",
        "languages": _listed([_name(language) for language in facts["languages"]], _MOST_NAMES_SHOWN) or "not stated",
        "symbols": f"{len(facts['symbols']):,}: {shown[:_MOST_SYMBOLS_SHOWN]}{more}" if shown else "no transcripts",
        "unknown": _unknown(facts["unknown_symbols"]),
        "unsure": describe_unsure(unsure) if unsure else "",
        "padding": f"{padding} ranks, at the default keys, in a family that pads" if padding else "",
        "shards": f"{facts['shards']:,} ({facts['bytes'] / 1e6:,.1f} MB)",
        "skipped": f"{skipped}; listed in {lists}" if skipped else "none",
    }


def _unknown(symbols: dict[str, int] | None) -> str:
    if not symbols:
        return "" if symbols is None else "none: the vocabulary has every symbol"
    counts = [f"{symbol!r} x {count:,}" for symbol, count in symbols.items()]
    return f"{len(symbols):,} outside the vocabulary: {_listed(counts, _MOST_UNKNOWN_SHOWN)}"


def _listed(items: list[str], most: int) -> str:
    """Return the first items joined by commas, and how many more there are."""
    shown = ", ".join(items[:most])
    return f"{shown} and {len(items) - most:,} more" if len(items) > most else shown


def _name(name: str) -> str:
    return printable(name[:_LONGEST_NAME]) or "(not stated)"


def _hours(title: str, rows: list[tuple[str, float]], among: int) -> str:
    if among > len(rows):
        title += f", the top {len(rows)} of {among:,}"
    return "\n".join([title, *(f"{hours:>12,.3f}  {name}" for name, hours in rows)])


def _scores(spreads: dict[str, Any]) -> str:
    rows = {name: [f"{value:g}" for value in spread["percentiles"].values()] for name, spread in spreads.items()}
    heading = "Scores, by the share of the hours that lies below. A minimum there leaves that share out."
    lines = [
        f"{name:<16}{''.join(f' {cell:>9}' for cell in row)}"
        for name, row in ({"": [f"{percentile}%" for percentile in PERCENTILES]} | rows).items()
    ]
    return "\n".join([heading, *lines]) if rows else ""


def _kept(hours: dict[str, float], total: float) -> str:
    if not hours:
        return ""
    lines = ["What each filter leaves out and keeps, in hours", f"{'left out':>12}{'share':>8}{'kept':>12}"]
    for reason, kept in hours.items():
        lost = max(0.0, total - kept)
        name = "all filters together" if reason == "all" else reason
        lines.append(f"{lost:>12,.3f}{lost / total:>8.1%}{kept:>12,.3f}  {name}")
    return "\n".join(lines)


def _histogram(title: str, spread: dict[str, Any]) -> str:
    most = max(bucket["clips"] for bucket in spread["histogram"])
    lines = [f"{title} (median {spread['median']:.1f})"]
    for bucket in spread["histogram"]:
        bar = "#" * -(-_BAR_WIDTH * bucket["clips"] // most)
        lines.append(f"{bucket['from']:>7g} to {bucket['to']:<6g}{bucket['clips']:>11,}  {bar}".rstrip())
    return "\n".join(lines)
