"""Measure a model's speech against a corpus: error rates, distances and speaker similarity."""

import argparse

from tts_ds.cli.ranks import add_nproc, ranks_to_start
from tts_ds.evaluation.options import Options, add_options
from tts_ds.launch import run_ranks


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_options(parser)
    add_nproc(parser)


def run(arguments: argparse.Namespace) -> int:
    options = Options.of(arguments)
    if (ranks := ranks_to_start(arguments.nproc)) > 1:
        return run_ranks(["-m", "tts_ds.evaluation", *options.words()], ranks)

    from tts_ds.evaluation.steps import evaluate

    evaluate(options)
    return 0
