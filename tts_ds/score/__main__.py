"""Runs one rank of `tts-ds score` under any launcher: `deepspeed --module tts_ds.score SHARDS`."""

from tts_ds.cli.ranks import BATCH_COMMANDS

if __name__ == "__main__":
    BATCH_COMMANDS["score"].run_as_rank()
