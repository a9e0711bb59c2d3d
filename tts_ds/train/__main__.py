"""One rank of a training job: `deepspeed --module tts_ds.train RECIPE [KEY=VALUE ...]`."""

from collections.abc import Sequence

from tts_ds.console import exit_status
from tts_ds.data import store
from tts_ds.errors import UserError
from tts_ds.launch import exit_after, rank_parser
from tts_ds.recipe import ClusterConfig
from tts_ds.recipes import load_recipe
from tts_ds.train.stopping import StopRequest


def run_rank(name: str, overrides: Sequence[str]) -> int:
    # First of all, so that a signal during the slow start is not fatal either.
    stop = StopRequest.on_signals()

    from tts_ds.rendezvous import join_world
    from tts_ds.train.loop import train
    from tts_ds.train.watchdog import Watchdog

    try:
        cluster = load_recipe(name, overrides).cluster
    except UserError:
        # It is raised again below, where the ranks can agree to print it once.
        cluster = ClusterConfig()
    with join_world(cluster) as world, Watchdog(world, cluster) as watchdog:
        status = watchdog.guard(lambda: train(world.together(lambda: load_recipe(name, overrides)), world, stop))
    store.GIVE_UP.set()
    return status


def main() -> int:
    parser = rank_parser("tts_ds.train")
    parser.add_argument("recipe", metavar="RECIPE", help="a shipped name or a YAML file")
    parser.add_argument("overrides", metavar="KEY=VALUE", nargs="*")
    arguments = parser.parse_intermixed_args()
    return exit_status(lambda: run_rank(arguments.recipe, arguments.overrides))


if __name__ == "__main__":
    exit_after(main)
