"""Times whole updates of one trainer, as a rank: `CLIPS NAME STEM`. With `CLIPS` alone, writes the clips there.

STEM.json gets the figures, STEM.txt the costliest operations, and STEM.trace.json.gz a trace of one update.
"""

import dataclasses
import itertools
import json
import math
import os
import resource
import statistics
import sys
import time
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from typing import Any

import torch
from torch.autograd import DeviceType
from torch.profiler import ProfilerActivity, profile

from benchmarks.gpu_kit import traces
from benchmarks.speed.contenders import clips, lm, ours, peer
from benchmarks.speed.contenders.trial import PUBLISHED_SIZE, Done, Recording, Trial, one_round
from tts_ds.distributed.launcher import exit_after
from tts_ds.distributed.rendezvous import join_world
from tts_ds.train.engine.graphs import WATCHED_UPDATES
from tts_ds.utils.gpus import known_teraflops

ON_GPU = torch.cuda.is_available()
RANKS = int(os.environ.get("WORLD_SIZE", 1))
SIZE = PUBLISHED_SIZE if ON_GPU else {"width": 64, "layers": 1, "text_width": 32, "update_frames": 800}
BATCHES = 32 if ON_GPU else 6
# flow-base's update is 16 full passes on one GPU, and a quarter of one on each of 64.
LONG, SHORT = (16, 1 / 4) if ON_GPU else (2, 1 / 2)
WARM_UP_ROUNDS, ROUNDS = (3, 5) if ON_GPU else (1, 2)
# The warm-up also lasts until CUDA graphs have been recorded and replayed.
WARM_UP_UPDATES = WATCHED_UPDATES + 1 if ON_GPU else 0
# The recipe, a rank's update in full passes, and further keys.
OURS = {
    "flow-f5": ("flow-f5", LONG, "model.aid_updates=1"),
    "flow-base": ("flow-base", LONG),
    "one-pass": ("flow-base", 1),
    "zero2": ("flow-base", 1, "train.deepspeed=zero2"),
    "no-graphs": ("flow-base", 1, "train.cuda_graphs=false"),
    "short-pass": ("flow-base", SHORT),
    "short-pass-no-graphs": ("flow-base", SHORT, "train.cuda_graphs=false"),
}
# With more than about three clips at once, the Trainer's logits would not fit 80 GB.
LM_SECONDS, TRAINER_ACCUMULATION = (150, 4) if ON_GPU else (60, 2)
_TINY_LM = {"vocab_size": 300, "hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 1, "head_dim": 8}
# A trace of every operation takes long to read and much room.
_TRACED_PASSES = 8
_OPERATIONS_SHOWN = 30


def start(name: str, trial: Trial, batches: list[list[Recording]]) -> Iterator[Done]:
    if name == "f5-tts":
        return peer.updates(trial, batches, LONG)
    if name in ("lm-base", "Trainer"):
        return start_lm(name, trial)
    recipe, passes, *keys = OURS[name]
    keys += [f"data.batch_seconds={passes * trial.update_seconds * RANKS}", f"train.compile={ON_GPU}".lower()]
    if passes > 1:
        keys.append(f"train.micro_batch_seconds={trial.update_seconds}")
    return ours.updates(trial, batches, recipe, *keys)


def start_lm(name: str, trial: Trial) -> Iterator[Done]:
    shape = lm.write_shape(trial.work / "backbone", lm.QWEN3_SMALLEST | ({} if ON_GPU else _TINY_LM))
    keys = [f"model.backbone={shape}", "model.pretrained=false", f"data.path={trial.work}/shards"]
    keys += [f"run.dir={trial.work}/lm", f"train.precision={trial.precision}", f"train.compile={ON_GPU}".lower()]
    with join_world() as world:
        context = lm.context_for(world, "lm-base", *keys, f"data.batch_seconds={LM_SECONDS}", "data.group_seconds=30")
        yield from lm.ours(context) if name == "lm-base" else lm.trainer(context, TRAINER_ACCUMULATION)


def timed_round(updates: Iterator[Done]) -> tuple[list[Done], float]:
    started = time.perf_counter()
    done = one_round(updates)
    _wait_for_gpu()
    return done, time.perf_counter() - started


def measure(updates: Iterator[Done]) -> dict[str, Any]:
    warm_up = [timed_round(updates) for _ in range(WARM_UP_ROUNDS)]
    while sum(len(done) for done, _ in warm_up) < WARM_UP_UPDATES:
        warm_up.append(timed_round(updates))
    warm_up_seconds = sum(seconds for _, seconds in warm_up)
    rounds = [timed_round(updates) for _ in range(ROUNDS)]
    everything, seconds = [update for done, _ in rounds for update in done], sum(seconds for _, seconds in rounds)
    speeds = [_over_ranks(sum(update.frames for update in done)) / seconds for done, seconds in rounds]
    frames = _over_ranks(sum(update.frames for update in everything))
    flops = sum(update.flops for update in everything)
    resident = 1024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    peak = known_teraflops(torch.cuda.get_device_name(), "bf16") if ON_GPU else None
    return {
        "parameters": everything[0].parameters,
        "frames_an_update": round(frames / sum(update.ends_update for update in everything)),
        "frames_per_second": round(statistics.median(speeds)),
        "spread": (max(speeds) - min(speeds)) / statistics.median(speeds),
        "flops_a_frame": None if math.isnan(flops) else flops / frames,
        "peak_flops": peak and peak * 1e12 * RANKS,
        "peak_memory_gigabytes": (torch.cuda.max_memory_allocated() if ON_GPU else resident) / 1e9,
        "reserved_gigabytes": torch.cuda.max_memory_reserved() / 1e9 if ON_GPU else None,
        "data_wait_share": sum(update.waited_seconds for update in everything) / seconds,
        "warm_up_seconds": round(warm_up_seconds),
    }


def gpu_wait_share(updates: Iterator[Done], count: int, frames_per_second: float) -> float | None:
    """Return the fraction of an update in which the GPU is idle, or None without a GPU.

    Tracing slows the host and not the kernels, so the kernels' time is set against that of the untraced rounds.
    """
    with profile(activities=[ProfilerActivity.CUDA if ON_GPU else ProfilerActivity.CPU]) as trace:
        frames = sum(update.frames for update in itertools.islice(updates, count))
        _wait_for_gpu()
    on_gpu = [event for event in trace.events() if event.device_type == DeviceType.CUDA]
    busy = traces.covered(
        (event.time_range.start, event.time_range.end) for event in on_gpu if not event.is_user_annotation
    )
    return max(0.0, 1 - busy / 1e6 / (frames / frames_per_second)) if busy else None


def write_profile(updates: Iterator[Done], stem: str | None) -> dict[str, bool]:
    """Profile one update, write its trace and its costliest operations, and return which fast paths it took."""
    activities = [ProfilerActivity.CPU, ProfilerActivity.CUDA] if ON_GPU else [ProfilerActivity.CPU]
    with profile(activities=activities) as trace:
        next(updates)
        _wait_for_gpu()
    operations = trace.key_averages()
    if stem:
        trace.export_chrome_trace(f"{stem}.trace.json.gz")
        orders = ["self_device_time_total", "self_cpu_time_total"] if ON_GPU else ["self_cpu_time_total"]
        shown = [operations.table(order, _OPERATIONS_SHOWN, max_name_column_width=100) for order in orders]
        Path(f"{stem}.txt").write_text("\n".join(shown), encoding="utf-8")
    return traces.fast_paths(operation.key for operation in operations)


def _over_ranks(frames: int) -> int:
    if RANKS == 1:
        return frames
    total = torch.tensor(frames, device="cuda" if ON_GPU else "cpu")
    torch.distributed.all_reduce(total)
    return int(total)


def _wait_for_gpu() -> None:
    if ON_GPU:
        torch.cuda.synchronize()


def main(folder: str, name: str = "", stem: str = "") -> int:
    trial = Trial(Path(folder), **SIZE, precision="bf16" if ON_GPU else "fp32", threads=torch.get_num_threads())
    listing = trial.work / "batches.json"
    if not name:
        trial.work.mkdir(exist_ok=True)
        listing.write_text(json.dumps(clips.write_batches(trial, BATCHES), default=dataclasses.astuple))
        return 0
    batches = [[Recording(*clip) for clip in batch] for batch in json.loads(listing.read_text())]
    is_main = os.environ.get("RANK", "0") == "0"

    def report(figures: dict[str, Any]) -> None:
        if is_main:
            Path(f"{stem}.json").write_text(json.dumps(figures))

    with closing(start(name, trial, batches)) as updates:
        figures = {"name": name, "ranks": RANKS} | measure(updates)
        report(figures)
        # The peer's batches go from the shortest clips to the longest, so only a whole round is fair to it.
        count = math.ceil(_TRACED_PASSES / max(1, OURS[name][1])) if name in OURS else len(batches)
        figures["gpu_wait_share"] = gpu_wait_share(updates, count, figures["frames_per_second"] / RANKS)
        figures["fast_paths"] = write_profile(updates, stem if is_main else None)
        report(figures)
    return 0


if __name__ == "__main__":
    exit_after(lambda: main(*sys.argv[1:]))
