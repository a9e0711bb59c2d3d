"""One rank of `score`: `deepspeed --module tts_ds.score SHARDS`, or the same under any launcher."""

from tts_ds.distributed.launcher import exit_after, options_from, rank_parser
from tts_ds.score.options import Options, add_options
from tts_ds.score.run import score
from tts_ds.utils.console import exit_status

if __name__ == "__main__":
    add_options(parser := rank_parser("tts_ds.score"))
    exit_after(lambda: exit_status(lambda: score(options_from(Options, parser.parse_args()))))
