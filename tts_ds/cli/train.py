"""Train a model, or resume the run in run.dir."""

import argparse

from tts_ds.cli.ranks import add_nproc, ranks_to_start
from tts_ds.config.load import load_recipe, shipped_recipes
from tts_ds.distributed.launcher import run_ranks


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("recipe", metavar="RECIPE", help=f"a YAML file, or one of {', '.join(shipped_recipes())}")
    parser.add_argument("overrides", metavar="KEY=VALUE", nargs="*", help="recipe keys, such as data.path=SHARDS")
    add_nproc(parser)


def run(arguments: argparse.Namespace) -> int:
    # A mistyped key is reported before anything slow is loaded.
    recipe = load_recipe(arguments.recipe, arguments.overrides)
    if (ranks := ranks_to_start(arguments.nproc, recipe.cluster.device)) > 1:
        return run_ranks(["-m", "tts_ds.train", arguments.recipe, *arguments.overrides], ranks)

    from tts_ds.train.__main__ import run_rank

    return run_rank(arguments.recipe, arguments.overrides)
