"""Notes from a job to its launch script, as empty files in the folder that TTS_DS_LAUNCH_NOTES names.

They are separate files because appends from several nodes can overwrite each other. Their names are:

    saved UPDATE          the checkpoint of that update is complete
    arrived NODE          a rank on that node has reached the rendezvous
    suspect NODE BY       a rank on the node BY blames NODE for the job's end
"""

import os
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

from tts_ds.distributed.env import is_local_main, node_name


def note_progress(update: int) -> None:
    """Tell the launch script that the checkpoint of an update is complete."""
    if is_local_main():
        _note(f"saved {update}")


def note_arrival() -> None:
    """Tell the launch script that a rank on this node has reached the rendezvous."""
    _note(f"arrived {node_name()}")


def note_suspects(nodes: Collection[str]) -> None:
    """Tell the launch script which node a failure points to. Nothing is noted if it points to several."""
    if len(nodes) == 1:
        _note(f"suspect {min(nodes)} {node_name()}")


def _note(name: str) -> None:
    if folder := os.environ.get("TTS_DS_LAUNCH_NOTES"):
        with suppress(OSError):
            (Path(folder) / name).touch()
