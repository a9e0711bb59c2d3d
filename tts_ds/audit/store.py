"""Where an audit keeps its work.

    RUN/audit/update-00001000-KEY/   KEY is a hash of the checkpoint's state and the shards' fingerprints
      audit.json                     the Manifest, with the format version
      chunks/00000000.jsonl          the ScoredClips of a fixed stretch of index rows, worst first
      ranked.jsonl                   all chunks merged; an audit without it is unfinished
      ranking.tsv  suspects.txt      see results.py

A line is the fields of a ScoredClip, as a JSON array. Every file appears whole or not at all.
"""

import dataclasses
import hashlib
import json
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, Self

from tts_ds.audit.corpus import Corpus
from tts_ds.errors import UserError, check_version
from tts_ds.runs.checkpoint import STATE_FILE, Checkpoint
from tts_ds.runs.folder import RunFolder
from tts_ds.utils import documents, files
from tts_ds.utils.files import user_path

# Scores of different versions must not meet in one ranking, so a change to the score raises this too.
FORMAT_VERSION = 1
CHUNK_ROWS = 512
_MANIFEST_FILE = "audit.json"


class ScoredClip(NamedTuple):
    score: float
    decoder: float
    aligner: float | None
    corpus: str  # the name of its data source
    source: str
    text: str
    seconds: float
    held_out: bool

    def to_line(self) -> bytes:
        return json.dumps(self, ensure_ascii=False).encode(errors="backslashreplace") + b"\n"


def score_in(line: bytes) -> float:
    return float(line[1 : line.index(b",")])


@dataclass(frozen=True)
class Manifest:
    checkpoint: str  # the name of its folder
    checkpoint_hash: str
    fingerprints: dict[str, str]
    chunk_rows: int
    # Of the model that scores every chunk.
    precision: str = "fp32"
    version: int = FORMAT_VERSION


@dataclass(frozen=True)
class Chunk:
    source: int  # a place in Corpus.sources
    rows: range
    path: Path


@dataclass(frozen=True)
class Store:
    path: Path
    checkpoint: Path
    manifest: Manifest

    @classmethod
    def open(
        cls, given: Path, checkpoint: Checkpoint, corpus: Corpus, chunk_rows: int = CHUNK_ROWS, precision: str = "fp32"
    ) -> Self:
        """The audit of `checkpoint`. If a run was `given`, an unfinished audit of an older one comes first.

        `precision` is for a new audit. One that has begun keeps its own.
        """
        is_in_a_run = checkpoint.path.resolve().parent.name == RunFolder(given).checkpoints.name
        was_named = checkpoint.path == user_path(given)
        run = RunFolder(checkpoint.path.resolve().parents[1] if was_named and is_in_a_run else given)
        for found in () if was_named else sorted(run.path.glob(f"audit/*/{_MANIFEST_FILE}"), reverse=True):
            store = cls._read(found.parent, run.checkpoints)
            if store._can_go_on_with(corpus):
                return store
        name = checkpoint.path.resolve().name
        manifest = Manifest(name, _hash_of(checkpoint.path), corpus.fingerprints, chunk_rows, precision)
        key = hashlib.sha256(json.dumps([manifest.checkpoint_hash, manifest.fingerprints, FORMAT_VERSION]).encode())
        path = run.path / "audit" / f"update-{checkpoint.update:08d}-{key.hexdigest()[:8]}"
        if not (path / _MANIFEST_FILE).exists():
            write_new(path / _MANIFEST_FILE, [json.dumps(dataclasses.asdict(manifest), indent=1).encode()])
        return dataclasses.replace(cls._read(path, run.checkpoints), checkpoint=checkpoint.path)

    @property
    def ranked(self) -> Path:
        return self.path / "ranked.jsonl"

    def chunks(self, corpus: Corpus) -> list[Chunk]:
        """Even stretches, so that the last of a source is not left with too few texts to draw negatives from."""
        chunks: list[Chunk] = []
        for number, source in enumerate(corpus.sources):
            clips = len(source.index)
            count = -(-clips // self.manifest.chunk_rows)
            for place in range(count):
                rows = range(place * clips // count, (place + 1) * clips // count)
                chunks.append(Chunk(number, rows, self.path / "chunks" / f"{len(chunks):08d}.jsonl"))
        return chunks

    def ranked_clips(self) -> Iterator[ScoredClip]:
        with self.reading(), self.ranked.open("rb") as file:
            yield from (ScoredClip(*json.loads(line)) for line in file)

    @contextmanager
    def reading(self) -> Iterator[None]:
        try:
            yield
        except (ValueError, TypeError, FileNotFoundError) as error:
            raise _damaged(self.path, error) from error

    @classmethod
    def _read(cls, path: Path, checkpoints: Path) -> Self:
        try:
            fields = documents.read_json(path / _MANIFEST_FILE)
            check_version(path, fields["version"], FORMAT_VERSION)
            return cls(path, checkpoints / Path(fields["checkpoint"]).name, Manifest(**fields))
        except (OSError, ValueError, KeyError, TypeError) as error:
            raise _damaged(path, repr(error)) from error

    def _can_go_on_with(self, corpus: Corpus) -> bool:
        return (
            (self.manifest.version, self.manifest.fingerprints) == (FORMAT_VERSION, corpus.fingerprints)
            and not self.ranked.exists()
            and (self.checkpoint / STATE_FILE).exists()
            and _hash_of(self.checkpoint) == self.manifest.checkpoint_hash
        )


@contextmanager
def temporary_for(path: Path) -> Iterator[Path]:
    """A name beside `path` that no rank on any node shares."""
    temporary = path.with_name(f".{path.name}.{uuid.uuid4().hex}.tmp")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            yield temporary
        finally:
            temporary.unlink(missing_ok=True)
    except OSError as error:
        raise UserError(
            f"{path} cannot be written ({error}). Make room or allow writing there, and start the audit again."
        ) from error


def write_new(path: Path, lines: Iterable[bytes]) -> None:
    with temporary_for(path) as temporary:
        with temporary.open("wb") as file:
            file.writelines(lines)
        files.publish(temporary, path)


def _hash_of(checkpoint: Path) -> str:
    return hashlib.sha256((checkpoint / STATE_FILE).read_bytes()).hexdigest()


def _damaged(path: Path, cause: object) -> UserError:
    return UserError(f"The audit in {path} is damaged ({cause}). Move that folder out of {path.parent} to start anew.")
