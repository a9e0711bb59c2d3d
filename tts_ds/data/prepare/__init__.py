"""From a corpus to a folder of shards: survey the list, write each shard as a task of its own, then merge."""

import math
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

from tts_ds.console import say
from tts_ds.data.corpus import Corpus, open_corpus
from tts_ds.data.index import Summary
from tts_ds.data.prepare.destination import check_free, claimed
from tts_ds.data.prepare.merge import merge
from tts_ds.data.prepare.options import PrepareOptions
from tts_ds.data.prepare.part import Part
from tts_ds.data.prepare.pool import available_cores, run_tasks
from tts_ds.data.prepare.survey import survey
from tts_ds.data.prepare.task import Task
from tts_ds.errors import UserError

__all__ = ["PrepareOptions", "prepare"]


def prepare(corpus: Path, shards: Path, options: PrepareOptions = PrepareOptions()) -> Summary:  # noqa: B008
    """Write the shards of `corpus` and their index. The bytes are the same for any number of workers."""
    source = open_corpus(Path(corpus), options.format, options.encoding)
    try:
        return _prepare(source, Path(shards), options)
    except OSError as error:
        raise UserError(
            f"Making {shards} failed ({error}). Check its permissions and free space, and run `prepare` again."
        ) from error


def _prepare(corpus: Corpus, folder: Path, options: PrepareOptions) -> Summary:
    check_free(folder)
    listed = survey(corpus)
    sample_rate = options.sample_rate or listed.commonest_rate()
    say(f"{corpus.path} lists {listed.entries:,} clips in the {corpus.layout} layout.")
    with claimed(folder) as work:
        parts = [Part(work, number) for number in range(math.ceil(listed.entries / options.shard_clips))]
        workers = min(options.workers or available_cores(), len(parts))
        run_tasks(_tasks(corpus, listed.entries, parts, sample_rate, options), listed.entries, workers)
        return merge(parts, folder, sample_rate, options.held_out)


def _tasks(corpus: Corpus, total: int, parts: list[Part], sample_rate: int, options: PrepareOptions) -> Iterator[Task]:
    entries = corpus.entries()
    for part in parts:
        start, end = (total * number // len(parts) for number in (part.number, part.number + 1))
        share = list(islice(entries, end - start))
        if len(share) < end - start or (end == total and next(entries, None)):
            raise UserError(f"{corpus.path} changed while it was being read. Run `prepare` again.")
        yield Task(part, start, share, sample_rate, options)
