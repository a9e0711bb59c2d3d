"""One rank of an audit: `deepspeed --module tts_ds.audit RUN`, or the same under any other launcher."""

import argparse
import sys

from tts_ds.audit.options import Options, add_options
from tts_ds.console import exit_status


def main() -> int:
    parser = argparse.ArgumentParser(prog="deepspeed --module tts_ds.audit")
    add_options(parser)
    # The deepspeed launcher passes this, and sets LOCAL_RANK too.
    parser.add_argument("--local_rank", "--local-rank", help=argparse.SUPPRESS)
    arguments = parser.parse_args()

    from tts_ds.audit.steps import audit

    return exit_status(lambda: audit(Options.of(arguments)))


if __name__ == "__main__":
    sys.exit(main())
