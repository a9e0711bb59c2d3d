"""The last step of `prepare`: joining the finished shards into one index, a shard at a time.

All is made in the work folder first, and then moved up by renames. A kill can cut either half anywhere.
"""

import hashlib
import json
import shutil
from collections import Counter
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tts_ds.data.format.arrays import writing_array
from tts_ds.data.format.index import (
    COLUMNS,
    SPEAKERS_FILE,
    SUMMARY_FILE,
    TEXTS_FILE,
    UTTERANCE_HASH,
    Shard,
    Summary,
    column_file,
)
from tts_ds.data.format.scores import MOST_CORPUS_COLUMNS, corpus_column_file
from tts_ds.data.prepare.contents import Contents
from tts_ds.data.prepare.destination import FAILED_FILE, WORK_FOLDER, discard_work
from tts_ds.data.prepare.duplicates import DistinctPart, finished_tar, without_duplicates
from tts_ds.data.prepare.job import Job
from tts_ds.data.prepare.options import HIGHEST_RATE, LOWEST_RATE, PrepareOptions
from tts_ds.data.prepare.part import ROW
from tts_ds.data.prepare.skipped import SKIPPED_FILE, SkipList
from tts_ds.data.prepare.validation_split import Draw, draw
from tts_ds.errors import UserError
from tts_ds.utils.files import publish, sync, write_atomically

_STRAY_SHARE = 0.05
_WRITTEN_COLUMNS = COLUMNS | {UTTERANCE_HASH: np.uint64}


def merge(job: Job, folder: Path, options: PrepareOptions) -> None:
    """Write the index of all the finished shards, and move it and their tars from the work folder into `folder`."""
    work, parts = folder / WORK_FOLDER, list(job.sizes)
    if not (work / SUMMARY_FILE).exists():
        _stage(without_duplicates(parts), folder, options, job)
    names = {shard["name"] for shard in json.loads((work / SUMMARY_FILE).read_bytes())["shards"]}
    moves = {finished_tar(part): part.name for part in parts if part.name in names and not part.in_place}
    for path, name in (moves | {work / name: name for name in ("index", SKIPPED_FILE)}).items():
        if path.exists():
            path.replace(folder / name)
    sync(folder)
    publish(work / SUMMARY_FILE, folder / SUMMARY_FILE)


def _stage(parts: Sequence[DistinctPart], folder: Path, options: PrepareOptions, job: Job) -> None:
    """Write the list of skipped clips, the index and the summary in the work folder.

    Raise UserError if so many clips were skipped that the corpus was likely misread.
    """
    work = folder / WORK_FOLDER
    skipped = SkipList(work / SKIPPED_FILE)
    for part in parts:
        skipped.add(part.contents().skips)
    sync(skipped.path)
    parts = [distinct for distinct in parts if len(distinct.rows())]
    shards = [Shard(distinct.part.name, len(distinct.rows()), distinct.part.size()) for distinct in parts]
    clips = sum(shard.clips for shard in shards)
    if failure := skipped.failure(clips, folder / SKIPPED_FILE, options.allow_skipped):
        skipped.path.replace(folder / SKIPPED_FILE)
        if skipped.is_mostly_skipped(clips):
            discard_work(work)
        else:
            (work / FAILED_FILE).touch()
        raise failure

    winners = draw(parts, clips, options)
    totals = _write_index(parts, work, winners)
    for part in parts:
        part.hide_repeats()
    summary = Summary(
        sample_rate=options.sample_rate or _highest_rate(totals.milliseconds_by_rate),
        clips=clips,
        seconds=totals.milliseconds_by_rate.total() / 1000,
        held_out=totals.held_out,
        speakers=len(totals.speakers),
        languages=list(totals.languages),
        shards=shards,
        symbols=dict(sorted(totals.symbols.items())),
        fingerprint=totals.digest.hexdigest(),
        skipped=dict(skipped.counts.most_common()),
        held_out_speakers=sorted(winners.speakers),
        seconds_by_rate={str(rate): length / 1000 for rate, length in sorted(totals.milliseconds_by_rate.items())},
        features=job.features,
        has_audio=job.has_audio,
        columns=totals.columns,
        has_utterance_hashes=True,
    )
    write_atomically(work / SUMMARY_FILE, summary.to_json())


def _highest_rate(milliseconds_by_rate: Counter[int]) -> int:
    """Return the highest sample rate that 5% of the audio reaches, so that a few stray clips do not count."""
    rates = sorted(milliseconds_by_rate, reverse=True)
    reached = np.cumsum([milliseconds_by_rate[rate] for rate in rates])
    return max(LOWEST_RATE, min(rates[int(np.searchsorted(reached, _STRAY_SHARE * reached[-1]))], HIGHEST_RATE))


