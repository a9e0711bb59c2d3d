"""Train a model, or resume the run in run.dir."""

import argparse

from tts_ds.errors import UserError
from tts_ds.launch import run_ranks
from tts_ds.recipes import load_recipe, shipped_recipes


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("recipe", metavar="RECIPE", help=f"a YAML file, or one of {', '.join(shipped_recipes())}")
    parser.add_argument("overrides", metavar="KEY=VALUE", nargs="*", help="such as data.path=SHARDS run.dir=RUN")
    parser.add_argument(
        "--nproc", type=int, metavar="N", help="ranks on this machine (default: one for each GPU, or 1)"
    )


def run(arguments: argparse.Namespace) -> int:
    # A mistyped key is reported before anything slow is loaded.
    load_recipe(arguments.recipe, arguments.overrides)
    ranks = _gpus_to_fill() if arguments.nproc is None else arguments.nproc
    if ranks < 1:
        raise UserError(f"--nproc is {ranks}. Set it to 1 or more.")
    if ranks > 1:
        return run_ranks(["-m", "tts_ds.train", arguments.recipe, *arguments.overrides], ranks)

    from tts_ds.train.__main__ import run_rank

    run_rank(arguments.recipe, arguments.overrides)
    return 0


def _gpus_to_fill() -> int:
    import torch

    from tts_ds.distributed import started_by_a_launcher

    return 1 if started_by_a_launcher() else max(1, torch.cuda.device_count())
