"""Write one HTML page with a run's verdict, curves and samples, or one that compares several runs."""

import argparse
from pathlib import Path


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("runs", type=Path, nargs="+", metavar="RUN", help="a run's folder, finished or not")
    parser.add_argument(
        "--out",
        type=Path,
        metavar="HTML",
        help="output page (default: report.html or comparison.html, in the first RUN)",
    )


def run(arguments: argparse.Namespace) -> None:
    from tts_ds.report.page import write_report
    from tts_ds.runs.folder import RunFolder

    first, *others = map(RunFolder, arguments.runs)
    print(write_report(first, arguments.out, others))
