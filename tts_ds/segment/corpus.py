"""The folder that `segment` writes. Any number of processes may write to it at once.

CORPUS/
  segments.jsonl   a line for each clip, which points into its recording
  dropped.jsonl    a line for each stretch or recording that gave no clip, with the reason
  segments.html    some of both, to listen to
  .segment/
    corpus.json    the format version, RECORDINGS, and the checksum of segments.jsonl as it was written
    speakers.json  the name that each voice was given, so that it keeps it when the corpus grows
    HASH.json      one recording's result. HASH stands for its name, its files' sizes and times, and the options.
    HASH.failed    the same, for a recording that the next command tries again
    HASH.partial   the result so far, for a recording that is not finished
"""

import hashlib
import json
import time
import uuid
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from tts_ds.errors import UserError, check_version
from tts_ds.segment.inputs import Input
from tts_ds.segment.naming import Speaker, name_speakers
from tts_ds.segment.options import Options
from tts_ds.segment.result import Line, Result
from tts_ds.utils import documents, files, rng
from tts_ds.utils.console import log

# The results of version 1 have no voices to link, so their recordings are cut again.
FORMAT_VERSION = 2
SEGMENTS_FILE, DROPPED_FILE, PAGE_FILE = "segments.jsonl", "dropped.jsonl", "segments.html"
# Faults of the machine or of the moment, which the next command tries again.
_PASSING = ("failed", "unreadable_language", "unreadable_text", "unreadable_audio", "missing_audio")


@dataclass
class Totals:
    """The counts of the clips that `segment` has kept, and of what it dropped for each reason."""

    clips: int = 0
    seconds: float = 0.0
    model_labelled: int = 0
    speakers: set[str] = field(default_factory=set)
    dropped: Counter[str] = field(default_factory=Counter)
    dropped_seconds: float = 0.0

    def add(self, result: Result) -> None:
        self.clips += len(result.clips)
        self.seconds += sum(map(_seconds, result.clips))
        self.model_labelled += sum(line["model_labelled"] for line in result.clips)
        self.speakers.update(line["speaker"] for line in result.clips)
        self.dropped.update(line["reason"] for line in result.dropped)
        self.dropped_seconds += sum(map(_seconds, result.dropped))


