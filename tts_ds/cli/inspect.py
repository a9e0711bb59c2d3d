"""Show what a folder of shards holds."""

import argparse
import json
import sys
from pathlib import Path


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("shards", type=Path, metavar="SHARDS", help="a folder that `tts-ds prepare` wrote")
    parser.add_argument("--verify", action="store_true", help="read every clip and compare it with its checksum")
    parser.add_argument("--json", action="store_true", help="print one JSON object")


def run(arguments: argparse.Namespace) -> None:
    show(arguments.shards, as_json=arguments.json, verify=arguments.verify)


def show(shards: Path, *, as_json: bool, verify: bool = False) -> None:
    from tts_ds.data.index import Index
    from tts_ds.data.inspection import check_shards, describe, inspect_shards

    index = Index(shards)
    check_shards(index, every_byte=verify)
    report = json.dumps(inspect_shards(index)) if as_json else describe(index)
    # The corpus's symbols may be more than the terminal's encoding can show.
    encoding = sys.stdout.encoding or "utf-8"
    print(report.encode(encoding, "backslashreplace").decode(encoding))
