"""Runs one rank of a training job under any launcher: `deepspeed --module tts_ds.train RECIPE [KEY=VALUE ...]`."""

from collections.abc import Sequence

from tts_ds.config.schema import Recipe
from tts_ds.data.format import storage
from tts_ds.distributed.launcher import exit_after, rank_parser
from tts_ds.distributed.signals import StopRequest
from tts_ds.errors import UserError
from tts_ds.runs.stored_keys import load_run_recipe
from tts_ds.utils.console import exit_status


def run_rank(name: str, overrides: Sequence[str]) -> int:
    """Train as one rank of a job, from a recipe's name and its overrides, and return the exit status."""
    # Signals are caught first, so that one that comes during the slow imports does not kill the rank.
    stop = StopRequest.on_signals()

    from tts_ds.distributed.node_check import check_nodes
    from tts_ds.distributed.rendezvous import join_world
    from tts_ds.distributed.watchdog import Watchdog

    try:
        # This import is the first to find a torchaudio that does not suit torch.
        from tts_ds.train.run import train

        recipe, mistake = load_run_recipe(name, overrides), None
    except UserError as error:
        # `join_world` raises the mistake on all ranks, so that it is printed only once.
        recipe, mistake = Recipe(), error
    with join_world(recipe.cluster, mistake) as world, Watchdog(world, recipe.cluster) as watchdog:

        def work() -> None:
            check_nodes(world)
            train(recipe, world, stop)

        status = watchdog.guard(work)
    storage.GIVE_UP.set()
    return status


def main() -> int:
    parser = rank_parser("tts_ds.train")
    parser.add_argument("recipe", metavar="RECIPE", help="a shipped name or a YAML file")
    parser.add_argument("overrides", metavar="KEY=VALUE", nargs="*")
    arguments = parser.parse_intermixed_args()
    return exit_status(lambda: run_rank(arguments.recipe, arguments.overrides))


if __name__ == "__main__":
    exit_after(main)
