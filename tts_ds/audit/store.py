"""The folder in which the audit of transcripts keeps its work.

    RUN/audit/update-00001000-KEY/   KEY is a hash of the checkpoint's state, the shards' fingerprints and the sample
      audit.json                     the Manifest, with the format version
      chunks/00000000.jsonl          the ScoredClips of one chunk, worst first
      ranked.jsonl                   all chunks merged; an audit without it is unfinished
      ranking.tsv  suspects.txt      see results.py

A line is the fields of a ScoredClip, as a JSON array. Every file appears whole or not at all.
"""

import dataclasses
import hashlib
import json
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, Self

from tts_ds.audit.corpus import AuditedCorpus
from tts_ds.data.format import storage
from tts_ds.errors import UserError, check_version
from tts_ds.jobs.work_folder import WorkFolder
from tts_ds.runs.checkpoint import STATE_FILE, Checkpoint
from tts_ds.runs.folder import RunFolder
from tts_ds.utils import documents
from tts_ds.utils.files import user_path

# Scores of different versions must not meet in one ranking, so a change to the score raises this too.
# Version 2 added the cheap pass and the sample.
FORMAT_VERSION = 2
CHUNK_ROWS = 512
_MANIFEST_FILE = "audit.json"


class ScoredClip(NamedTuple):
    """A row of the audit's ranking: a clip, and the score of how badly its transcript fits its audio."""

    score: float
    # The scores by the decoder alone and by the aligner alone.
    decoder: float
    aligner: float | None
    # The run's name for the clip's dataset.
    corpus: str
    # The audio's path in its corpus.
    source: str
    text: str
    seconds: float
    held_out: bool

    def to_line(self) -> bytes:
        return json.dumps(self, ensure_ascii=False).encode(errors="backslashreplace") + b"\n"


def score_in(line: bytes) -> float:
    """Return the score in a stored line, without parsing the rest of it."""
    return float(line[1 : line.index(b",")])


@dataclass(frozen=True)
class Manifest:
    """The content of audit.json: the checkpoint, shards and settings with which `tts-ds audit` scores transcripts."""

    # The name of the checkpoint's folder.
    checkpoint: str
    checkpoint_hash: str
    fingerprints: dict[str, str]
    chunk_rows: int
    # The precision of the model that scores every chunk.
    precision: str = "fp32"
    # The size of the sample, or None for all clips.
    sample: int | None = None
    version: int = FORMAT_VERSION

    def folder_name(self, update: int) -> str:
        """Return the name of the folder of this audit of transcripts, from the update and a hash of its inputs."""
        identity = [self.checkpoint_hash, self.fingerprints, self.version]
        if self.sample:
            identity.append(self.sample)
        return f"update-{update:08d}-{hashlib.sha256(json.dumps(identity).encode()).hexdigest()[:8]}"


class _ChunkFolder(WorkFolder):
    def record(self, part: int) -> str:
        """Return the path of the file with the scores of one chunk of clips. Its name has eight digits."""
        return storage.joined(self.location, f"{part:08d}.{self.extension}")


