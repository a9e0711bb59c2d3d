"""GigaSpeech: one JSON file of `audios`, each with a `path` and `segments`. It has gigabytes, and is streamed."""

import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from tts_ds.data.corpus.entry import Entry, entry_of
from tts_ds.data.corpus.parsing.folders import Folder
from tts_ds.data.corpus.parsing.json_lines import as_strings
from tts_ds.errors import UserError

_START = re.compile(rb'\s*\{.*"audios"\s*:\s*\[', re.DOTALL)
_HEAD_BYTES = 4096
_MOST_FILES_TRIED = 20
_EVALUATION_SUBSETS = ("{DEV}", "{TEST}")


def lists_in(folder: Folder, encoding: str | None) -> list[Path]:
    return [path for path in folder.ending_in(".json")[:_MOST_FILES_TRIED] if _starts_like_it(path)]


def read(path: Path, encoding: str | None) -> Iterator[Entry]:
    import ijson

    number = 0
    try:
        with path.open("rb") as file:
            for recording in ijson.items(file, "audios.item"):
                for segment in recording.get("segments") or ():
                    number += 1
                    yield _entry(number, path, recording, segment)
    except (ijson.JSONError, AttributeError, TypeError, UnicodeError) as error:
        raise UserError(f"{path} is cut off or damaged after segment {number}. Fetch it again.") from error


def _starts_like_it(path: Path) -> bool:
    try:
        with path.open("rb") as file:
            return bool(_START.match(file.read(_HEAD_BYTES)))
    except OSError:
        return False


def _entry(number: int, path: Path, recording: dict[str, Any], segment: dict[str, Any]) -> Entry:
    fields = {"audio": recording.get("path"), "speaker": segment.get("speaker"), "language": "en"}
    fields["text"] = segment.get("text_tn") or segment.get("text_raw")
    fields |= {"start": str(segment.get("begin_time")), "end": str(segment.get("end_time"))}
    entry = replace(entry_of(number, path.parent, as_strings(fields)), origin=f"{path.name}, segment {number}")
    # The dev and test segments share the file with the rest, so a user has no other way to keep them out of training.
    if (subsets := segment.get("subsets")) and all(subset in _EVALUATION_SUBSETS for subset in subsets):
        return replace(entry, problem=f"it is in {subsets[0]}", reason="evaluation_subset")
    return entry
