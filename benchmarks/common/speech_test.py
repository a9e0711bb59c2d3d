"""What the digit test and the sentence test share: their arguments, a timed run, its error rate, and the result."""

import argparse
import json
import os
import resource
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jiwer
import numpy as np

from benchmarks.common.trials import once, train


def make_parser(description: str, default_recipe: str) -> argparse.ArgumentParser:
    """Return a parser with the arguments that both tests take."""
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("recipe", nargs="?", default=default_recipe)
    parser.add_argument("overrides", nargs="*", metavar="KEY=VALUE")
    parser.add_argument("--work", type=Path, help="reuse this folder's shards, and its runs with the same arguments")
    parser.add_argument("--nproc", type=int, default=2, help="the number of ranks")
    parser.add_argument("--synth", default="", metavar="FLAGS", help="for `tts-ds synth`, as --synth='--steps 8'")
    parser.set_defaults(corpora=Path(os.environ.get("TTS_DS_CORPORA", "")))
    return parser


def parse(parser: argparse.ArgumentParser, needed: str) -> argparse.Namespace:
    """Parse the command line, and check that the folder of corpora holds the file `needed`."""
    arguments = parser.parse_intermixed_args()
    if "=" in arguments.recipe:
        arguments.overrides.insert(0, arguments.recipe)
        arguments.recipe = parser.get_default("recipe")
    if not (arguments.corpora / needed).is_file():
        parser.error(f"Set TTS_DS_CORPORA to the folder that holds {needed}.")
    arguments.work = (arguments.work or Path(tempfile.mkdtemp(prefix="speech-test-"))).resolve()
    return arguments


def timed_run(arguments: argparse.Namespace, shards: Path, trial: Path, *keys: str) -> dict[str, float | None]:
    """Train into `trial/run`, once, and return the seconds that it took on the clock and on the processor.

    Both are None for a run that was interrupted and then finished.
    """

    def processor_seconds() -> float:
        usage = resource.getrusage(resource.RUSAGE_CHILDREN)
        return usage.ru_utime + usage.ru_stime

    def run() -> dict[str, float | None]:
        before = processor_seconds()
        seconds = train(arguments.recipe, [*keys, *arguments.overrides], shards, trial / "run", arguments.nproc)
        used = None if seconds is None else round(processor_seconds() - before, 1)
        return {"training_seconds": seconds, "processor_seconds": used}

    return once(trial / "times.json", run)


def error_rate(wanted: Sequence[str], heard: Sequence[str]) -> dict[str, float]:
    """Return the word error rate of all the texts together, and its standard error."""
    words = np.array([len(text.split()) for text in wanted])
    errors = words * np.array([jiwer.wer(*pair) for pair in zip(wanted, heard, strict=True)])
    wer = errors.sum() / words.sum()
    # The standard error of a ratio of sums, with the text as the unit that was sampled.
    standard_error = np.sqrt(np.square(errors - wer * words).sum()) / words.sum()
    return {"wer": round(float(wer), 4), "standard_error": round(float(standard_error), 4)}


def conclude(arguments: argparse.Namespace, figures: dict[str, Any], max_seconds: float, max_wer: float) -> int:
    """Print the result for people and then as JSON, and return status 1 if a target was missed."""
    seconds = figures["training_seconds"]
    passed = seconds is not None and seconds <= max_seconds and figures["wer"] <= max_wer
    took = "not timed, because it was resumed" if seconds is None else f"{seconds:.0f} s"
    print(f"training  {took} (at most {max_seconds} s)")
    print(f"WER       {figures['wer']:.3f} ± {figures['standard_error']:.3f} (at most {max_wer:.3f})")
    if "mos" in figures:
        print(f"MOS       {figures['mos']:.2f} ± {figures['mos_standard_error']:.2f}")
    if "floor" in figures:
        print(f"floor     {figures['floor']:.3f}")
    asked = {"recipe": arguments.recipe, "overrides": arguments.overrides, "synth": arguments.synth}
    print(json.dumps(asked | figures | {"passed": passed}))
    return 0 if passed else 1