@dataclass(frozen=True)
class AuditFolder:
    """The folder in which an audit of transcripts keeps its work, with the checkpoint that it scores with."""

    path: Path
    checkpoint: Path
    manifest: Manifest

    @classmethod
    def open(
        cls,
        given: Path,
        checkpoint: Checkpoint,
        corpus: AuditedCorpus,
        chunk_rows: int = CHUNK_ROWS,
        precision: str = "fp32",
    ) -> Self:
        """Open the checkpoint's audit of the corpus's transcripts, or begin it.

        `given` is the path that the user typed. If that is a run, an unfinished audit of an older checkpoint is opened
        instead. `chunk_rows` and `precision` apply only to a new audit.
        """
        is_in_a_run = checkpoint.path.resolve().parent.name == RunFolder(given).checkpoints.name
        was_named = checkpoint.path == user_path(given)
        run = RunFolder(checkpoint.path.resolve().parents[1] if was_named and is_in_a_run else given)
        if not was_named:
            for found in sorted(run.path.glob(f"audit/*/{_MANIFEST_FILE}"), reverse=True):
                store = cls._read(found.parent, run.checkpoints)
                if store._can_go_on_with(corpus):
                    return store
        name, checkpoint_hash = checkpoint.path.resolve().name, _hash_of(checkpoint.path)
        manifest = Manifest(name, checkpoint_hash, corpus.fingerprints, chunk_rows, precision, corpus.sample)
        for version in range(FORMAT_VERSION, 0, -1):
            path = run.path / "audit" / dataclasses.replace(manifest, version=version).folder_name(checkpoint.update)
            if (path / _MANIFEST_FILE).exists():
                break
        else:
            path = run.path / "audit" / manifest.folder_name(checkpoint.update)
            storage.write(str(path / _MANIFEST_FILE), json.dumps(dataclasses.asdict(manifest), indent=1).encode())
        return dataclasses.replace(cls._read(path, run.checkpoints), checkpoint=checkpoint.path)

    @property
    def ranked(self) -> Path:
        """The file of all scored clips, worst first."""
        return self.path / "ranked.jsonl"

    @property
    def chunks(self) -> WorkFolder:
        """The folder with a file for each chunk of clips whose transcripts have been scored."""
        return _ChunkFolder(str(self.path / "chunks"), "jsonl")

    def ranked_clips(self) -> Iterator[ScoredClip]:
        """Yield the clips of a finished audit of transcripts, worst first."""
        with self.reading(), self.ranked.open("rb") as file:
            yield from (ScoredClip(*json.loads(line)) for line in file)

    @contextmanager
    def reading(self) -> Iterator[None]:
        """Turn the errors of a missing or malformed file into a message that the audit's folder is damaged."""
        try:
            yield
        except (ValueError, TypeError, FileNotFoundError) as error:
            raise _damaged(self.path, error) from error

    @classmethod
    def _read(cls, path: Path, checkpoints: Path) -> Self:
        try:
            fields = documents.read_json(path / _MANIFEST_FILE)
            check_version(path, fields["version"], FORMAT_VERSION)
            if fields["version"] not in range(1, FORMAT_VERSION + 1):
                raise ValueError(f"there is no version {fields['version']}")
            return cls(path, checkpoints / Path(fields["checkpoint"]).name, Manifest(**fields))
        except (OSError, ValueError, KeyError, TypeError) as error:
            raise _damaged(path, repr(error)) from error

    def _can_go_on_with(self, corpus: AuditedCorpus) -> bool:
        """Return whether this is an unfinished audit of these clips' transcripts, whose checkpoint is still there."""
        return (
            (self.manifest.fingerprints, self.manifest.sample) == (corpus.fingerprints, corpus.sample)
            and not self.ranked.exists()
            and (self.checkpoint / STATE_FILE).exists()
            and _hash_of(self.checkpoint) == self.manifest.checkpoint_hash
        )


@contextmanager
def temporary_for(path: Path) -> Iterator[Path]:
    """Yield a temporary name beside a path, for a file that is too large to build in memory, and remove it after."""
    temporary = path.with_name(f".{path.name}.{uuid.uuid4().hex}.tmp")
    try:
        try:
            yield temporary
        finally:
            temporary.unlink(missing_ok=True)
    except OSError as error:
        raise UserError(
            f"{path} cannot be written ({error}). Make room or allow writing there, and start the audit again."
        ) from error


def _hash_of(checkpoint: Path) -> str:
    return hashlib.sha256((checkpoint / STATE_FILE).read_bytes()).hexdigest()


def _damaged(path: Path, cause: object) -> UserError:
    return UserError(f"The audit in {path} is damaged ({cause}). Move that folder out of {path.parent} to start anew.")
