"""One rank of `segment`: `deepspeed --module tts_ds.segment RECORDINGS CORPUS`, or the same under any launcher."""

from tts_ds.distributed.launcher import exit_after, options_from, rank_parser
from tts_ds.segment.options import Options, add_options
from tts_ds.segment.run import segment
from tts_ds.utils.console import exit_status

if __name__ == "__main__":
    add_options(parser := rank_parser("tts_ds.segment"))
    exit_after(lambda: exit_status(lambda: segment(options_from(Options, parser.parse_args()))))
