"""Draws the race: word error rate against processor time."""

from pathlib import Path
from typing import Any


def plot(results: dict[str, list[list[dict[str, Any]]]], target: float, path: Path) -> None:
    """Draw a line for each entrant's seed, with one colour for each entrant."""
    from matplotlib.figure import Figure
    from matplotlib.ticker import NullFormatter, ScalarFormatter

    figure = Figure(figsize=(7.5, 3.8), dpi=110, layout="constrained")
    axes = figure.subplots()
    for number, (entrant, runs) in enumerate(results.items()):
        for seed, stops in enumerate(runs):
            seconds = [stop["seconds"] for stop in stops]
            # A recogniser that makes up words can pass 1, which says no more than 1 does.
            errors = [min(stop["wer"], 1.0) for stop in stops]
            axes.plot(seconds, errors, marker=".", color=f"C{number}", label=None if seed else entrant)
    axes.axhline(target, color="grey", linestyle=":", label=f"WER {target}")
    axes.set(xscale="log", ylim=(0, 1.04), xlabel="Processor seconds from shards", ylabel="Word error rate")
    axes.set_xticks([50, 100, 200, 400, 800])
    axes.xaxis.set_major_formatter(ScalarFormatter())
    axes.xaxis.set_minor_formatter(NullFormatter())
    figure.legend(loc="outside right center", frameon=False)
    figure.savefig(path)
