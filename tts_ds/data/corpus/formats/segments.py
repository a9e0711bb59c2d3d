"""What `tts-ds segment` writes: `segments.jsonl`, whose lines point into long recordings."""

from pathlib import Path

from tts_ds.data.corpus.parsing.folders import Folder
from tts_ds.data.corpus.parsing.json_lines import read_json_lines as read

__all__ = ["lists_in", "read"]


def lists_in(folder: Folder, encoding: str | None) -> list[Path]:
    return folder.named("segments.jsonl")
