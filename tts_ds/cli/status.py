"""Show how far a run is, and whether it is learning its text. Several runs make one table."""

import argparse
import dataclasses
import json
from pathlib import Path

from tts_ds.utils.console import print_result


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("runs", type=Path, nargs="+", metavar="RUN", help="a run's folder, finished or not")
    parser.add_argument("--json", action="store_true", help="print one JSON object")


def run(arguments: argparse.Namespace) -> None:
    from tts_ds.report.status import describe, read_status
    from tts_ds.report.status_table import describe_all, names_of
    from tts_ds.runs.folder import RunFolder

    runs = list(map(RunFolder, arguments.runs))
    statuses = list(map(read_status, runs))
    if arguments.json:
        objects = [dataclasses.asdict(status) for status in statuses]
        print_result(json.dumps({"runs": objects} if len(runs) > 1 else objects[0]))
    else:
        print_result(describe_all(names_of(runs), statuses) if len(runs) > 1 else describe(statuses[0]))
