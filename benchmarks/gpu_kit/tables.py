"""Writes the kit's results as the Markdown tables of results.md."""

from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any

Figures = dict[str, Any]


def page(results: Figures) -> str:
    machine, steps = results["machine"], results["steps"]
    gpus = ", ".join(f"{count} x {name}" for name, count in Counter(machine["gpus"]).items())
    driver = f", driver {machine['driver']}" if "driver" in machine else ""
    parts = [
        f"{gpus or 'A rehearsal on the CPU, at tiny sizes'}{driver}, {machine['cores']} cores, "
        f"Python {machine['python']}, torch {machine['torch']}, commit {results['commit']}.",
        _table(
            ["Step", "Outcome", "Seconds", "Found"],
            ([name, step["outcome"], step["seconds"], "; ".join(_found(step))] for name, step in steps.items()),
        ),
    ]
    for name, step in steps.items():
        if step.get("contenders"):
            parts.append(_contenders(name, step["contenders"]))
        if step.get("kernels"):
            titles = ["Attention", "Pass, s", "Kernel", "Forward, ms", "Backward, ms", "TFLOP/s", "First, ms"]
            parts.append(_table([*titles, "Difference"], map(_kernel_row, step["kernels"])))
    problems = [f"- {name}: {problem}" for name, step in steps.items() for problem in step["problems"]]
    return "\n\n".join(filter(None, [*parts, "\n".join(problems)])) + "\n"


def _found(step: Figures) -> Iterator[str]:
    if "verdict" in step:
        yield f"`{step['verdict']}` from update {step['since']:,} of {step['update']:,}"
        yield f"{len(step['starts'])} starts"
    if step.get("text_gap"):
        yield f"text gap {step['text_gap']['value']:.0%}"
    yield from (path for path, ran in step.get("fast_paths", {}).items() if ran)
    if ring := step.get("all_reduce"):
        yield f"a bus bandwidth of {ring['gigabytes_per_second']:.3g} GB/s among {ring['ranks']} ranks"
    if "sentences_spoken" in step:
        yield f"{step['sentences_spoken']} sentences spoken"
    if "passed" in step:
        yield f"{step['passed']} passed, {len(step['failed'])} failed, {len(step['skipped'])} skipped"


def _contenders(step: str, contenders: list[Figures]) -> str:
    on_one = {figures["name"]: figures for figures in contenders if figures["ranks"] == 1}
    rival = {"speed": "f5-tts", "settings": "one-pass", "lm": "Trainer"}.get(step)

    def row(figures: Figures) -> list[object]:
        speed, base = figures["frames_per_second"], on_one.get(rival or figures["name"])
        # A peer has the network of one of ours, and the same clips.
        flops = figures["flops_a_frame"] or on_one.get("lm-base" if step == "lm" else "flow-f5", {}).get(
            "flops_a_frame"
        )
        mfu = speed * flops / figures["peak_flops"] if flops and figures["peak_flops"] else None
        shares = (figures["spread"], mfu, figures.get("gpu_wait_share"), figures["data_wait_share"])
        return [
            f"`{figures['name']}`", figures["ranks"], f"{figures['frames_an_update']:,}", f"{speed:,}",
            f"{speed / base['frames_per_second']:.2f}" if base else "-",
            *("-" if share is None else f"{share:.0%}" for share in shares), f"{figures['peak_memory_gigabytes']:.1f}",
            "yes" if figures.get("fast_paths", {}).get("CUDA graphs") else "no",
        ]  # fmt: skip

    unit = "Tokens" if step == "lm" else "Frames"
    titles = [step.capitalize(), "Ranks", f"{unit} an update", f"{unit} a second", f"Over {rival or 'one rank'}"]
    return _table([*titles, "Spread", "MFU", "GPU waits", "Data wait", "Peak GB", "Graphs"], map(row, contenders))


def _kernel_row(figures: Figures) -> list[object]:
    named = [f"`{figures['recipe']}`", figures["pass_seconds"], figures["kernel"]]
    if reason := figures.get("unavailable") or figures.get("failure"):
        return [*named, "-", "-", "-", "-", f"not timed: {reason.replace('|', ' ')}"]
    timings = (f"{figures[key]:.3g}" for key in ("forward_ms", "backward_ms", "teraflops", "first_ms"))
    return [*named, *timings, f"{figures['difference']:.1%}"]


def _table(titles: list[str], rows: Iterable[list[object]]) -> str:
    first, *others = (f"| {' | '.join(map(str, row))} |" for row in (titles, *rows))
    return "\n".join([first, "|---" * len(titles) + "|", *others])
