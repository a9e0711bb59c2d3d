"""Finds the keys under which a run's devices would no longer sit idle: more loader workers, or a larger batch."""

import math
from dataclasses import replace
from typing import Any

from tts_ds.config.scaling import as_overrides, keys_for_larger_batch
from tts_ds.doctor.estimate.forecast import Forecaster
from tts_ds.doctor.estimate.plan import PlannedRun
from tts_ds.doctor.results import Forecast

MOST_IDLE = 0.25
_FACTORS = (2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 64, 96, 128, 192, 256)
# With fewer updates than this, a run would learn too little, however busy its devices were.
_LEAST_UPDATES = 1000
_MOST_WORKERS = 24
# Keys that leave the devices idle are advised only if they take this much off the idle share.
_LEAST_GAIN = 0.1


def is_idle(forecast: Forecast | None) -> bool:
    """Return True if the devices would wait for too much of their time."""
    return bool(forecast and forecast.idle_share and forecast.idle_share > MOST_IDLE)


def busier(run: PlannedRun, forecaster: Forecaster, advised: Forecast) -> Forecast | None:
    """Return the forecast of the smallest change that keeps the devices as busy as keys can, or None if none helps.

    `advised` is the forecast for the best ZeRO stage and micro-batch alone.
    """
    recipe, changes = run.context.recipe, _more_workers(run, advised)
    # A resumed run's data and schedule are its own.
    factors = () if run.context.resumed else _FACTORS
    attempts = [changes] if changes else []
    for factor in factors:
        if recipe.train.updates >= factor * _LEAST_UPDATES:
            attempts.append(changes | keys_for_larger_batch(recipe, factor))
    best = advised
    for keys in attempts:
        changed = forecaster.with_keys(keys)
        if (layout := changed.advised_layout()) is None:
            break
        forecast = changed.forecast(layout)
        best = replace(forecast, keys=forecast.keys + as_overrides(keys))
        # The loader's and the storage's time grow with the batch, so a still larger one would not help.
        if not is_idle(forecast) or forecast.bottleneck in ("loader", "storage"):
            break
    return best if _is_better(best, advised) else None


def _is_better(forecast: Forecast, before: Forecast) -> bool:
    assert forecast.idle_share is not None and before.idle_share is not None
    return not is_idle(forecast) or forecast.idle_share < before.idle_share - _LEAST_GAIN


def idle_message(run: PlannedRun, given: Forecast, advised: Forecast | None) -> str:
    """Say how long the devices would wait and for what, and what would help."""
    assert given.idle_share is not None
    waits = {part: seconds for part, seconds in given.parts.items() if part != "compute"}
    waits["slowest rank"] = given.parts["compute"] * run.workload.idle_share
    waited_for = max(waits, key=waits.__getitem__)
    devices = "GPUs" if run.target.gpu else "ranks"
    sentences = [
        f"The {devices} would sit idle {given.idle_share:.0%} of the time, mostly waiting for the {waited_for}."
    ]
    if advised and advised.idle_share is not None and _is_better(advised, given):
        sentences.append(f"With the advised keys, that falls to {advised.idle_share:.0%}.")
    if is_idle(advised or given):
        sentences.append(_remaining_fix(advised or given, f", or use fewer {devices}" if run.target.ranks > 1 else ""))
    return " ".join(sentences)


def _remaining_fix(forecast: Forecast, or_fewer: str) -> str:
    """Say what would help against the idleness that the advised keys leave."""
    if forecast.bottleneck == "loader":
        return "Raise data.workers, and give each rank as many cores."
    if forecast.bottleneck == "storage":
        times = forecast.parts["storage"] / forecast.parts["compute"]
        return (
            f"Put the shards on faster storage: it must give {times:.1f} times as much. "
            "A data.cache_gigabytes that holds a node's shards helps too, which this estimate leaves out."
        )
    if forecast.bottleneck == "network":
        return f"Raise data.batch_seconds{or_fewer}. If the network is faster than was assumed, give --network-gbits."
    return f"Raise data.batch_seconds{or_fewer}."


def _more_workers(run: PlannedRun, forecast: Forecast) -> dict[str, Any]:
    """Return the number of loader workers that keeps up with a busy GPU, if the run has fewer."""
    shortfall = forecast.parts.get("loader", 0) / forecast.parts["compute"]
    if not run.target.gpu or shortfall <= 1:
        return {}
    return {"data.workers": min(_MOST_WORKERS, math.ceil(run.loader_workers * shortfall))}
