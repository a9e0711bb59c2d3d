"""Make a small corpus, train on two ranks, and say a sentence that the model has never seen."""

import argparse
from pathlib import Path

from tts_ds.distributed.launcher import add_device

_UPDATES = 1000


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--out", metavar="DIR", type=Path, default=Path("tts-ds-demo"), help="output folder (default: %(default)s)"
    )
    parser.add_argument("--updates", type=int, default=_UPDATES, help="training updates (default: %(default)s)")
    add_device(parser)


def run(arguments: argparse.Namespace) -> int:
    from tts_ds.demo.run import run_demo
    from tts_ds.distributed.devices import gpu_count, hide_gpus

    # A GPU that torch cannot use is refused before the corpus is made.
    if not gpu_count(arguments.device):
        hide_gpus()
    return run_demo(arguments.out, arguments.updates)
