"""Make a small corpus, train on two ranks, and say a sentence that the model has never seen."""

import argparse
from pathlib import Path

_UPDATES = 1000


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--out", metavar="DIR", type=Path, default=Path("tts-ds-demo"), help="default: %(default)s")
    parser.add_argument("--updates", type=int, default=_UPDATES, help="more give clearer speech (default: %(default)s)")


def run(arguments: argparse.Namespace) -> int:
    from tts_ds.demo.steps import run_demo

    return run_demo(arguments.out, arguments.updates)
