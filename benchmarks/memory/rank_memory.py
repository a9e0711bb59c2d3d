"""Measures a rank's peak memory at each ZeRO stage, beside the arithmetic of tts_ds/doctor/estimate/memory.py.

python -m benchmarks.memory.rank_memory [--layouts 2:zero0 4:zero3 ...] [--recipe flow-base] [KEY=VALUE ...]

Each layout makes an update and saves. New processes then resume it, make another, measure the validation loss and
save again. flow-base needs 20 GB of memory and 11 GB in the temporary folder.
"""

import argparse
import dataclasses
import json
import sys
import tempfile
from pathlib import Path

from tts_ds.distributed.launcher import run_ranks

LAYOUTS = ["2:zero0", "2:zero1", "2:zero2", "2:zero3", "4:zero2", "4:zero3"]
TOLERANCE = 0.25
SECONDS_A_RANK = 1
KEYS = ["train.updates=2", "train.precision=fp32", "train.compile=false", "monitor.enabled=false", "data.workers=0"]
KEYS += ["train.micro_batch_seconds=4", "data.neighbours=1", "optimizer.warmup_updates=0"]
KEYS += ["cluster.stall_seconds=1800", "train.peak_teraflops=1", "optimizer.name=adamw", "model.backbone=dit"]
KEYS += ["callbacks.tight.class=benchmarks.memory.no_spare_memory:NoSpareMemory"]
# Huge pages spare most of the time that it takes to touch gigabytes for the first time.
VARIABLES = {"CUDA_VISIBLE_DEVICES": "", "THP_MEM_ALLOC_ENABLE": "1"}


def status_bytes(field: str) -> int:
    status = dict(line.split(":", 1) for line in Path("/proc/self/status").read_text().splitlines())
    return int(status[field].split()[0]) * 1024


def be_a_rank(notes: Path, name: str, keys: list[str]) -> None:
    """Train as one rank, and note the process's memory before the run and at its peak."""
    from tts_ds.config.load import load_recipe
    from tts_ds.distributed.rendezvous import join_world
    from tts_ds.train.engine.internals import import_deepspeed
    from tts_ds.train.run import train

    with join_world() as world:
        import_deepspeed(world)
        before = status_bytes("VmRSS")
        train(load_recipe(name, keys), world)
        readings = world.gather((before, status_bytes("VmHWM")))
        if world.is_main:
            notes.write_text(json.dumps([max(column) for column in zip(*readings, strict=True)]))


def measure(layout: str, name: str, keys: list[str], shards: Path) -> dict:
    from tts_ds.config import parse
    from tts_ds.contract import ModelSetup
    from tts_ds.doctor.estimate.memory import Machine, rank_memory
    from tts_ds.doctor.estimate.model_size import ModelSize
    from tts_ds.runs.checkpoint import Checkpoint
    from tts_ds.runs.folder import RunFolder
    from tts_ds.runs.jsonl import read_lines

    ranks, zero = int(layout.partition(":")[0]), layout.partition(":")[2]
    with tempfile.TemporaryDirectory() as folder:
        run, notes, peaks = RunFolder(f"{folder}/run"), Path(folder, "notes.json"), []
        seconds = [f"data.{key}_seconds={SECONDS_A_RANK * ranks}" for key in ("batch", "group")]
        keys = [*KEYS, *seconds, f"data.path={shards}", f"run.dir={run.path}", f"train.deepspeed={zero}", *keys]
        for leg in (["train.stop_at=1"], ["run.resume=required"]):
            words = ["-m", "benchmarks.memory.rank_memory", f"--notes={notes}", f"--recipe={name}", *keys, *leg]
            if status := run_ranks(words, ranks, VARIABLES):
                sys.exit(f"{layout} ended with status {status}.")
            process, peak = json.loads(notes.read_text())
            peaks.append(peak)
        last, lines = Checkpoint(run.checkpoint(2)), list(read_lines(run.metrics))
    if len(lines) != 2 or any(line.get("skipped") for line in lines):
        sys.exit(f"{layout} did not apply two updates: {lines}")
    size = ModelSize.of(last.recipe, parse(ModelSetup, last.setup), "fp32", clip_seconds=1)
    memory = rank_memory(last.recipe, size, last.recipe.train.precision, Machine(ranks, process)).host
    return {
        "ranks": ranks,
        "config": zero,
        "parameters": size.parameters,
        "losses": [line["loss"] for line in lines],
        "started": peaks[0],
        "resumed": peaks[1],
        "arithmetic": memory.peak,
        "ratio": max(peaks) / memory.peak,
        "held": memory.held,
        "update": memory.update,
        "parts": dataclasses.asdict(memory),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("keys", metavar="KEY=VALUE", nargs="*")
    parser.add_argument("--layouts", metavar="RANKS:CONFIG", nargs="+", default=LAYOUTS)
    parser.add_argument("--recipe", default="flow-base")
    parser.add_argument("--notes", type=Path, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.notes:
        return be_a_rank(arguments.notes, arguments.recipe, arguments.keys)

    from tests.support.tones import write_tone_corpus
    from tts_ds.data.prepare import PrepareOptions, prepare

    rows = []
    with tempfile.TemporaryDirectory() as folder:
        shards = Path(folder, "shards")
        prepare(write_tone_corpus(Path(folder, "corpus")), shards, PrepareOptions(held_out=2, workers=1))
        for layout in arguments.layouts:
            rows.append(measure(layout, arguments.recipe, arguments.keys, shards))
            print(json.dumps(rows[-1]), flush=True)
    print(
        "| Ranks | Config | Held | An update | Evaluation | Arithmetic | Started | Resumed | Measured over arithmetic |"
    )
    print("|---" * 9 + "|")
    for row in rows:
        sizes = [
            row["held"],
            row["update"],
            row["parts"]["evaluation"],
            row["arithmetic"],
            row["started"],
            row["resumed"],
        ]
        cells = [
            str(row["ranks"]),
            f"`{row['config']}`",
            *(f"{size / 1e9:.2f}" for size in sizes),
            f"{row['ratio']:.2f}",
        ]
        print(f"| {' | '.join(cells)} |")
    if missed := [f"{row['ranks']}:{row['config']}" for row in rows if abs(row["ratio"] - 1) > TOLERANCE]:
        sys.exit(f"More than {TOLERANCE:.0%} from the arithmetic: {', '.join(missed)}.")
    return None


if __name__ == "__main__":
    main()
