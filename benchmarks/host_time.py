"""The host's milliseconds for a 22-layer model, beside those of an earlier commit.

    python benchmarks/host_time.py [--before COMMIT]

The model is flow-base with its layers and modules all there but 32 wide, and a micro-batch is a quarter of a second.
So next to all of the time goes to Python, to dispatching operations and to DeepSpeed, as it does on a GPU's host.
Both versions run with their own defaults and compiled blocks, in processes that take turns. Times are the medians of
one thread's CPU time. The last line is JSON.
"""

import argparse
import importlib.util
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from commits import ROOT, source_of
from corpora import shards_of

NARROW = ["model.width=32", "model.heads=2", "model.text_width=16", "model.aligner_width=16"]
KEYS = [*NARROW, "model.position_kernel=3", "data.batch_seconds=0.3", "data.workers=0", "train.compile=true"]
PASSES = (1, 4)
UPDATES_A_TURN = 5


def write_shards(work: Path) -> None:
    import numpy as np
    import soundfile

    from tts_ds.data.prepare import PrepareOptions

    rng, rows = np.random.default_rng(0), [(str(work / f"{number}.flac"), "abcd") for number in range(8)]
    for path, _ in rows:
        soundfile.write(path, rng.normal(0, 0.05, 6000), 24_000)
    shards_of(rows, work, PrepareOptions(held_out=0, workers=1, min_seconds=0.1))


def updates_now(keys: list[str]) -> Iterator:
    """Yields a rank's batch, and what trains on one."""
    from tts_ds.config.load import load_recipe
    from tts_ds.distributed.rendezvous import join_world
    from tts_ds.train.build import build_context
    from tts_ds.train.step import TrainStep

    with join_world() as world:
        context = build_context(load_recipe("flow-base", ["optimizer.name=adamw", *keys]), world)
        module = context.train_module(None)
        yield context.loader.batch(1), lambda batch: TrainStep(module, batch).run()


def updates_before(keys: list[str]) -> Iterator:
    """The same, by the names of commit 69e2d6e."""
    from tts_ds.rendezvous import join_world
    from tts_ds.train.job import open_job
    from tts_ds.train.learner import Learner
    from tts_ds.train.update import begin_update, run_update

    from tts_ds.recipes import load_recipe

    with join_world() as world:
        learner = Learner(job := open_job(load_recipe("flow-base", keys), world), None)
        yield job.loader.share(1), lambda batch: run_update(learner, begin_update(learner, batch, {}))


def serve(work: str, *keys: str) -> None:
    """For each line of its input, prints the milliseconds of some updates of that many micro-batches."""
    answers = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    updates = updates_now if importlib.util.find_spec("tts_ds.train.step") else updates_before
    for batch, train in updates([*KEYS, f"data.path={work}/shards", f"run.dir={work}/run", *keys]):
        for line in sys.stdin:
            repeated, times = replace(batch, micro_batches=[batch.micro_batches[0][:1]] * int(line)), []
            for _ in range(UPDATES_A_TURN):
                started = time.thread_time()
                assert not train(repeated).get("skipped")
                times.append(1000 * (time.thread_time() - started))
            print(json.dumps(times), file=answers, flush=True)


def race(sources: dict[str, Path], work: Path, keys: list[str], rounds: int) -> dict[str, dict[str, float]]:
    environment = os.environ | {"OMP_NUM_THREADS": "1", "CUDA_VISIBLE_DEVICES": ""}
    servers = {
        name: subprocess.Popen(
            [sys.executable, __file__, "--serve", str(work), *keys],
            env=environment | {"PYTHONPATH": str(source)},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            bufsize=1,
        )
        for name, source in sources.items()
    }
    times = {(name, passes): [] for passes in PASSES for name in servers}
    for _ in range(1 + rounds):
        for (name, passes), own in times.items():
            print(passes, file=servers[name].stdin)
            own += json.loads(servers[name].stdout.readline())
    for server in servers.values():
        server.communicate()
    figures = {}
    for name in servers:
        one, many = (statistics.median(times[name, passes][UPDATES_A_TURN:]) for passes in PASSES)
        figures[name] = {"pass": round((many - one) / (PASSES[1] - PASSES[0]), 1), "update": round(one, 1)}
    return figures | {"ratio": {key: round(own / figures["before"][key], 2) for key, own in figures["after"].items()}}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--before", default="69e2d6e", metavar="COMMIT")
    parser.add_argument("--precisions", nargs="+", default=["bf16", "fp32"], choices=["bf16", "fp32"])
    parser.add_argument("--rounds", type=int, default=6)
    parser.add_argument("--serve", nargs="+", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.serve:
        return serve(*arguments.serve)
    with tempfile.TemporaryDirectory(prefix="host-time-") as scratch:
        work = Path(scratch)
        write_shards(work)
        sources = {"before": source_of(arguments.before, work), "after": ROOT}
        figures = {
            precision: race(sources, work, [f"train.precision={precision}"], arguments.rounds)
            for precision in arguments.precisions
        }
    print("| Precision | Version | A further pass | An update of one pass |\n|---|---|---|---|")
    for precision, versions in figures.items():
        for name, own in versions.items():
            print(f"| {precision} | {name} | {own['pass']} | {own['update']} |")
    return print(json.dumps(figures))


if __name__ == "__main__":
    main()
