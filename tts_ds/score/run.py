"""The `score` command from start to end: measure each clip, mark the duplicates, and print a summary."""

import json
import math
import shlex
import sys
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from tts_ds.data.format import scores, storage
from tts_ds.data.format.index import Index
from tts_ds.data.inspection import check_shards, open_finished
from tts_ds.errors import UserError
from tts_ds.jobs.share import Share, rows_of_parts
from tts_ds.score.likeness import Fingerprints
from tts_ds.score.marking import Line, mark_duplicates
from tts_ds.score.models import Models
from tts_ds.score.options import Options
from tts_ds.score.parts import FolderScorer, samples_at, wanted_methods
from tts_ds.score.stored_prints import StoredPrints
from tts_ds.utils.console import log, print_result


def score(options: Options) -> None:
    """Score this rank's share of the clips. The rank that finds all the work done also marks the duplicates."""
    share = Share.of_this_process(options.part)
    indexes = [open_finished(location) for location in options.shards]
    tests = [open_finished(location) for location in options.test or ()]
    _check_folders([*indexes, *tests], share)
    for index in indexes:
        storage.check_writable(index.location)
    stored = [StoredPrints(index, index) for index in indexes] + [StoredPrints.find(test, indexes[0]) for test in tests]
    models = Models(options)
    # A test set needs only its fingerprints.
    scorers = [
        FolderScorer(prints, {} if prints.index in tests else wanted_methods(options), models) for prints in stored
    ]
    models.load(mos=any(scorer.needs_mos for scorer in scorers), asr=any(scorer.needs_asr for scorer in scorers))
    _score_share(scorers, share)
    if not share.is_main:
        return
    # Each folder is finished if it can be, even where an earlier one cannot.
    are_finished = [scorer.finish() for scorer in scorers]
    if all(are_finished):
        duplicates = mark_duplicates(indexes, tests, Fingerprints([prints.open() for prints in stored]))
        _print_summary(indexes, duplicates, options)
    else:
        share.report_unmerged(options.json)


def _check_folders(indexes: Sequence[Index], share: Share) -> None:
    """Refuse a folder that is given twice, has no audio, or lacks one of its tars."""
    seen: dict[str, Index] = {}
    for index in indexes:
        if (earlier := seen.setdefault(index.summary.fingerprint, index)) is not index:
            raise UserError(f"{earlier.location} and {index.location} hold the same clips. Give only one of them.")
        if not index.summary.has_audio:
            raise UserError(f"{index.location} holds codes and no audio, so there is nothing to score.")
        if share.is_main:
            # A tar that is only out of reach for now would leave its clips without scores for good.
            check_shards(index, every_byte=False)


def _score_share(scorers: Sequence[FolderScorer], share: Share) -> None:
    """Score this process's share of the slices of clips, which are numbered through all folders of shards."""
    parts = [(scorer, part) for scorer in scorers for part in range(len(scorer.parts))]

    def finished() -> set[int]:
        done = {scorer: scorer.work.finished() for scorer in scorers}
        return {number for number, (scorer, part) in enumerate(parts) if part in done[scorer]}

    def process(numbers: Sequence[int]) -> Iterator[int]:
        for number in numbers:
            scorer, part = parts[number]
            scorer.score(part)
            yield number

    share.work([len(scorer.parts[part]) for scorer, part in parts], finished, process)


def _print_summary(indexes: Sequence[Index], duplicates: list[Line], options: Options) -> None:
    clips = milliseconds = 0
    for index in indexes:
        is_scored = ~np.isnan(scores.values(index, "bandwidth", scores.available(index)["bandwidth"]))
        clips += int(is_scored.sum())
        milliseconds += int(index["milliseconds"].sum(dtype=int, where=is_scored))
    hours = milliseconds / 3.6e6
    if damaged := sum(map(len, indexes)) - clips:
        log.warning(f"{damaged:,} damaged clips have no scores. `tts-ds inspect SHARDS --verify` lists them.")
    if options.json:
        _print_json({"clips": clips, "hours": hours, "damaged": damaged, "duplicates": duplicates}, indexes)
        return
    kinds = Counter(line["kind"] for line in duplicates)
    found = ", ".join(f"{count:,} of {kind} clips" for kind, count in kinds.most_common())
    lists = [
        scores.location(index, scores.DUPLICATE, scores.available(index)[scores.DUPLICATE], "jsonl")
        for index in indexes
    ]
    copies = f"{found}, which new runs leave out; listed in {', '.join(lists)}" if found else "none"
    print_result(f"scored:     {clips:,} clips, {hours:,.2f} hours\ncopies:     {copies}")
    example = "quality=3" if options.wants_mos else "bandwidth=7000"
    log.info(f"Next: tts-ds inspect {shlex.join(options.shards)} --min {example}")


def _print_json(summary: dict[str, Any], indexes: Sequence[Index]) -> None:
    """Print the summary as one object, and in it the list `scores` of all clips, which is never held in memory."""
    sys.stdout.write(json.dumps(summary | {"scores": []}).removesuffix("]}"))
    separator = ""
    for index in indexes:
        for clip in _scores_by_clip(index):
            sys.stdout.write(separator + json.dumps(clip))
            separator = ", "
    print_result("]}")


def _scores_by_clip(index: Index) -> Iterator[dict[str, Any]]:
    """Yield the scores and the source of each clip that is not damaged."""
    columns = {name: scores.values(index, name, edition) for name, edition in scores.available(index).items()}
    for rows in rows_of_parts(len(index)):
        for row, sample in zip(rows, samples_at(index, np.array(rows)), strict=True):
            values = {name: float(f"{column[row]:.6g}") for name, column in columns.items()}
            if sample and not math.isnan(values["bandwidth"]):
                measured = {name: value for name, value in values.items() if not math.isnan(value)}
                yield measured | {"source": sample.source, "shards": index.location}
