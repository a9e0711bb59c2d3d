"""A corpus's list, cut into equal slices that become a shard each."""

import dataclasses
import hashlib
import math
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import Any, cast

from tts_ds.console import say
from tts_ds.data.corpus import Corpus, Entry
from tts_ds.data.prepare.held_out import check_speakers
from tts_ds.data.prepare.job import Job, Task
from tts_ds.data.prepare.options import PrepareOptions
from tts_ds.data.prepare.part import Part
from tts_ds.data.prepare.survey import survey
from tts_ds.data.prepare.task import WriteShard
from tts_ds.errors import UserError


def list_job(corpus: Corpus, work: Path, options: PrepareOptions) -> Job:
    watched = _Watched(corpus)
    listed = survey(cast(Corpus, watched))
    total, sample_rate = listed.entries, options.sample_rate or listed.commonest_rate()
    say(f"{corpus.path} lists {total:,} clips in the {corpus.layout} layout.")
    check_speakers(len(watched.first_speakers), options)
    count = math.ceil(total / options.shard_clips)
    starts = [total * number // count for number in range(count + 1)]
    sizes = {Part(work, number): starts[number + 1] - starts[number] for number in range(count)}

    def tasks(parts: Sequence[Part]) -> Iterator[Task]:
        entries, position = corpus.entries(), 0
        for part in parts:
            start, end = starts[part.number : part.number + 2]
            share, position = list(islice(entries, start - position, end - position)), end
            if len(share) < end - start or (end == total and next(entries, None)):
                raise UserError(f"{corpus.path} changed while it was being read. Run `prepare` again.")
            yield WriteShard(part, start, share, sample_rate, options)

    identity = {
        "the corpus": str(corpus.path.resolve()),
        "the number of clips": total,
        "the hash of the list": watched.digest.hexdigest(),
    }
    return Job(identity, sample_rate, sizes, "clip", tasks)


class _Watched:
    """A corpus that takes note of its entries as they are read, which saves a pass over a long list."""

    def __init__(self, corpus: Corpus) -> None:
        self._corpus = corpus
        self.digest = hashlib.blake2b(digest_size=8)
        self.first_speakers: set[str] = set()

    def __getattr__(self, name: str) -> Any:
        return getattr(self._corpus, name)

    def entries(self) -> Iterator[Entry]:
        for entry in self._corpus.entries():
            self.digest.update(ascii(_plain_values(entry)).encode())
            if len(self.first_speakers) < 2 and not entry.problem:
                self.first_speakers.add(entry.speaker)
            yield entry


def _plain_values(record: object) -> list[object]:
    """Without paths, which depend on where the command is typed."""
    values = (value for value in vars(record).values() if not isinstance(value, Path))
    return [_plain_values(value) if dataclasses.is_dataclass(value) else value for value in values]
