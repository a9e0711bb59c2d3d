"""Runs one rank of `tts-ds encode` under any launcher: `deepspeed --module tts_ds.encode SHARDS --codec NAME`."""

from tts_ds.cli.ranks import BATCH_COMMANDS

if __name__ == "__main__":
    BATCH_COMMANDS["encode"].run_as_rank()
