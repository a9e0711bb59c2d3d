"""Show what folders of shards hold."""

import argparse
import json
from collections.abc import Sequence
from typing import TYPE_CHECKING

from tts_ds.utils.console import print_result

if TYPE_CHECKING:
    from tts_ds.data.inspection import Vocabulary
    from tts_ds.data.inspection.scores import Limits


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("shards", nargs="+", metavar="SHARDS", help="folders that `tts-ds prepare` wrote, or URLs")
    vocabulary = parser.add_mutually_exclusive_group()
    vocabulary.add_argument("--tokenizer", metavar="FILE", help="list the symbols that this SentencePiece model lacks")
    vocabulary.add_argument("--run", metavar="RUN", help="list the symbols that this run's tokenizer lacks")
    for flag in ("min", "max"):
        about = f"show the hours that data.{flag}.NAME=VALUE would keep"
        parser.add_argument(f"--{flag}", type=_limit, action="append", metavar="NAME=VALUE", help=about)
    parser.add_argument("--verify", action="store_true", help="check every clip against its checksum")
    parser.add_argument("--json", action="store_true", help="print one JSON object")


def run(arguments: argparse.Namespace) -> None:
    from tts_ds.data.inspection import Vocabulary

    vocabulary = Vocabulary.of_file(arguments.tokenizer) if arguments.tokenizer else None
    vocabulary = Vocabulary.of_run(arguments.run) if arguments.run else vocabulary
    limits = dict(arguments.min or ()), dict(arguments.max or ())
    show(arguments.shards, vocabulary, as_json=arguments.json, verify=arguments.verify, limits=limits)


def _limit(written: str) -> tuple[str, float]:
    name, _, value = written.partition("=")
    try:
        return name.strip(), float(value)
    except ValueError:
        raise argparse.ArgumentTypeError(f"{written!r} is not NAME=VALUE, as in mos=3.5") from None


def show(
    shards: Sequence[str],
    vocabulary: "Vocabulary | None",
    *,
    as_json: bool,
    verify: bool = False,
    in_full: bool = True,
    limits: "Limits" = ({}, {}),
) -> None:
    """Check folders of shards, and print what they hold. `verify` also reads every clip and checks its checksum."""
    from tts_ds.data.inspection import check_shards, describe, inspect_shards, open_finished

    indexes = [open_finished(location) for location in dict.fromkeys(shards)]
    for index in indexes:
        check_shards(index, every_byte=verify)
    facts = inspect_shards(indexes, vocabulary, limits)
    report = json.dumps(facts) if as_json else describe(facts, in_full=in_full)
    print_result(report)
