"""A corpus's list, cut into equal slices that become a shard each."""

import math
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path

from tts_ds.data.corpus import Corpus, Entry
from tts_ds.data.prepare.job import Job, Task
from tts_ds.data.prepare.options import PrepareOptions
from tts_ds.data.prepare.part import Part
from tts_ds.data.prepare.survey import survey
from tts_ds.data.prepare.task import WriteShard, stamp_of
from tts_ds.data.prepare.validation_split import check_speakers
from tts_ds.errors import UserError
from tts_ds.utils.console import log


def list_job(corpus: Corpus, work: Path, options: PrepareOptions) -> Job:
    listed = survey(corpus, options.all_splits)
    total = listed.entries
    log.info(f"{corpus.path} lists {total:,} clips in the {corpus.layout} layout.")
    check_speakers(1 + listed.has_several_speakers, options)
    if not options.allow_skipped:
        listed.check_audio_is_there(corpus)
    count = math.ceil(total / options.shard_clips)
    starts = [total * number // count for number in range(count + 1)]
    sizes = {Part(work, number): starts[number + 1] - starts[number] for number in range(count)}

    def slices(parts: Sequence[Part]) -> Iterator[tuple[Part, list[Entry]]]:
        entries, position = corpus.entries(), 0
        for part in parts:
            start, end = starts[part.number : part.number + 2]
            share, position = list(islice(entries, start - position, end - position)), end
            if len(share) < end - start or (end == total and next(entries, None)):
                raise UserError(f"{corpus.path} changed while it was being read. Run `prepare` again.")
            yield part, [listed.splits.marked(entry) for entry in share]

    def tasks(parts: Sequence[Part]) -> Iterator[Task]:
        return (WriteShard(part, starts[part.number], share, options) for part, share in slices(parts))

    def outdated(parts: Sequence[Part]) -> list[Part]:
        return [part for part, share in slices(parts) if part.stamp() != stamp_of(share)]

    identity = {
        "the corpus": str(corpus.path.resolve()),
        "the number of clips": total,
        "the hash of the list": listed.digest,
    }
    return Job(identity, listed.reading, sizes, "clip", tasks, outdated)