class CorpusFolder:
    """Stores the clips cut from each recording, by its index in `inputs`, and merges them into the corpus's lists."""

    def __init__(self, options: Options, inputs: Sequence[Input]) -> None:
        self.path = files.user_path(options.corpus)
        self._work = self.path / ".segment"
        self._description, self._names = self._work / "corpus.json", self._work / "speakers.json"
        self._records = [self._work / f"{_key(recording, options):016x}.json" for recording in inputs]
        self._recordings = files.user_path(options.recordings).resolve()
        self._failed_before = [_failed_at(path) for path in self._records]
        self._by_folder = options.speaker_per_folder
        self._speakers: list[dict[str, Speaker]] = []

    def open(self) -> None:
        """Create the folder, or check that the one which is there may be continued."""
        try:
            is_foreign = self.path.exists() and not self._work.is_dir()
            if is_foreign and any(path != self._work for path in self.path.iterdir()):
                raise UserError(f"{self.path} holds other files, and `segment` overwrites nothing. Give a new folder.")
            self._work.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise UserError(f"{self.path} cannot be written ({error.strerror}). Give another folder.") from error
        described = _read_document(self._description)
        check_version(self.path, version := described.get("version", FORMAT_VERSION), FORMAT_VERSION)
        # Recordings that have moved are cut again.
        if (earlier := Path(described.get("recordings", self._recordings))) != self._recordings and earlier.exists():
            raise UserError(
                f"{self.path} holds the clips of {earlier}, which would be lost. Give another folder, "
                "or start a corpus from one folder that holds, or links to, all the recordings."
            )
        if version < FORMAT_VERSION:
            log.info(f"{self.path} is from a version that did not link speakers, so its recordings are cut again.")

    def is_done(self, index: int) -> bool:
        """Return True if a recording has been cut and its clips stored.

        A failure from before this command began does not count.
        """
        path = self._records[index]
        return path.exists() or _failed_at(path) != self._failed_before[index]

    def finished(self) -> set[int]:
        return set(filter(self.is_done, range(len(self._records))))

    def is_whole(self) -> bool:
        """Return True if every recording has been cut or has failed, so that the lists of clips can be merged."""
        return all(path.exists() or path.with_suffix(".failed").exists() for path in self._records)

    def partial(self, index: int) -> Result | None:
        """Return what an earlier command had made of a recording when it was stopped, if anything."""
        try:
            return Result.from_json(self._records[index].with_suffix(".partial").read_bytes())
        except (OSError, ValueError, TypeError):
            return None

    def store_partial(self, index: int, result: Result) -> None:
        with self.writing():
            files.write_atomically(self._records[index].with_suffix(".partial"), result.to_json())

    def store(self, index: int, result: Result) -> None:
        """Store the clips cut from a recording.

        One that failed and will be tried again keeps its progress until then.
        """
        path = self._records[index]
        with self.writing():
            if any(line["reason"] in _PASSING for line in result.dropped):
                files.write_atomically(path.with_suffix(".failed"), result.to_json())
            else:
                files.write_atomically(path, result.to_json())
                path.with_suffix(".partial").unlink(missing_ok=True)

    def merge(self) -> Totals:
        """Link the speakers of all recordings, and write segments.jsonl and dropped.jsonl."""
        self._speakers, names = name_speakers(self._stored(), _read_document(self._names), self._by_folder)
        totals = Totals()
        segments, dropped = (self._work / f"{uuid.uuid4().hex}.tmp" for _ in range(2))
        try:
            with self.writing():
                with segments.open("wb") as segments_file, dropped.open("wb") as dropped_file:
                    for result in self.results():
                        segments_file.writelines(map(_encoded, result.clips))
                        dropped_file.writelines(map(_encoded, result.dropped))
                        totals.add(result)
                files.write_atomically(self._names, json.dumps(names))
                self._publish(segments, dropped)
        finally:
            segments.unlink(missing_ok=True)
            dropped.unlink(missing_ok=True)
        return totals

    def results(self) -> Iterator[Result]:
        """Yield the clips cut from each recording, with the speakers' names that `merge` has chosen."""
        for result, speakers in zip(self._stored(), self._speakers, strict=True):
            for line in result.clips:
                speaker = speakers[line["speaker"]]
                line.update(speaker=speaker.name, distinct_voice=speaker.is_distinct)
            yield result

    @contextmanager
    def writing(self) -> Iterator[None]:
        """Turn a failure to write to the folder, such as a full disk, into an error that says what to do."""
        try:
            yield
        except OSError as error:
            raise UserError(
                f"{self.path} cannot be written ({error.strerror}). Make room, and run this again: "
                "the recordings that are done are not cut again."
            ) from error

    def _stored(self) -> Iterator[Result]:
        for path in self._records:
            path = path if path.exists() else path.with_suffix(".failed")
            try:
                yield Result.from_json(path.read_bytes())
            except (OSError, ValueError, TypeError) as error:
                raise UserError(f"{path} is damaged ({error}). Delete it, and run this again.") from error

    def _publish(self, segments: Path, dropped: Path) -> None:
        """Move segments.jsonl and dropped.jsonl into place.

        A segments.jsonl that the user has edited is set aside first.
        """
        final, checksum = self.path / SEGMENTS_FILE, _checksum(segments)
        if final.exists() and _checksum(final) not in (checksum, _read_document(self._description).get("checksum")):
            saved = final.replace(self.path / f"{SEGMENTS_FILE}.edited-{time.time_ns()}")
            log.warning(f"{final} had been edited, and is written anew. Yours is now {saved}.")
        files.publish(segments, final)
        files.publish(dropped, self.path / DROPPED_FILE)
        described = {"version": FORMAT_VERSION, "recordings": str(self._recordings), "checksum": checksum}
        files.write_atomically(self._description, json.dumps(described))


def _read_document(path: Path) -> Line:
    """Return the object in a JSON file, or an empty one if there is no such file."""
    try:
        return documents.read_json(path) if path.exists() else {}
    except (OSError, ValueError) as error:
        raise UserError(f"{path} is damaged ({error}). Delete it, and run this again.") from error


def _key(recording: Input, options: Options) -> int:
    """Return a hash of all that the cutting of a recording depends on, which names its stored result."""
    settings: tuple[str | None, ...]
    settings = (options.aligner, options.encoding, *options.declared_tags()) if recording.texts else (options.asr,)
    if options.untranscribed and not recording.texts:
        settings = ()
    names = [str(recording.path), recording.name, *(path.name for path, _ in recording.texts)]
    return rng.key_of(repr((FORMAT_VERSION, names, recording.stamp(), options.language, settings)))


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
