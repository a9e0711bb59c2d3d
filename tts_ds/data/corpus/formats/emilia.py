"""Emilia's raw release: `EN/EN_B00000.jsonl`, with `wav`, `text`, `speaker`, `language` and `dnsmos`, by its audio."""

import re
from pathlib import Path

from tts_ds.data.corpus.parsing.folders import Folder
from tts_ds.data.corpus.parsing.json_lines import read_json_lines as read

__all__ = ["lists_in", "read"]

_NAME = re.compile(r"[A-Z]{2}[-_]B\d+\.jsonl")


def lists_in(folder: Folder, encoding: str | None) -> list[Path]:
    return [folder.path / name for name in folder.files if _NAME.fullmatch(name)]
