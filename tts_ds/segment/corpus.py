"""The folder that `segment` writes. Any number of processes may do so at once.

CORPUS/
  segments.jsonl   a line for each clip, which points into its recording
  dropped.jsonl    a line for each stretch or recording that gave none, with the reason
  segments.html    some of each, to listen to
  .segment/
    corpus.json    the format version, RECORDINGS, and the checksum of segments.jsonl as it was written
    HASH.json      one recording's lines. HASH is of its name, its files' stamps and the options.
"""

import hashlib
import json
import time
import uuid
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from tts_ds.errors import UserError, check_version
from tts_ds.segment.inputs import Input
from tts_ds.segment.options import Options
from tts_ds.segment.recording import Line, Result
from tts_ds.utils import documents, files, rng
from tts_ds.utils.console import log

FORMAT_VERSION = 1
SEGMENTS_FILE, DROPPED_FILE, PAGE_FILE = "segments.jsonl", "dropped.jsonl", "segments.html"
# Faults of the machine or of the moment, which the next command tries again.
_PASSING = ("failed", "unreadable_language", "unreadable_text", "unreadable_audio", "missing_audio")


@dataclass
class Totals:
    clips: int = 0
    seconds: float = 0.0
    model_labelled: int = 0
    dropped: Counter[str] = field(default_factory=Counter)
    dropped_seconds: float = 0.0


class CorpusFolder:
    def __init__(self, options: Options, inputs: Sequence[Input]) -> None:
        self.path = files.user_path(options.corpus)
        self._work = self.path / ".segment"
        self._description = self._work / "corpus.json"
        self._records = [self._work / f"{_key(each, options):016x}.json" for each in inputs]
        self._recordings = files.user_path(options.recordings).resolve()
        self._failed_before = [_failed_at(path) for path in self._records]

    def open(self) -> None:
        try:
            if (
                not self._work.is_dir()
                and self.path.exists()
                and any(each != self._work for each in self.path.iterdir())
            ):
                raise UserError(f"{self.path} holds other files, and `segment` overwrites nothing. Give a new folder.")
            self._work.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise UserError(f"{self.path} cannot be written ({error.strerror}). Give another folder.") from error
        described = self._described()
        check_version(self.path, described.get("version", FORMAT_VERSION), FORMAT_VERSION)
        # Recordings that have moved are cut again.
        if (earlier := Path(described.get("recordings", self._recordings))) != self._recordings and earlier.exists():
            raise UserError(
                f"{self.path} holds the clips of {earlier}, which would be lost. Give another folder, "
                "or start a corpus from one folder that holds, or links to, all the recordings."
            )

    def is_done(self, number: int) -> bool:
        """One that failed before this command began is not."""
        path = self._records[number]
        return path.exists() or _failed_at(path) != self._failed_before[number]

    def finished(self) -> set[int]:
        return set(filter(self.is_done, range(len(self._records))))

    def is_whole(self) -> bool:
        return all(path.exists() or path.with_suffix(".failed").exists() for path in self._records)

    def store(self, number: int, result: Result) -> None:
        may_pass = any(line["reason"] in _PASSING for line in result.dropped)
        path = self._records[number].with_suffix(".failed" if may_pass else ".json")
        try:
            files.write_atomically(path, json.dumps(vars(result)))
        except OSError as error:
            raise UserError(
                f"{self.path} cannot be written ({error.strerror}). Make room, and run this again."
            ) from error

    def results(self) -> Iterator[Result]:
        for path in self._records:
            path = path if path.exists() else path.with_suffix(".failed")
            try:
                yield Result(**json.loads(path.read_bytes()))
            except (OSError, ValueError, TypeError) as error:
                raise UserError(f"{path} is damaged ({error}). Delete it, and run this again.") from error

    def merge(self) -> Totals:
        totals, final = Totals(), [self.path / name for name in (SEGMENTS_FILE, DROPPED_FILE)]
        temporary = [self._work / f"{uuid.uuid4().hex}.tmp" for _ in final]
        with temporary[0].open("wb") as kept, temporary[1].open("wb") as dropped:
            for result in self.results():
                kept.writelines(map(_encoded, result.clips))
                dropped.writelines(map(_encoded, result.dropped))
                totals.clips += len(result.clips)
                totals.seconds += sum(map(_seconds, result.clips))
                totals.model_labelled += sum(line["model_labelled"] for line in result.clips)
                totals.dropped.update(line["reason"] for line in result.dropped)
                totals.dropped_seconds += sum(map(_seconds, result.dropped))
        checksum = _checksum(temporary[0])
        if final[0].exists() and _checksum(final[0]) not in (checksum, self._described().get("checksum")):
            saved = final[0].replace(self.path / f"{SEGMENTS_FILE}.edited-{time.time_ns()}")
            log.warning(f"{final[0]} had been edited, and is written anew. Yours is now {saved}.")
        for pair in zip(temporary, final, strict=True):
            files.publish(*pair)
        described = {"version": FORMAT_VERSION, "recordings": str(self._recordings), "checksum": checksum}
        files.write_atomically(self._description, json.dumps(described))
        return totals

    def _described(self) -> Line:
        try:
            return documents.read_json(self._description) if self._description.exists() else {}
        except (OSError, ValueError) as error:
            raise UserError(f"{self._description} is damaged ({error}). Delete it, and run this again.") from error


def _key(source: Input, options: Options) -> int:
    settings: tuple[str | None, ...] = (options.aligner, options.encoding) if source.texts else (options.asr,)
    settings += options.declared_tags() if source.texts else ()
    texts = [path.name for path, _ in source.texts]
    return rng.key_of(repr((str(source.path), source.name, texts, source.stamp(), options.language, settings)))


def _failed_at(record: Path) -> int | None:
    failed = record.with_suffix(".failed")
    return failed.stat().st_mtime_ns if failed.exists() else None


def _encoded(line: Line) -> bytes:
    return (json.dumps(line, ensure_ascii=False) + "\n").encode(errors="backslashreplace")


def _seconds(line: Line) -> float:
    return line.get("end", 0) - line.get("start", 0)


def _checksum(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
