"""One rank of an evaluation: `deepspeed --module tts_ds.evaluation RUN CORPUS`, or the same under any launcher."""

import argparse
import sys

from tts_ds.console import exit_status
from tts_ds.evaluation.options import Options, add_options


def main() -> int:
    parser = argparse.ArgumentParser(prog="deepspeed --module tts_ds.evaluation")
    add_options(parser)
    # The deepspeed launcher passes this, and sets LOCAL_RANK too.
    parser.add_argument("--local_rank", "--local-rank", help=argparse.SUPPRESS)
    arguments = parser.parse_args()

    from tts_ds.evaluation.steps import evaluate

    return exit_status(lambda: evaluate(Options.of(arguments)))


if __name__ == "__main__":
    sys.exit(main())
