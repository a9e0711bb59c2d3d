"""The `tts-ds` command.

A subcommand is a module with `add_arguments` and `run`, or an entry of the table in ranks.py. It imports torch only
inside `run`, so that `--help` and usage errors answer at once.
"""

import argparse
import importlib
import sys
from collections.abc import Sequence

from tts_ds.cli.ranks import BATCH_COMMANDS
from tts_ds.utils.console import exit_status
from tts_ds.utils.startup import limit_spinning

COMMANDS = (
    "demo", "segment", "prepare", "score", "inspect", "encode", "doctor", "train", "status", "report", "audit",
    "eval", "export", "synth", "serve", "tokenize", "f5", "templates",
)  # fmt: skip


def build_parser() -> argparse.ArgumentParser:
    """Return the parser of `tts-ds`, with all its subcommands."""
    top = argparse.ArgumentParser(prog="tts-ds", description="Text-to-speech pretraining on DeepSpeed.")
    commands = top.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name in COMMANDS:
        if name in BATCH_COMMANDS:
            batch = BATCH_COMMANDS[name]
            summary, add_arguments, run = batch.summary, batch.add_arguments, batch.run
        else:
            module = importlib.import_module(f"tts_ds.cli.{name}")
            summary, add_arguments, run = module.__doc__ or "", module.add_arguments, module.run
        parser = commands.add_parser(name, help=summary, description=summary)
        add_arguments(parser)
        parser.set_defaults(_run=run)
    return top


def main(argv: Sequence[str] | None = None) -> int:
    """Run `tts-ds` with these arguments, or with those of the process, and return its exit status."""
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
