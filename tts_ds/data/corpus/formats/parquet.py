"""Hugging Face Parquet: a text column, and an `audio` column of `bytes` and `path`. Read a row group at a time."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path
from typing import Any

from tts_ds.audio.decode import AudioError
from tts_ds.data.corpus.entry import SPLIT_COLUMNS, Entry, entry_of
from tts_ds.data.corpus.parsing.columns import TEXT_ROLES, Columns, plain_name, roles_by_name
from tts_ds.data.corpus.parsing.folders import Folder
from tts_ds.errors import UserError

# As in 20130114-0900-PLENARY-1-en_20130114-17:12:30_0.
_VOXPOPULI_ID = re.compile(r"-([a-z]{2})_\d{8}-")


@dataclass(frozen=True)
class Cell:
    """A pointer to the cell of a Parquet file that holds one clip's audio."""

    path: Path
    column: str
    group: int
    row_in_group: int
    # Rows need not have a path, nor one of their own, so the row's number names the clip.
    source: str

    def read(self) -> bytes | None:
        import pyarrow as pa

        try:
            cells = _row_group(self.path, self.path.stat().st_mtime_ns, self.column, self.group)
        except (OSError, pa.ArrowException) as error:
            raise AudioError("unreadable_audio", f"its row group cannot be read ({error})") from error
        value = cells[self.row_in_group].as_py()
        return value["bytes"] if isinstance(value, dict) else value


def lists_in(folder: Folder, encoding: str | None) -> list[Path]:
    return folder.ending_in(".parquet")


def read(path: Path, encoding: str | None) -> Iterator[Entry]:
    import pyarrow as pa  # slow to load, and most corpora never need it
    import pyarrow.parquet as pq

    try:
        with path.open("rb") as file:
            yield from _entries(path, pq.ParquetFile(file))
    except (OSError, UnicodeError, pa.ArrowException) as error:
        raise UserError(
            f"{path} is not a whole Parquet file ({error}). Fetch it again, with Git LFS if it is from a repository."
        ) from error


def _entries(path: Path, file: Any) -> Iterator[Entry]:
    import pyarrow as pa

    audio, columns = _columns(path, file.schema_arrow)
    names = file.schema_arrow.names
    labels = {role: labels for role, name in columns.items() if (labels := _class_labels(file.schema_arrow, name))}
    used = columns | {"audio": audio or columns["audio"]}
    shown = Columns(used, tuple(name for name in names if name not in used.values()))
    if "audio_id" in names:
        columns = columns | {"id": "audio_id"}
    kinds = {name: file.schema_arrow.field(name).type for name in shown.unused if names.count(name) == 1}
    numeric = [
        name
        for name, kind in kinds.items()
        if pa.types.is_integer(kind) or pa.types.is_floating(kind) or kind == pa.bool_()
    ]
    extra = [name for name in kinds if name in numeric or plain_name(name) in SPLIT_COLUMNS]
    folder, number = path.parent, 0
    for group in range(file.num_row_groups):
        table = file.read_row_group(group, list(columns.values()), use_threads=False).flatten()
        values = [table[name].to_pylist() for name in columns.values()]
        others = file.read_row_group(group, extra, use_threads=False).to_pylist() if extra else None
        for index, row in enumerate(zip(*values, strict=True)):
            number += 1
            fields = {role: _as_text(value) for role, value in zip(columns, row, strict=True)}
            fields |= {role: known.get(fields[role], "") for role, known in labels.items()}
            if fields.get("language", "").isdigit():
                # A copy has lost the names of its class labels.
                found = _VOXPOPULI_ID.search(fields.get("id") or fields.get("audio", ""))
                fields["language"] = found[1] if found else ""
            source = f"{path.name}#row={number}"
            entry = entry_of(
                number,
                folder,
                fields | {"audio": fields.get("audio") or source},
                shown,
                others[index] if others else None,
            )
            cell = Cell(path, audio, group, index, source) if audio else None
            yield replace(entry, packed=cell, origin=f"{path.name}, row {number}")


def _columns(path: Path, schema: Any) -> tuple[str, dict[str, str]]:
    """Return the name of the column with the audio's bytes, which is empty if there is none, and each role's column."""
    import pyarrow as pa

    def parts(field: Any) -> list[str]:
        return [part.name for part in field.type] if pa.types.is_struct(field.type) else []

    binary = (pa.binary(), pa.large_binary())
    packed = {field.name: parts(field) for field in schema if "bytes" in parts(field) or field.type in binary}
    plain = [field.name for field in schema if not pa.types.is_nested(field.type) and field.name not in packed]
    roles = {role: plain[index] for role, index in roles_by_name(plain).items()}
    columns = {role: name for role, name in roles.items() if role != "audio"}
    named = roles_by_name(list(packed)).get("audio", 0 if len(packed) == 1 else None)
    audio = "" if named is None else list(packed)[named]
    if "path" in packed.get(audio, ()):
        columns["audio"] = f"{audio}.path"
    elif not packed and roles.get("audio", "id").lower() != "id":
        columns["audio"] = roles["audio"]
    if not columns.keys() & TEXT_ROLES or not (audio or "audio" in columns):
        raise UserError(
            f"{path} has the columns {', '.join(schema.names)[:300]}. It needs one named text, transcription or "
            "sentence, and one named audio that holds files as bytes and path."
        )
    return audio, columns


def _class_labels(schema: Any, column: str) -> dict[str, str]:
    """Return the names of a column's classes by their numbers.

    The `datasets` library stores a class as a number, and the names in the file's metadata.
    """
    try:
        names = json.loads(schema.metadata[b"huggingface"])["info"]["features"][column]["names"]
        return {str(number): str(name) for number, name in enumerate(names)}
    except (LookupError, TypeError, ValueError, RecursionError):
        return {}


def _as_text(value: object) -> str:
    """Return a cell's value as text.

    pandas writes NaN for a missing value, and then a column of whole numbers as floats, and both are undone.
    """
    if value is None or value != value:
        return ""
    return str(int(value) if isinstance(value, float) and value.is_integer() else value)


@lru_cache(maxsize=1)
def _row_group(path: Path, modified: int, column: str, group: int) -> Any:
    """Return one column of a row group. The last one is cached, since a shard's clips are neighbours."""
    import pyarrow.parquet as pq

    with path.open("rb") as file:
        return pq.ParquetFile(file).read_row_group(group, [column], use_threads=False)[column]
