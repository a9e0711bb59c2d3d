"""Runs one rank of `tts-ds segment` under any launcher: `deepspeed --module tts_ds.segment RECORDINGS CORPUS`."""

from tts_ds.cli.ranks import BATCH_COMMANDS

if __name__ == "__main__":
    BATCH_COMMANDS["segment"].run_as_rank()
