"""Runs one rank of `tts-ds audit` under any launcher: `deepspeed --module tts_ds.audit RUN`."""

from tts_ds.cli.ranks import BATCH_COMMANDS

if __name__ == "__main__":
    BATCH_COMMANDS["audit"].run_as_rank()
