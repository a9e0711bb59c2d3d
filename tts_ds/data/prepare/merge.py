"""The last step: finished shards become one index, a shard at a time.

All is made in the work folder first, and then moved up by renames. A kill can cut either half anywhere.
"""

import hashlib
import json
import shutil
from collections import Counter
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray

from tts_ds.data.format.index import (
    COLUMNS,
    SPEAKERS_FILE,
    SUMMARY_FILE,
    TEXTS_FILE,
    UTTERANCE_HASH,
    Summary,
    column_file,
)
from tts_ds.data.format.scores import MOST_OWN_COLUMNS, own_file
from tts_ds.data.prepare.destination import FAILED_FILE, WORK_FOLDER, discard_work
from tts_ds.data.prepare.duplicates import distinct_of, without_duplicates
from tts_ds.data.prepare.job import Job
from tts_ds.data.prepare.options import HIGHEST_RATE, LOWEST_RATE, PrepareOptions
from tts_ds.data.prepare.part import ROW, Part
from tts_ds.data.prepare.skipped import SKIPPED_FILE, SkipList
from tts_ds.data.prepare.validation_split import Draw, draw, utterance_hashes
from tts_ds.errors import UserError
from tts_ds.utils.files import publish, sync, write_atomically

_STRAY_SHARE = 0.05
_WRITTEN_COLUMNS = COLUMNS | {UTTERANCE_HASH: np.uint64}


def merge(job: Job, folder: Path, options: PrepareOptions) -> None:
    work, parts = folder / WORK_FOLDER, list(job.sizes)
    if not (work / SUMMARY_FILE).exists():
        _stage(without_duplicates(parts), folder, options, job)
    names = {shard["name"] for shard in json.loads((work / SUMMARY_FILE).read_bytes())["shards"]}
    moves = {distinct_of(part).tar: part.name for part in parts if part.name in names and not part.in_place}
    for path, name in (moves | {work / name: name for name in ("index", SKIPPED_FILE)}).items():
        if path.exists():
            path.replace(folder / name)
    sync(folder)
    publish(work / SUMMARY_FILE, folder / SUMMARY_FILE)


def _stage(parts: Sequence[Part], folder: Path, options: PrepareOptions, job: Job) -> None:
    work = folder / WORK_FOLDER
    skipped = SkipList(work / SKIPPED_FILE)
    for part in parts:
        skipped.add(part.labels_and_skips()[1])
    sync(skipped.path)
    shards = {part: shard for part in parts if (shard := part.shard()).clips}
    clips = sum(shard.clips for shard in shards.values())
    if failure := skipped.failure(clips, folder / SKIPPED_FILE, options.allow_skipped):
        skipped.path.replace(folder / SKIPPED_FILE)
        if skipped.is_mostly_skipped(clips):
            discard_work(work)
        else:
            (work / FAILED_FILE).touch()
        raise failure

    winners = draw(parts, clips, options)
    totals = _write_index(list(shards), work, clips, winners)
    summary = Summary(
        sample_rate=options.sample_rate or _highest_rate(totals.milliseconds_by_rate),
        clips=clips,
        seconds=totals.milliseconds / 1000,
        held_out=totals.held_out,
        speakers=len(totals.speakers),
        languages=list(totals.languages),
        shards=list(shards.values()),
        symbols=dict(sorted(totals.symbols.items())),
        fingerprint=totals.digest.hexdigest(),
        skipped=dict(skipped.counts.most_common()),
        held_out_speakers=sorted(winners.speakers),
        seconds_by_rate={str(rate): own / 1000 for rate, own in sorted(totals.milliseconds_by_rate.items())},
        features=job.features,
        has_audio=job.has_audio,
        columns=totals.columns,
        has_utterance_hashes=True,
    )
    write_atomically(work / SUMMARY_FILE, summary.to_json())


def _highest_rate(milliseconds_by_rate: Counter[int]) -> int:
    """A few stray clips do not set the rate of a run."""
    rates = sorted(milliseconds_by_rate, reverse=True)
    reached = np.cumsum([milliseconds_by_rate[rate] for rate in rates])
    return max(LOWEST_RATE, min(rates[int(np.searchsorted(reached, _STRAY_SHARE * reached[-1]))], HIGHEST_RATE))


