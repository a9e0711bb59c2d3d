"""Measures the frames that our trainer and the f5-tts package train on in a second, at the published size.

    make bench-train      (installs f5-tts, for this benchmark only)

flow-f5 is the same network as the peer, timed after its aid has faded, and flow-base is our default. Each takes turns
with the peer, in a process of its own. A round is one update (data, forward, backward, clipping, optimizer, EMA) that
accumulates over all the clips, and a first round to warm up is not counted. Only real frames count.

On a GPU, the update has the recipes' 307,200 frames. A CPU would take an hour for that, so it gets fewer, and the time
of its optimizer's step is spread over 307,200. It needs 20 GB of memory. The last line is JSON.
"""

import argparse
import json
import multiprocessing
import os
import statistics
import tempfile
import time
from collections.abc import Iterator
from contextlib import closing
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, NamedTuple

import torch

from benchmarks.speed.contenders import clips, ours, peer
from benchmarks.speed.contenders.trial import PUBLISHED_BATCH_FRAMES, PUBLISHED_SIZE, Done, Recording, Trial, one_round
from tts_ds.train.engine.precision import native_formats

PEER = "f5-tts"
# The recipe and further keys.
OURS = {
    "flow-base": ("flow-base",),
    "flow-f5": ("flow-f5", "model.aid_updates=1"),
    "flow-f5-uncompiled": ("flow-f5", "model.aid_updates=1", "train.compile=false"),
}
# The most frames in a pass, and the passes in an update.
SIZES = {
    "cpu": {**PUBLISHED_SIZE, "update_frames": 2_820, "passes": 3},
    "cuda": {**PUBLISHED_SIZE, "passes": 16},
}


class Round(NamedTuple):
    updates: list[Done]
    seconds: float

    @property
    def frames(self) -> int:
        return sum(update.frames for update in self.updates)

    @property
    def step_seconds(self) -> float:
        return sum(update.step_seconds for update in self.updates)

    @property
    def frames_per_second(self) -> float:
        if torch.cuda.is_available():
            return self.frames / self.seconds
        passing = (self.seconds - self.step_seconds) * PUBLISHED_BATCH_FRAMES / self.frames
        return PUBLISHED_BATCH_FRAMES / (passing + self.step_seconds)


def start(name: str, trial: Trial, batches: list[list[Recording]]) -> Iterator[Done]:
    if name not in OURS:
        return peer.updates(trial, batches, len(batches), compiled=name != PEER)
    seconds = sum(clip.seconds for batch in batches for clip in batch)
    recipe, *keys = OURS[name]
    sizes = [f"data.batch_seconds={seconds}", f"train.micro_batch_seconds={trial.update_seconds}"]
    return ours.updates(trial, batches, recipe, *sizes, *keys)


def serve(name: str, trial: Trial, batches: list[list[Recording]], caller: Connection) -> None:
    os.dup2(2, 1)
    torch.set_num_threads(trial.threads)
    with closing(start(name, trial, batches)) as updates:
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
    for name in names:
        lines[name].send(True)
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
    speeds = [done.frames_per_second for done in passes]
    return {
        "parameters": passes[0].updates[0].parameters,
        "frames": [done.frames for done in passes],
        "seconds": [round(done.seconds, 2) for done in passes],
        "step_seconds": [round(done.step_seconds, 2) for done in passes],
        "frames_per_second": round(statistics.median(speeds), 1),
        "spread": round((max(speeds) - min(speeds)) / statistics.median(speeds), 3),
    }


def print_table(races: dict[str, dict[str, Any]], peer_name: str) -> None:
    print(f"| Trainer | Parameters | Frames a second | Spread | {peer_name} beside it | Spread | Ratio | Of the peak |")
    print("|---" * 8 + "|")
    for name, figures in races.items():
        cells = [name, f"{figures[name]['parameters']:,}"]
        for row in (figures[name], figures[peer_name]):
            cells += [f"{row['frames_per_second']:,.0f}", f"{row['spread']:.0%}"]
        print(f"| {' | '.join(cells)} | {figures['ratio']:.2f} | {figures['share of the peak']:.0%} |")


def main() -> None:
    device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("ours", nargs="*", default=["flow-base", "flow-f5"], help=", ".join(OURS))
    for key, value in SIZES[device.type].items():
        parser.add_argument(f"--{key.replace('_', '-')}", type=int, default=value)
    parser.add_argument("--rounds", type=int, default=2)
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--precision", choices=["fp32", "bf16"])
    parser.add_argument("--peer", choices=[PEER, f"{PEER}-compiled"], default=PEER)
    arguments = parser.parse_args()
    precision = arguments.precision or ("bf16" if "bf16" in native_formats(device) else "fp32")
    torch.set_num_threads(arguments.threads)
    races, peak = {}, ours.peak_flops(precision)
    with tempfile.TemporaryDirectory(prefix="train-speed-") as scratch:
        sizes = {key: getattr(arguments, key) for key in PUBLISHED_SIZE}
        trial = Trial(Path(scratch), **sizes, precision=precision, threads=arguments.threads)
        batches = clips.write_batches(trial, arguments.passes)
        # Three such trainers at once would not fit in memory.
        for name in arguments.ours:
            results = race([arguments.peer, name], trial, batches, arguments.rounds)
            figures = {contender: summary(rounds) for contender, rounds in results.items()}
            ratio = figures[name]["frames_per_second"] / figures[arguments.peer]["frames_per_second"]
            first = results[name][0]
            flops = figures[name]["frames_per_second"] * sum(update.flops for update in first.updates) / first.frames
            races[name] = figures | {"ratio": round(ratio, 3), "share of the peak": round(flops / peak, 3)}
    machine = torch.cuda.get_device_name() if device.type == "cuda" else f"{trial.threads} CPU threads"
    print(f"{machine}, {precision}, peak {peak / 1e12:.3g} TFLOP/s; width {trial.width}, {trial.layers} layers\n")
    print_table(races, arguments.peer)
    print(json.dumps({"device": machine, "precision": precision, **races}))


if __name__ == "__main__":
    main()
