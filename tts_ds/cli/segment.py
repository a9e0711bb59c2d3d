"""Cut long recordings into clips, with their subtitles, their text, or that of Whisper."""

import argparse

from tts_ds.cli.ranks import add_nproc, ranks_to_start
from tts_ds.distributed.launcher import options_from, run_ranks
from tts_ds.segment.options import Options, add_options


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_options(parser)
    add_nproc(parser)


def run(arguments: argparse.Namespace) -> int:
    options = options_from(Options, arguments)
    if (ranks := ranks_to_start(arguments.nproc, arguments.device)) > 1:
        return run_ranks(["-m", "tts_ds.segment", *arguments.argv], ranks)

    from tts_ds.segment.run import segment

    segment(options)
    return 0
