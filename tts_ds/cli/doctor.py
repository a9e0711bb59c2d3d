"""Check a recipe before it trains, try an update, and advise how to lay it out on GPUs."""

import argparse
import json
import sys
from contextlib import redirect_stdout

from tts_ds.config.load import shipped_recipes
from tts_ds.errors import UserError
from tts_ds.utils.console import print_result


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("recipe", metavar="RECIPE", help=f"a YAML file, or one of {', '.join(shipped_recipes())}")
    parser.add_argument("overrides", metavar="KEY=VALUE", nargs="*", help="as for `train`; run.dir may be left out")
    parser.add_argument("--gpus", type=int, metavar="N", help="plan for so many GPUs in all (default: this machine)")
    parser.add_argument("--gpu", metavar="KIND", help="their kind, such as H100 or A100-80GB")
    parser.add_argument("--gpu-gigabytes", type=float, metavar="GB", help="the memory of each, for any other kind")
    parser.add_argument("--nodes", type=int, metavar="N", help="plan for so many nodes (default: one for 8 GPUs)")
    parser.add_argument("--network-gbits", type=float, metavar="G", help="a node's network, in gigabits a second")
    parser.add_argument("--storage-gbits", type=float, metavar="G", help="what the storage gives the whole job")
    parser.add_argument("--nproc", type=int, metavar="N", help="ranks on this machine (default: one a GPU, or 1)")
    parser.add_argument("--no-trial", action="store_true", help="try no update, and estimate every figure")
    parser.add_argument("--json", action="store_true", help="print one JSON object")


def run(arguments: argparse.Namespace) -> int:
    from tts_ds.doctor.render import describe
    from tts_ds.doctor.run import Options, examine

    gpus = arguments.gpus, arguments.gpu, arguments.gpu_gigabytes
    links = arguments.nodes, arguments.network_gbits, arguments.storage_gbits
    options = Options(*gpus, arguments.nproc, not arguments.no_trial, *links)
    # A family, or a library as it loads, may print.
    with redirect_stdout(sys.stderr):
        findings = examine(arguments.recipe, arguments.overrides, options)
    report = json.dumps(findings.to_dict()) if arguments.json else describe(findings)
    print_result(report)
    return UserError.exit_status if findings.problems else 0
