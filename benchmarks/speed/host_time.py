"""Measures the host's work for one pass of the large recipes, as one rank of 64, on the mock of CUDA.

    python -m benchmarks.speed.host_time [RECIPE ...] [--before COMMIT]

The models have their full size, and their recipes' defaults. Clips are 3 to 30 s long with a median of 8, and go to the
ranks as the sampler and the balancer send them. A pass is the making of a micro-batch, its forward and backward
passes, and the reduction of the metrics. Its time is the median of the processor's, without the driver's own, which is
a few microseconds a call. No GPU is involved, and no figure here is a GPU's.

With --before, that commit takes turns with this checkout on the same batches. The last line is JSON.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from benchmarks.common.commits import ROOT, environment_for, source_of
from tests.codecs import PUBLISHED_BACKBONES
from tests.cuda import library
from tests.support.indexes import plan_of, write_index
from tests.support.tones import write_tone_corpus
from tts_ds.clip import Clip
from tts_ds.config.load import load_recipe
from tts_ds.data.format.index import column_file
from tts_ds.data.sampling.balance import balance

RANKS, UPDATES, SETTLING_UPDATES, TIMED_UPDATES, UPDATES_A_TURN = 64, 200, 20, 30, 5
TOKENS_A_SECOND = {"flow-base": 14, "flow-large": 14, "lm-base": 4}
# An H100's peak in bf16, at a share of it that leaves the host the least time.
GPU_FLOPS = 0.45 * 989e12
# Qwen3-0.6B's shape, so that nothing is fetched. Its table of text tokens is the corpus's, which no pass's host feels.
QWEN = PUBLISHED_BACKBONES["lm-base"] | {"num_hidden_layers": 28, "max_position_embeddings": 40_960}
KEYS = {
    "flow-base": [],
    # The made-up clips state no language.
    "flow-large": ["data.language_temperature="],
    "lm-base": ["model.backbone=", *(f"model.architecture.{key}={value}" for key, value in QWEN.items())],
}


def lengths_of_updates(recipe: str, work: Path) -> list[list[list[int]]]:
    """Return, for each update and rank, the milliseconds of its clips."""
    shards, clips = 100, 2000
    index = write_index(work / f"index of {recipe}", [clips] * shards)
    drawn = np.random.default_rng(0).lognormal(np.log(8000), 0.55, (shards, clips)).clip(3000, 30_000)
    column = np.load(Path(index.location) / column_file("milliseconds"), "r+")
    column[:] = np.sort(drawn).ravel()
    column.flush()
    sampler = plan_of(index, load_recipe(recipe, KEYS[recipe]).data)
    updates = [sampler.update(update).milliseconds for update in range(1, UPDATES + 1)]
    return [[lengths[indexes].tolist() for indexes in balance(lengths, RANKS)] for lengths in updates]


def made_up_clip(milliseconds: int, recipe: str, key: int, sample_rate: int) -> Clip:
    random, seconds = np.random.default_rng(key), milliseconds / 1000
    tokens = tuple(random.integers(1, 8, int(seconds * TOKENS_A_SECOND[recipe] * random.uniform(0.8, 1.2))).tolist())
    features = {"codes": np.zeros((int(seconds * 12.5), 8), np.int64)} if recipe == "lm-base" else {}
    empty = np.zeros(0, np.float32)
    return Clip(empty, "", tokens, key=key, features=features, undecoded_samples=int(seconds * sample_rate))


def passes(recipe: str, work: Path) -> Iterator[dict[str, float]]:
    """Train as the first rank would, and yield what each update's pass cost."""
    from tts_ds.batch import empty_on_host
    from tts_ds.distributed.rendezvous import join_world
    from tts_ds.train.step import TrainStep

    try:
        from tts_ds.train.start.build import build_context
    except ModuleNotFoundError:
        # This also runs on the commit that --before names, and 0.2.0 has the function here.
        from tts_ds.train.build import build_context

    keys = [*KEYS[recipe], f"data.path={work}/shards", f"run.dir={work}/run", "data.workers=0", "eval.every=0"]
    # Muon's step on one rank would be that of all 64, and is no part of a pass.
    keys += ["optimizer.name=adamw", "data.batch_seconds=5", "train.compile=true", "vocoder.name=griffin-lim"]
    with join_world() as world:
        context = build_context(load_recipe(recipe, keys), world)
        first = context.loader.batch(1)
        with closing(context.train_module(None)) as module:
            rate = module.model.setup.mel.sample_rate
            for update, lengths in enumerate(json.loads((work / f"{recipe}.json").read_text()), 1):
                clips = [
                    made_up_clip(length, recipe, 100 * update + index, rate) for index, length in enumerate(lengths)
                ]
                # As the loader gives it: padded, and in pinned memory.
                audio = empty_on_host((len(clips), max(clip.samples for clip in clips)), torch.float32, world.device)
                batch = replace(first, update=update, micro_batches=[clips], waveforms={0: audio})
                before, started = library.counters(), time.process_time()
                step = TrainStep(module, batch)
                step.forward_backward()
                milliseconds, counts = 1000 * (time.process_time() - started), library.counters() - before
                step.optimize()
                whole = 1000 * (time.process_time() - started)
                [micro_batch] = step.micro_batches
                yield {
                    "milliseconds": milliseconds,
                    "with the optimizer": whole,
                    "estimated GPU milliseconds": 1000
                    * module.model.flops(micro_batch.batch, micro_batch.step)
                    / GPU_FLOPS,
                    "calls": sum(counts[name] for name in library.DRIVER_CALLS),
                    "waits": counts["waits"],
                    "replays": counts["replays"],
                    "captures": (library.counters() - before)["captures"],
                }


