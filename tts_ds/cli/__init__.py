"""The `tts-ds` command. Each subcommand is a module with `add_arguments` and `run`.

They import torch inside `run`, so that `--help` and usage errors answer at once.
"""

import argparse
import importlib
import sys
from collections.abc import Sequence

from tts_ds.utils.console import exit_status
from tts_ds.utils.startup import limit_spinning

COMMANDS = (
    "demo", "segment", "prepare", "score", "inspect", "encode", "doctor", "train", "status", "report", "audit",
    "eval", "export", "synth", "tokenize", "f5", "templates",
)  # fmt: skip


def build_parser() -> argparse.ArgumentParser:
    top = argparse.ArgumentParser(prog="tts-ds", description="Text-to-speech pretraining on DeepSpeed.")
    commands = top.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name in COMMANDS:
        module = importlib.import_module(f"tts_ds.cli.{name}")
        parser = commands.add_parser(name, help=module.__doc__, description=module.__doc__)
        module.add_arguments(parser)
        parser.set_defaults(_run=module.run)
    return top


def main(argv: Sequence[str] | None = None) -> int:
    limit_spinning()
    top = build_parser()
    arguments, extra = top.parse_known_args(argv)
    arguments.argv = (sys.argv[1:] if argv is None else argv)[1:]
    # argparse stops collecting KEY=VALUE at the first flag, but people put flags anywhere.
    if extra and hasattr(arguments, "overrides") and not any(word.startswith("-") for word in extra):
        arguments.overrides += extra
    elif extra:
        top.error(f"unrecognized arguments: {' '.join(extra)}")
    return exit_status(lambda: arguments._run(arguments))
