"""What a job tells its launch script: empty files in the folder that TTS_DS_LAUNCH_NOTES names.

Files, because appends from several nodes can overwrite each other. Their names are:

saved UPDATE          that checkpoint is whole
arrived NODE          a rank there has come as far as the rendezvous
suspect NODE BY       a rank on the node BY holds NODE responsible for the job's end
"""

import os
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

from tts_ds.distributed.env import is_local_main, node_name


def note_progress(update: int) -> None:
    if is_local_main():
        _note(f"saved {update}")


def note_arrival() -> None:
    _note(f"arrived {node_name()}")


def note_suspects(nodes: Collection[str]) -> None:
    """Only a failure that points to one node is noted."""
    if len(nodes) == 1:
        _note(f"suspect {min(nodes)} {node_name()}")


def _note(name: str) -> None:
    if folder := os.environ.get("TTS_DS_LAUNCH_NOTES"):
        with suppress(OSError):
            (Path(folder) / name).touch()
