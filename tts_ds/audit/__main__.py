"""One rank of an audit: `deepspeed --module tts_ds.audit RUN`, or the same under any other launcher."""

from collections.abc import Sequence

from tts_ds.audit.options import Options, add_options
from tts_ds.console import exit_status
from tts_ds.launch import exit_after, rank_parser


def main(words: Sequence[str] | None = None) -> int:
    parser = rank_parser("tts_ds.audit")
    add_options(parser)
    arguments = parser.parse_args(words)

    from tts_ds.audit.steps import audit

    return exit_status(lambda: audit(Options.of(arguments)))


if __name__ == "__main__":
    exit_after(main)