class _Totals:
    """The sums over all shards that the summary needs.

    Languages, and speakers after the first, are numbered as they appear.
    """

    def __init__(self, first_speaker: str) -> None:
        self.speakers = {first_speaker: 0}
        self.languages: dict[str, int] = {}
        self.symbols: Counter[str] = Counter()
        self.texts: list[str] = []
        self.numbers: Counter[str] = Counter()
        self.columns: list[str] = []
        self.held_out = 0
        self.milliseconds_by_rate: Counter[int] = Counter()
        # A model may have weights for each speaker's number, so shards that number them otherwise must differ.
        self.digest = hashlib.blake2b(first_speaker.encode(errors="surrogatepass"), digest_size=16)

    def add(self, part: DistinctPart, winners: Draw) -> dict[str, NDArray[Any]]:
        """Add a shard to the totals, and return its rows of each column of the index."""
        rows, contents = part.rows(), part.contents()
        columns = {name: rows[name] for name in ROW.names or ()}
        columns["speaker"] = _numbered(contents, "speaker", self.speakers)
        columns["language"] = _numbered(contents, "language", self.languages)
        columns[UTTERANCE_HASH] = contents.table["utterance"]
        columns["held_out"] = winners.is_held_out(contents)
        self.held_out += int(columns["held_out"].sum())
        self.symbols.update(contents.symbols)
        self.numbers.update({name: int(np.count_nonzero(~np.isnan(cells))) for name, cells in contents.numbers.items()})
        self.texts += part.texts(winners.is_in_text_sample(rows) & ~columns["held_out"])
        for rate in np.unique(contents.table["rate"]).tolist():
            self.milliseconds_by_rate[rate] += int(rows["milliseconds"][contents.table["rate"] == rate].sum(dtype=int))
        for name in ("audio_hash", "checksum", "held_out"):
            self.digest.update(columns[name].tobytes())
        return columns


def _main_speaker(parts: Sequence[DistinctPart], winners: Draw) -> str:
    """Return the training speaker with the most audio. A model speaks in the first voice unless told otherwise."""
    milliseconds: Counter[str] = Counter()
    for part in parts:
        milliseconds.update(part.contents().totals_by("speaker", part.rows()["milliseconds"]))
    return max(sorted(milliseconds.keys() - winners.speakers), key=lambda name: milliseconds[name])


def _write_index(parts: Sequence[DistinctPart], folder: Path, winners: Draw) -> _Totals:
    """Write the folder index/, one shard at a time, and return the totals for the summary."""
    totals = _Totals(_main_speaker(parts, winners))
    shutil.rmtree((folder / TEXTS_FILE).parent, ignore_errors=True)
    with ExitStack() as stack:
        writers = {
            name: stack.enter_context(writing_array(str(folder / column_file(name)), dtype))
            for name, dtype in _WRITTEN_COLUMNS.items()
        }
        for part in parts:
            for name, values in totals.add(part, winners).items():
                writers[name].append(values)
    totals.columns = sorted(name for name, count in totals.numbers.most_common(MOST_CORPUS_COLUMNS) if count)
    if totals.columns:
        _write_corpus_columns(parts, folder, totals.columns)
    write_atomically(folder / TEXTS_FILE, json.dumps(totals.texts, ensure_ascii=False))
    write_atomically(folder / SPEAKERS_FILE, json.dumps(list(totals.speakers), ensure_ascii=False))
    return totals


def _write_corpus_columns(parts: Sequence[DistinctPart], folder: Path, names: Sequence[str]) -> None:
    """Write the numeric columns that the corpus itself has."""
    with ExitStack() as stack:
        writers = {
            name: stack.enter_context(writing_array(str(folder / corpus_column_file(name)), np.float32))
            for name in names
        }
        for part in parts:
            contents = part.contents()
            for name, writer in writers.items():
                writer.append(contents.numbers.get(name, np.full(len(contents.table), np.nan)))


def _numbered(contents: Contents, column: str, numbers: dict[str, int]) -> NDArray[Any]:
    """Return the number of each clip's `speaker` or `language` in the corpus. New names are added to `numbers`."""
    for name in contents.totals_by(column):
        numbers.setdefault(name, len(numbers))
    if len(numbers) - 1 > np.iinfo(COLUMNS[column]).max:  # type: ignore[type-var]
        raise UserError(f"The list has {len(numbers)} different values of {column}. Check that column.")
    # A name that only repeats had is in no row, and needs no number.
    return np.array([numbers.get(name, 0) for name in contents.names[column]])[contents.table[column]]
