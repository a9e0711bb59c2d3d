"""The steps that time trainers. Contenders run one after another, so each has the GPU to itself."""

import json
import shutil
from typing import Any

from benchmarks.gpu_kit.node import Step

# One rank for each GPU, as `tts-ds train` starts them.
_ON_RANKS = (
    "import sys; from tts_ds.distributed.launcher import run_ranks; sys.exit(run_ranks(sys.argv[2:], int(sys.argv[1])))"
)
_REHEARSAL_RANKS = 2
# How far two kernels may differ in bf16, as a fraction of the norm of the output and the gradients.
_KERNEL_TOLERANCE = 0.02
_PEERS = ("f5-tts", "Trainer")
# A short pass is bound by its host, so it is the one that must not go without graphs.
_NEEDS_GRAPHS = "short-pass"


def speed(step: Step) -> None:
    _time_contenders(step, ["flow-base", "f5-tts", "flow-f5"])


def settings(step: Step) -> None:
    _time_contenders(step, ["one-pass", "short-pass", "zero2", "no-graphs", "short-pass-no-graphs"])


def attention(step: Step) -> None:
    path = step.folder / "attention.json"
    step.python("attention", "-m", "benchmarks.gpu_kit.attention", path)
    step.figures["kernels"] = json.loads(path.read_bytes())
    for row in step.figures["kernels"]:
        label = f"{row['kernel']} on {row['pass_seconds']} s of {row['recipe']}"
        if "failure" in row:
            step.problems.append(f"{label} failed: {row['failure']}")
        elif "difference" in row and not row["difference"] <= _KERNEL_TOLERANCE:
            step.problems.append(f"{label} differs from the first kernel by {row['difference']:.1%}.")


def language_model(step: Step) -> None:
    _write_clips(step)
    codec = "benchmarks.common.noise_codec:NoiseCodec"
    step.python("encode", "-m", "tts_ds.encode", step.node.work / "clips/shards", "--codec", codec)
    _time_contenders(step, ["lm-base", "Trainer"])


def scaling(step: Step) -> None:
    ranks = _REHEARSAL_RANKS if step.node.is_rehearsal else len(step.node.machine["gpus"])
    if ranks == 1:
        return
    with step.going_on():
        printed = step.python("all-reduce", "-c", _ON_RANKS, ranks, "-m", "tts_ds.doctor.link", seconds=120)
        gigabits = float(printed.rpartition("--network-gbits")[2].split()[0])
        step.figures["all_reduce"] = {"ranks": ranks, "gigabytes_per_second": gigabits / 8}
    _write_clips(step)
    for name in ("one-pass", "short-pass"):
        for count in (1, ranks):
            with step.going_on():
                _time(step, name, count, f"{name}-on-{count}")


def _time_contenders(step: Step, names: list[str]) -> None:
    _write_clips(step)
    for name in names:
        with step.going_on():
            _time(step, name, 1, name)


def _write_clips(step: Step) -> None:
    step.figures["contenders"] = []
    if not (step.node.work / "clips/batches.json").exists():
        step.python("clips", "-m", "benchmarks.gpu_kit.contender", step.node.work / "clips")


def _time(step: Step, name: str, ranks: int, label: str) -> None:
    """Time a contender, unless an earlier step of this command has."""
    if (earlier := step.node.work / f"timed-{name}-{ranks}.json").exists():
        step.figures["contenders"].append(json.loads(earlier.read_bytes()))
        return
    words = ["-m", "benchmarks.gpu_kit.contender", step.node.work / "clips", name, step.folder / label]
    try:
        # Half the time at most, so that one that hangs leaves some for the rest.
        step.python(label, "-c", _ON_RANKS, ranks, *words, seconds=max(120, step.seconds_left / 2))
    finally:
        # The timing is written before the profile is taken, and outlives a failure there.
        if (path := step.folder / f"{label}.json").exists():
            figures: dict[str, Any] = json.loads(path.read_bytes())
            step.figures["contenders"].append(figures)
    shutil.copy(path, earlier)
    if name in _PEERS or step.node.is_rehearsal:
        return
    if not figures["fast_paths"]["compiled blocks"]:
        step.problems.append(f"{label} ran uncompiled. See {label}.log.")
    if name == _NEEDS_GRAPHS and not figures["fast_paths"]["CUDA graphs"]:
        step.problems.append(f"{label} ran without CUDA graphs. {label}.log has the reason.")
