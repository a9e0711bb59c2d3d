"""`score` from start to end."""

import json
import math
import shlex
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from tts_ds.data.format import scores, storage
from tts_ds.data.format.index import Index
from tts_ds.data.inspection import check_shards, open_finished
from tts_ds.distributed.devices import claim_alone
from tts_ds.errors import UserError
from tts_ds.jobs.share import Share
from tts_ds.score.marking import mark_duplicates
from tts_ds.score.options import Options
from tts_ds.score.parts import FolderScorer, Models, samples_at
from tts_ds.utils.console import log, print_result


def score(options: Options) -> None:
    """Every rank calls this."""
    share = Share.of_this_process(options.part)
    indexes, tests = ([open_finished(each) for each in given or ()] for given in (options.shards, options.test))
    _check([*indexes, *tests], share)
    models = Models(options.asr, claim_alone(options.device))
    scorers = [FolderScorer(index, models, is_test=index in tests) for index in (*indexes, *tests)]
    parts = [(scorer, part) for scorer in scorers for part in range(len(scorer.parts))]
    if any("wer" in scorer.due for scorer in scorers):
        _ = models.recogniser

    def finished() -> set[int]:
        done = {scorer: scorer.finished_parts() for scorer in scorers}
        return {number for number, (scorer, part) in enumerate(parts) if part in done[scorer]}

    def process(numbers: Sequence[int]) -> Iterator[int]:
        for number in numbers:
            parts[number][0].score(parts[number][1])
            yield number

    share.work([len(scorer.parts[part]) for scorer, part in parts], finished, process)
    if not share.is_main:
        return
    if all([scorer.finish() for scorer in scorers]):  # noqa: C419 (each must have its turn)
        _present(indexes, mark_duplicates(indexes, tests), options)
        return
    share.report_unmerged(options.json)


def _check(indexes: Sequence[Index], share: Share) -> None:
    seen: dict[str, Index] = {}
    for index in indexes:
        if (earlier := seen.setdefault(index.summary.fingerprint, index)) is not index:
            raise UserError(f"{earlier.location} and {index.location} hold the same clips. Give only one of them.")
        if not index.summary.has_audio:
            raise UserError(f"{index.location} holds codes and no audio, so there is nothing to score.")
        storage.check_writable(index.location)
        if share.is_main:
            # A tar that is only away would leave its clips without scores for good.
            check_shards(index, every_byte=False)


def _present(indexes: Sequence[Index], duplicates: list[dict[str, Any]], options: Options) -> None:
    is_scored = [~np.isnan(scores.values(index, "mos", scores.available(index)["mos"])) for index in indexes]
    clips = sum(int(own.sum()) for own in is_scored)
    hours = (
        sum(int(index["milliseconds"][own].sum(dtype=int)) for index, own in zip(indexes, is_scored, strict=True))
        / 3.6e6
    )
    if damaged := sum(map(len, indexes)) - clips:
        log.warning(f"{damaged:,} damaged clips have no scores. `tts-ds inspect SHARDS --verify` lists them.")
    if options.json:
        each = [line for index in indexes for line in _lines(index)]
        summary = {"clips": clips, "hours": hours, "damaged": damaged, "duplicates": duplicates, "scores": each}
        print_result(json.dumps(summary))
        return
    kinds = Counter(line["kind"] for line in duplicates)
    found = ", ".join(f"{count:,} of {kind} clips" for kind, count in kinds.most_common())
    lists = [
        scores.location(each, scores.DUPLICATE, scores.available(each)[scores.DUPLICATE], "jsonl") for each in indexes
    ]
    copies = f"{found}, which new runs leave out; listed in {', '.join(lists)}" if found else "none"
    print_result(f"scored:     {clips:,} clips, {hours:,.2f} hours\ncopies:     {copies}")
    log.info(f"Next: tts-ds inspect {shlex.join(options.shards)} --min quality=3")


def _lines(index: Index) -> Iterator[dict[str, Any]]:
    columns = {name: scores.values(index, name, edition) for name, edition in scores.available(index).items()}
    for row, sample in enumerate(samples_at(index, np.arange(len(index)))):
        if sample and not math.isnan(columns["quality"][row]):
            values = {name: float(f"{own[row]:.6g}") for name, own in columns.items() if not math.isnan(own[row])}
            yield values | {"source": sample.source, "shards": index.location}
