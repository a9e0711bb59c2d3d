"""Prints what `doctor` estimates for each large recipe, on the cluster and the corpus that the recipe is for.

    python -m benchmarks.speed.recipe_costs [RECIPE ...]

A node has eight GPUs, with a network of 400 Gbit/s for each. Nothing here is measured on a GPU. A row that
is idle too long is followed by one with the advised keys. The status is 1 if that one is still idle.
"""

import argparse
import sys
from collections.abc import Sequence

from benchmarks.speed.host_time import KEYS
from tts_ds.doctor.estimate.idleness import is_idle
from tts_ds.doctor.results import Findings
from tts_ds.doctor.run import DoctorOptions, examine

GPUS_A_NODE, GIGABITS_A_GPU = 8, 400
# The recipe, the number and kind of its GPUs, and its corpus's hours.
PLANS = [
    ("flow-small", 1, "L4", 220),
    ("flow-base", 8, "H100", 60_000),
    ("flow-base", 64, "H100", 60_000),
    ("flow-large", 64, "H100", 100_000),
    ("flow-f5", 8, "H100", 100_000),
    ("flow-e2", 8, "H100", 100_000),
    ("lm-base", 64, "H100", 60_000),
]
# The backbone's shape stands for the backbone, so that nothing is fetched.
SHAPES = {"lm-base": KEYS["lm-base"]}


def plan(recipe: str, gpus: int, gpu: str, hours: float, keys: Sequence[str] = ()) -> Findings:
    """Print one row of the table, and return all that `doctor` found."""
    network = GPUS_A_NODE * GIGABITS_A_GPU if gpus > GPUS_A_NODE else None
    options = DoctorOptions(trial=False, gpus=gpus, gpu=gpu, hours=hours, network_gigabits=network)
    found = examine(recipe, [*SHAPES.get(recipe, []), "eval.every=0", *keys], options)
    given = found.as_given
    if found.problems or not (given and given.hours and given.gpu_hours):
        sys.exit(f"{recipe}: {found.problems}")
    cells = [
        f"`{recipe}`",
        " ".join(keys),
        f"{gpus} {gpu}",
        found.checks["recipe"].split()[0],
        f"{given.idle_share:.0%}",
    ]
    cells += [given.bottleneck, f"{given.memory_gigabytes.value:.0f}", f"{given.gpu_hours.value:,.0f}"]
    print(f"| {' | '.join(map(str, cells))} |", flush=True)
    return found


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("recipes", nargs="*", metavar="RECIPE")
    wanted, status = parser.parse_args().recipes, 0
    print("| Recipe | Keys | GPUs | Parameters | Idle | Bottleneck | GB a GPU | GPU-hours |\n" + "|---" * 8 + "|")
    for recipe, gpus, gpu, hours in PLANS:
        if wanted and recipe not in wanted:
            continue
        found = plan(recipe, gpus, gpu, hours)
        if is_idle(found.as_given) and found.advised:
            found = plan(recipe, gpus, gpu, hours, found.advised.keys)
        status |= is_idle(found.as_given)
    return status


if __name__ == "__main__":
    sys.exit(main())
