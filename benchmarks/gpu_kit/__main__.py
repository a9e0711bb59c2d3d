"""Trains, tests and times tts_ds on the GPUs of this node, with no network.

  train      flow-small learns real sentences under the deepspeed launcher, is resumed, and speaks
  tests      every family and ZeRO stage against plain PyTorch, and the alignment search
  speed      flow-base and flow-f5 beside the f5-tts package, with the recipes' batch
  settings   flow-base without CUDA graphs, with ZeRO-2, and with shorter updates
  attention  FlashAttention-2, FlashAttention-3 and cuDNN, on the shapes of flow-base and lm-base
  lm         lm-base's shape beside a padded transformers Trainer
  scaling    with several GPUs: all-reduce bandwidth, and all ranks against one

A step that fails does not stop the others. The status is 1 if any did.
"""

import argparse
import json
import shutil
import signal
import sys
import tempfile
import time
from collections.abc import Callable, Mapping
from pathlib import Path

from benchmarks.gpu_kit import gpu_tests, main_job, tables, timing
from benchmarks.gpu_kit.assemble import MARKER
from benchmarks.gpu_kit.node import GRACE_SECONDS, KIT, KitError, Node, Step, find_node, install_wheels

FORMAT_VERSION = 1
STEPS = {
    "train": main_job.train,
    "tests": gpu_tests.run_tests,
    "speed": timing.speed,
    "settings": timing.settings,
    "attention": timing.attention,
    "lm": timing.language_model,
    "scaling": timing.scaling,
}
# For ending a step's programs and packing its files.
_CLOSING_SECONDS = GRACE_SECONDS + 5


def run_steps(steps: Mapping[str, Callable[[Step], None]], node: Node, out: Path, seconds: float, since: float) -> bool:
    """Run the steps, write the results after each, and return whether all passed.

    Each step may take `seconds`. The first step's time is counted from `since`.
    """
    results = _results_so_far(node, out)
    for name, work in steps.items():
        print(f"{name}:", flush=True)
        step = Step(node, node.work / "steps" / name, since + seconds - _CLOSING_SECONDS)
        step.folder.mkdir(parents=True)
        with step.going_on():
            work(step)
        shutil.make_archive(str(out / name), "zip", step.folder)
        outcome = "failed" if step.problems else "passed" if step.figures else "skipped"
        spent, since = time.monotonic() - since, time.monotonic()
        results["steps"][name] = {"outcome": outcome, "seconds": round(spent), "problems": step.problems} | step.figures
        (out / "results.json").write_text(json.dumps(results, indent=2) + "\n", encoding="utf-8")
        (out / "results.md").write_text(tables.page(results), encoding="utf-8")
        print(f"  {outcome} after {spent:.0f} s", *step.problems, sep="\n  ", flush=True)
    return not any(results["steps"][name]["problems"] for name in steps)


def _results_so_far(node: Node, out: Path) -> dict:
    """Return the results that earlier commands left in `out`. Those of another kit or machine are refused."""
    commit = (KIT / MARKER).read_text(encoding="utf-8") if (KIT / MARKER).exists() else "unknown"
    results = {"version": FORMAT_VERSION, "commit": commit, "machine": node.machine}
    try:
        out.mkdir(parents=True, exist_ok=True)
        earlier = json.loads((out / "results.json").read_bytes())
    except FileNotFoundError:
        return results | {"steps": {}}
    except (OSError, ValueError) as error:
        raise KitError(f"{out} cannot take the results ({error}). Name another folder.") from error
    if not isinstance(earlier, dict) or {key: earlier.get(key) for key in results} != results:
        raise KitError(f"{out} holds the results of another kit or machine. Name another folder.")
    return earlier


def main() -> int:
    started = time.monotonic()
    parser = argparse.ArgumentParser("run", description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("out", metavar="RESULTS", type=Path, help="a folder for the results")
    parser.add_argument("steps", metavar="STEP", nargs="*", default=list(STEPS), help="default: all")
    parser.add_argument("--cpu", action="store_true", help="rehearse on the CPU, at tiny sizes")
    parser.add_argument("--minutes", type=float, default=9, help="the most that a step may take (default: 9)")
    arguments = parser.parse_intermixed_args()
    if unknown := [name for name in arguments.steps if name not in STEPS]:
        parser.error(f"there is no step {unknown[0]!r}. Choose from {', '.join(STEPS)}.")
    if arguments.out.parts in [(name,) for name in STEPS]:
        parser.error(f"{arguments.out} is a step. Name a folder for the results first.")
    if not 1 <= arguments.minutes <= 1440:
        parser.error(f"--minutes is {arguments.minutes:g}. Give 1 to 1440.")
    # So that the step's programs are ended too. A script's `&` ignores SIGINT, and they would inherit that.
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, signal.default_int_handler)
    try:
        with tempfile.TemporaryDirectory(prefix="gpu-kit-", ignore_cleanup_errors=True) as work:
            node = find_node(Path(work), arguments.cpu)
            install_wheels(node)
            steps = {name: STEPS[name] for name in arguments.steps}
            passed = run_steps(steps, node, arguments.out, 60 * arguments.minutes, started)
    except KitError as error:
        print(f"error: {error}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        return 130
    print("\n" + (arguments.out / "results.md").read_text(encoding="utf-8"))
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main())
