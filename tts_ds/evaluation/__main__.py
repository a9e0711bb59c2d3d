"""One rank of an evaluation: `deepspeed --module tts_ds.evaluation RUN CORPUS`, or the same under any launcher."""

from collections.abc import Sequence

from tts_ds.console import exit_status
from tts_ds.evaluation.options import Options, add_options
from tts_ds.launch import exit_after, rank_parser


def main(words: Sequence[str] | None = None) -> int:
    parser = rank_parser("tts_ds.evaluation")
    add_options(parser)
    arguments = parser.parse_args(words)

    from tts_ds.evaluation.steps import evaluate

    return exit_status(lambda: evaluate(Options.of(arguments)))


if __name__ == "__main__":
    exit_after(main)
