"""One rank of a training job: `deepspeed --module tts_ds.train RECIPE [KEY=VALUE ...]`."""

import argparse
import sys
from collections.abc import Sequence

from tts_ds.console import exit_status
from tts_ds.recipes import load_recipe


def run_rank(recipe: str, overrides: Sequence[str]) -> None:
    from tts_ds.distributed import join_world
    from tts_ds.train.loop import train

    with join_world() as world:
        train(world.together(lambda: load_recipe(recipe, overrides)), world)


def main() -> int:
    parser = argparse.ArgumentParser(prog="deepspeed --module tts_ds.train")
    parser.add_argument("recipe", metavar="RECIPE", help="a shipped name or a YAML file")
    parser.add_argument("overrides", metavar="KEY=VALUE", nargs="*")
    # The deepspeed launcher passes this, and sets LOCAL_RANK too.
    parser.add_argument("--local_rank", "--local-rank", help=argparse.SUPPRESS)
    arguments = parser.parse_intermixed_args()
    return exit_status(lambda: run_rank(arguments.recipe, arguments.overrides))


if __name__ == "__main__":
    sys.exit(main())
