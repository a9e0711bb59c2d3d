"""Measures the frames that our trainer and the f5-tts package train on in a second, with the same model and clips.

    make bench-train      (installs f5-tts, for this benchmark only)

`ours` is the same architecture as the peer, and `monotonic` is our default, with its aligner. Each contender lives in
a process of its own, and they take turns. A round is one pass of whole updates (data, forward, backward, clipping,
optimizer, EMA) over the clips, and a first pass to warm up is not counted. Only real frames count. The last line is
JSON, whose `ratio` is our median speed over the peer's.
"""

import argparse
import json
import multiprocessing
import os
import statistics
import tempfile
import time
from contextlib import closing
from multiprocessing.connection import Connection
from pathlib import Path
from typing import NamedTuple

import torch

from benchmarks.speed.contenders import clips, ours, peer
from benchmarks.speed.contenders.trial import PUBLISHED_SIZE, Done, Recording, Trial, one_round
from tts_ds.train.engine.precision import native_formats

PEER = "f5-tts"
CONTENDERS = {
    PEER: (peer.updates,),
    "ours": (ours.updates, "flow-f5"),
    "monotonic": (ours.updates, "flow-base"),
    "ours-uncompiled": (ours.updates, "flow-f5", "train.compile=false"),
    "f5-tts-compiled": (peer.updates, True),
}
SIZES = {
    "cpu": {"width": 384, "layers": 6, "text_width": 192, "update_frames": 5_625, "updates": 4},
    "cuda": {**PUBLISHED_SIZE, "updates": 16},
}


class Round(NamedTuple):
    updates: list[Done]
    seconds: float

    @property
    def frames(self) -> int:
        return sum(update.frames for update in self.updates)


def serve(name: str, trial: Trial, batches: list[list[Recording]], caller: Connection) -> None:
    os.dup2(2, 1)
    torch.set_num_threads(trial.threads)
    start, *arguments = CONTENDERS[name]
    with closing(start(trial, batches, *arguments)) as updates:
        while caller.recv():
            started = time.perf_counter()
            done = one_round(updates)
            if torch.cuda.is_available():
                torch.cuda.synchronize()
            seconds = time.perf_counter() - started
            # The contenders share one GPU's memory.
            torch.cuda.empty_cache()
            caller.send(Round(done, seconds))


def race(names: list[str], trial: Trial, batches: list[list[Recording]], rounds: int) -> dict[str, list]:
    context, lines, results = multiprocessing.get_context("spawn"), {}, {name: [] for name in names}
    for name in names:
        lines[name], far_end = context.Pipe()
        context.Process(target=serve, args=(name, trial, batches, far_end), daemon=True).start()
        far_end.close()
    # Warming up is not timed, so on CPUs, where memory allows it, all do it at once.
    for group in [[name] for name in names] if torch.cuda.is_available() else [names]:
        for name in group:
            lines[name].send(True)
        for name in group:
            lines[name].recv()
    for number in range(rounds):
        for name in names[::-1] if number % 2 else names:
            lines[name].send(True)
            results[name].append(lines[name].recv())
    for line in lines.values():
        line.send(False)
    for child in context.active_children():
        child.join()
    return results


def summary(passes: list[Round]) -> dict[str, object]:
    speeds = [done.frames / done.seconds for done in passes]
    return {
        "parameters": passes[0].updates[0].parameters,
        "frames": [done.frames for done in passes],
        "updates": [len(done.updates) for done in passes],
        "seconds": [round(done.seconds, 2) for done in passes],
        "frames_per_second": round(statistics.median(speeds), 1),
        "spread": round((max(speeds) - min(speeds)) / statistics.median(speeds), 3),
    }


def print_table(figures: dict[str, dict], peak_frames_per_second: float) -> None:
    print("| Trainer | Parameters | Frames a round | Seconds | Frames a second | Spread | Of peak | Over f5-tts |")
    print("|---" * 8 + "|")
    for name, row in figures.items():
        frames = ", ".join(f"{count:,}" for count in dict.fromkeys(row["frames"]))
        speed, seconds = row["frames_per_second"], ", ".join(map(str, row["seconds"]))
        cells = [name, f"{row['parameters']:,}", frames, seconds, f"{speed:,.0f}", f"{row['spread']:.0%}"]
        cells += [f"{speed / peak_frames_per_second:.0%}", f"{speed / figures[PEER]['frames_per_second']:.2f}"]
        print(f"| {' | '.join(cells)} |")


def main() -> None:
    device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    for key, value in SIZES[device.type].items():
        parser.add_argument(f"--{key.replace('_', '-')}", type=int, default=value)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--precision", choices=["fp32", "bf16"])
    parser.add_argument("--also", nargs="*", default=["monotonic"], choices=list(CONTENDERS)[2:])
    arguments = parser.parse_args()
    precision = arguments.precision or ("bf16" if "bf16" in native_formats(device) else "fp32")
    with tempfile.TemporaryDirectory(prefix="train-speed-") as scratch:
        sizes = {key: getattr(arguments, key) for key in SIZES[device.type] if key != "updates"}
        trial = Trial(Path(scratch), **sizes, precision=precision, threads=arguments.threads)
        batches = clips.write_batches(trial, arguments.updates)
        results = race([PEER, "ours", *arguments.also], trial, batches, arguments.rounds)
    figures = {name: summary(passes) for name, passes in results.items()}
    name = torch.cuda.get_device_name() if device.type == "cuda" else f"{trial.threads} CPU threads"
    torch.set_num_threads(trial.threads)
    peak, first = ours.peak_flops(precision), results["ours"][0]
    print(f"{name}, {precision}, peak {peak / 1e12:.3g} TFLOP/s; width {trial.width}, {trial.layers} layers\n")
    print_table(figures, peak / (sum(update.flops for update in first.updates) / first.frames))
    ratio = figures["ours"]["frames_per_second"] / figures[PEER]["frames_per_second"]
    print(json.dumps({"ratio": round(ratio, 3), "device": name, "precision": precision, **figures}))


if __name__ == "__main__":
    main()