def serve(recipe: str, work: str) -> None:
    """Read a number from each line of the input, make that many passes, and print their costs."""
    answers = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    costs = passes(recipe, Path(work))
    for line in sys.stdin:
        print(json.dumps([next(costs) for _ in range(int(line))]), file=answers, flush=True)
    costs.close()


def race(recipe: str, sources: dict[str, Path], work: Path) -> dict[str, dict[str, Any]]:
    """Return the figures of each version of the package."""
    command = [sys.executable, "-m", "tests.cuda", "--no-values", "-m", "benchmarks.speed.host_time"]
    servers = {
        name: subprocess.Popen(
            [*command, "--serve", recipe, str(work)],
            env=environment_for(source) | {"OMP_NUM_THREADS": "1"},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            bufsize=1,
        )
        for name, source in sources.items()
    }

    def ask(name: str, updates: int) -> list[dict[str, float]]:
        print(updates, file=servers[name].stdin)
        return json.loads(servers[name].stdout.readline())

    settling = {name: ask(name, SETTLING_UPDATES) for name in servers}
    timed: dict[str, list[dict[str, float]]] = {name: [] for name in servers}
    for _ in range(TIMED_UPDATES // UPDATES_A_TURN):
        for name in servers:
            timed[name] += ask(name, UPDATES_A_TURN)
    later = timed["now"] + ask("now", UPDATES - SETTLING_UPDATES - TIMED_UPDATES)
    for server in servers.values():
        server.communicate()

    shown = ("calls", "waits", "milliseconds", "with the optimizer", "estimated GPU milliseconds")
    figures = {
        name: {key: round(statistics.median(cost[key] for cost in costs), 1) for key in shown}
        for name, costs in timed.items()
    }
    most_replays = max(cost["replays"] for cost in later)
    figures["now"] |= {
        "graphs recorded at the start": sum(cost["captures"] for cost in settling["now"]),
        "graphs recorded later": sum(cost["captures"] for cost in later),
        "later passes that missed a graph": sum(cost["replays"] < most_replays for cost in later),
    }
    if "before" in figures:
        figures["now"]["time over before"] = round(
            figures["now"]["milliseconds"] / figures["before"]["milliseconds"], 2
        )
    return figures


def fit_of_all_ranks(updates: list[list[list[int]]], rows_a_second: float) -> dict[str, float]:
    """Return how well the shapes that all ranks plan together hold their later passes through the blocks."""
    from tts_ds.train.engine.graph_shapes import PassShape, planned_shapes
    from tts_ds.train.engine.graphs import WATCHED_UPDATES

    def shape_of(milliseconds: list[int]) -> PassShape:
        rows = [int(length * rows_a_second / 1000) for length in milliseconds]
        return PassShape(sum(rows), len(rows), max(rows))

    shapes = [[shape_of(lengths) for lengths in ranks] for ranks in updates]
    planned = planned_shapes([shape for ranks in shapes[:WATCHED_UPDATES] for shape in ranks])
    later = [shape for ranks in shapes[WATCHED_UPDATES:] for shape in ranks]
    chosen = [next((graph for graph in planned if graph.holds(shape)), None) for shape in later]
    added = [graph.rows / shape.rows - 1 for graph, shape in zip(chosen, later, strict=True) if graph]
    return {"passes": len(later), "without a graph": chosen.count(None), "rows added": round(statistics.mean(added), 3)}


def muon_balance() -> dict[str, float]:
    """Return the TFLOP of Muon's busiest rank for flow-base, and the least that sharing whole matrices allows."""
    from tts_ds.audio.mel import MelSettings
    from tts_ds.contract import ModelSetup
    from tts_ds.models import build_model
    from tts_ds.train.engine.muon import balanced_workers, hidden_matrices, operations

    recipe = load_recipe("flow-base")
    with torch.device("meta"):
        model = build_model(recipe.model, ModelSetup(100, MelSettings.of(recipe.audio, 24_000)))
    shapes = hidden_matrices(model, [name for name, _ in model.named_parameters()])
    costs, loads = {name: operations(shape) / 1e12 for name, shape in shapes.items()}, [0.0] * RANKS
    for name, rank in balanced_workers(shapes, RANKS).items():
        loads[rank] += costs[name]
    least = max(sum(costs.values()) / RANKS, *costs.values())
    return {"busiest": round(max(loads), 3), "least": round(least, 3), "ratio": round(max(loads) / least, 2)}


def write_shards(work: Path, source: Path) -> None:
    """Write shards with codes, by the package at `source`, as a later one can read an earlier one's."""
    write_tone_corpus(work / "corpus", clips=12)
    codec = "benchmarks.common.noise_codec:NoiseCodec"
    for words in (["prepare", "corpus", "shards"], ["encode", "shards", "--codec", codec]):
        subprocess.run([sys.executable, "-m", "tts_ds", *words], cwd=work, env=environment_for(source), check=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("recipes", nargs="*", default=list(KEYS), metavar="RECIPE")
    parser.add_argument("--before", metavar="COMMIT")
    parser.add_argument("--serve", nargs=2, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.serve:
        return serve(*arguments.serve)

    figures: dict[str, Any] = {"Muon": muon_balance()}
    with tempfile.TemporaryDirectory(prefix="host-time-") as scratch:
        work = Path(scratch)
        sources = {"now": ROOT}
        if arguments.before:
            sources["before"] = source_of(arguments.before, work)
        write_shards(work, sources.get("before", ROOT))
        for recipe in arguments.recipes:
            updates = lengths_of_updates(recipe, work)
            (work / f"{recipe}.json").write_text(json.dumps([ranks[0] for ranks in updates]))
            rows_a_second = 100 + TOKENS_A_SECOND[recipe] if recipe == "lm-base" else 24_000 / 256 / 4
            figures[recipe] = race(recipe, sources, work) | {"all ranks": fit_of_all_ranks(updates, rows_a_second)}
            print(recipe, json.dumps(figures[recipe], indent=1))
    return print(json.dumps(figures))


if __name__ == "__main__":
    main()
