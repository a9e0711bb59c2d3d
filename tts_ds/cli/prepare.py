"""Turn a corpus into shards to train on."""

import argparse
import dataclasses
import shlex
from pathlib import Path

from tts_ds.cli.inspect import show
from tts_ds.console import say


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("corpus", type=Path, metavar="CORPUS", help="a list of clips, or the folder that holds it")
    add("shards", type=Path, metavar="SHARDS", help="a new or empty folder")
    add("--sample-rate", type=int, metavar="HZ", help="default: the commonest in the corpus")
    add("--held-out", type=int, metavar="CLIPS", help="clips never trained on (default: one in 16, at most 256)")
    add("--min-seconds", type=float, metavar="S", help="skip shorter clips (default: 0.3)")
    add("--max-seconds", type=float, metavar="S", help="skip longer clips (default: 30)")
    add("--format", metavar="LAYOUT", help="pipe, ljspeech or audio-folder (default: recognised from the list)")
    add("--encoding", metavar="NAME", help="of the list, such as cp1252 (default: UTF-8 or UTF-16)")
    add("--workers", type=int, metavar="N", help="processes (default: one for each core)")
    add("--shard-clips", type=int, metavar="CLIPS", help="the most clips in a shard (default: 2000)")
    add("--json", action="store_true", help="print one JSON object")


def run(arguments: argparse.Namespace) -> None:
    from tts_ds.data.prepare import PrepareOptions, prepare

    flags = {field.name: getattr(arguments, field.name) for field in dataclasses.fields(PrepareOptions)}
    options = PrepareOptions(**{name: value for name, value in flags.items() if value is not None})
    prepare(arguments.corpus, arguments.shards, options)
    show(arguments.shards, as_json=arguments.json)
    say(f"Next: tts-ds train flow-tiny {shlex.quote(f'data.path={arguments.shards}')} run.dir=runs/first")
