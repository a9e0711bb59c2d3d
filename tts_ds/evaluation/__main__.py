"""Runs one rank of `tts-ds eval` under any launcher: `deepspeed --module tts_ds.evaluation RUN CORPUS`."""

from tts_ds.cli.ranks import BATCH_COMMANDS

if __name__ == "__main__":
    BATCH_COMMANDS["eval"].run_as_rank()