class _Totals:
    """What is gathered over all shards. Languages, and speakers after the first, are numbered as they appear."""

    def __init__(self, first_speaker: str) -> None:
        self.speakers = {first_speaker: 0}
        self.languages: dict[str, int] = {}
        self.symbols: Counter[str] = Counter()
        self.texts: list[str] = []
        self.numbers: Counter[str] = Counter()
        self.columns: list[str] = []
        self.milliseconds = self.held_out = 0
        self.milliseconds_by_rate: Counter[int] = Counter()
        # A model may have weights for each speaker's number, so shards that number them otherwise must differ.
        self.digest = hashlib.blake2b(first_speaker.encode(errors="surrogatepass"), digest_size=16)

    def add(self, part: Part, winners: Draw) -> dict[str, NDArray[Any]]:
        """Count a shard in, and return its stretch of each column."""
        rows, (labels, _) = part.rows(), part.labels_and_skips()
        columns = {name: rows[name] for name in ROW.names or ()}
        columns["speaker"] = _numbered([label.speaker for label in labels], self.speakers, "speaker")
        columns["language"] = _numbered([label.language for label in labels], self.languages, "language")
        columns[UTTERANCE_HASH] = utterance_hashes(labels)
        columns["held_out"] = winners.is_held_out(columns[UTTERANCE_HASH], labels)
        self.held_out += int(columns["held_out"].sum())
        self.symbols.update("".join(label.text for label in labels))
        self.numbers.update(name for label in labels for name in label.numbers)
        gives_text = winners.is_in_text_sample(rows) & ~columns["held_out"]
        self.texts += [labels[row].text for row in np.flatnonzero(gives_text)]
        self.milliseconds += int(rows["milliseconds"].sum(dtype=np.uint64))
        for label, milliseconds in zip(labels, rows["milliseconds"].tolist(), strict=True):
            self.milliseconds_by_rate[label.sample_rate] += milliseconds
        for name in ("audio_hash", "checksum", "held_out"):
            self.digest.update(columns[name].tobytes())
        return columns


def _main_speaker(parts: Sequence[Part], winners: Draw) -> str:
    """Return the training speaker with the most audio. A model speaks in the first voice unless told otherwise."""
    milliseconds: Counter[str] = Counter()
    for part in parts:
        for label, length in zip(part.labels_and_skips()[0], part.rows()["milliseconds"].tolist(), strict=True):
            if label.speaker not in winners.speakers:
                milliseconds[label.speaker] += length
    return max(sorted(milliseconds), key=lambda name: milliseconds[name])


def _write_index(parts: Sequence[Part], folder: Path, clips: int, winners: Draw) -> _Totals:
    totals = _Totals(_main_speaker(parts, winners))
    shutil.rmtree((folder / TEXTS_FILE).parent, ignore_errors=True)
    (folder / TEXTS_FILE).parent.mkdir()
    with ExitStack() as stack:
        files = {name: stack.enter_context((folder / column_file(name)).open("wb")) for name in _WRITTEN_COLUMNS}
        for name, file in files.items():
            _start_array(file, _WRITTEN_COLUMNS[name], clips)
        for part in parts:
            for name, values in totals.add(part, winners).items():
                files[name].write(values.tobytes())
    for name in _WRITTEN_COLUMNS:
        sync(folder / column_file(name))
    totals.columns = sorted(name for name, _ in totals.numbers.most_common(MOST_OWN_COLUMNS))
    _write_own_columns(parts, folder, clips, totals.columns)
    write_atomically(folder / TEXTS_FILE, json.dumps(totals.texts, ensure_ascii=False))
    write_atomically(folder / SPEAKERS_FILE, json.dumps(list(totals.speakers), ensure_ascii=False))
    return totals


def _write_own_columns(parts: Sequence[Part], folder: Path, clips: int, names: Sequence[str]) -> None:
    paths = {name: folder / own_file(name) for name in names}
    with ExitStack() as stack:
        for path in paths.values():
            path.parent.mkdir(exist_ok=True)
        files = {name: stack.enter_context(path.open("wb")) for name, path in paths.items()}
        for file in files.values():
            _start_array(file, np.float32, clips)
        for labels in (part.labels_and_skips()[0] for part in parts if names):
            for name, file in files.items():
                file.write(np.array([label.numbers.get(name, np.nan) for label in labels], np.float32).tobytes())
    for path in paths.values():
        sync(path)


def _start_array(file: BinaryIO, kind: type[np.generic], length: int) -> None:
    header = {"descr": np.dtype(kind).str, "fortran_order": False, "shape": (length,)}
    np.lib.format.write_array_header_1_0(file, header)


def _numbered(names: list[str], numbers: dict[str, int], column: str) -> NDArray[Any]:
    values = [numbers.setdefault(name, len(numbers)) for name in names]
    try:
        return np.array(values, COLUMNS[column])
    except OverflowError:
        raise UserError(f"The list has {len(numbers)} different values of {column}. Check that column.") from None
