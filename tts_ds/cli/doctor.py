"""Check a recipe before it trains, try an update, and advise how to lay it out on GPUs."""

import argparse
import json
import sys
from contextlib import redirect_stdout

from tts_ds.cli.ranks import add_nproc
from tts_ds.config.load import shipped_recipes
from tts_ds.errors import UserError
from tts_ds.utils.console import print_result


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("recipe", metavar="RECIPE", help=f"a YAML file, or one of {', '.join(shipped_recipes())}")
    parser.add_argument("overrides", metavar="KEY=VALUE", nargs="*", help="recipe keys; run.dir is optional")
    parser.add_argument("--hours", type=float, metavar="N", help="plan for a corpus of N hours, without any shards")
    parser.add_argument("--gpus", type=int, metavar="N", help="total GPUs to plan for (default: this machine)")
    parser.add_argument("--gpu", metavar="KIND", help="GPU to plan for, such as H100")
    parser.add_argument("--gpu-gigabytes", type=float, metavar="GB", help="memory of one GPU, for unlisted kinds")
    parser.add_argument("--nodes", type=int, metavar="N", help="nodes to plan for (default: one per 8 GPUs)")
    parser.add_argument("--network-gbits", type=float, metavar="G", help="each node's network speed, in Gbit/s")
    parser.add_argument("--storage-gbits", type=float, metavar="G", help="total read speed of the storage, in Gbit/s")
    add_nproc(parser)
    parser.add_argument("--no-trial", action="store_true", help="skip the trial update, and only estimate")
    parser.add_argument("--json", action="store_true", help="print one JSON object")


def run(arguments: argparse.Namespace) -> int:
    from tts_ds.doctor.render import describe
    from tts_ds.doctor.run import DoctorOptions, examine

    options = DoctorOptions(
        gpus=arguments.gpus,
        gpu=arguments.gpu,
        gpu_gigabytes=arguments.gpu_gigabytes,
        nproc=arguments.nproc,
        trial=not arguments.no_trial,
        nodes=arguments.nodes,
        network_gigabits=arguments.network_gbits,
        storage_gigabits=arguments.storage_gbits,
        hours=arguments.hours,
    )
    # A family or a library may print as it loads, and stdout is for the report alone.
    with redirect_stdout(sys.stderr):
        findings = examine(arguments.recipe, arguments.overrides, options)
    report = json.dumps(findings.to_dict()) if arguments.json else describe(findings)
    print_result(report)
    return UserError.exit_status if findings.problems else 0
