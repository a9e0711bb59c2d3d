"""The job of preparing a corpus from its list, which is cut into equal slices that become a shard each."""

import math
import pickle
import tempfile
import weakref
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
from tts_ds.jobs.array import ArrayTask
from tts_ds.utils.console import log

# In an array of so many tasks, keeping a task's entries costs less than parsing the whole list a second time.
_FEWEST_TASKS_TO_KEEP = 5


def list_job(corpus: Corpus, work: Path, options: PrepareOptions, task: ArrayTask) -> Job:
    """Scan a corpus's list, and return the job of writing its shards. It will be asked only for those of `task`."""
    kept = _KeptEntries(options.shard_clips, task) if task.count >= _FEWEST_TASKS_TO_KEEP else None
    listed = survey(corpus, kept.keeping(corpus.entries()) if kept else corpus.entries(), options.all_splits)
    total = listed.entries
    log.info(f"{corpus.path} lists {total:,} clips in the {corpus.layout} layout.")
    check_speakers(1 + listed.has_several_speakers, options)
    if not options.allow_skipped:
        listed.check_audio_is_there(corpus)
    count = math.ceil(total / options.shard_clips)
    starts = [total * number // count for number in range(count + 1)]
    sizes = {Part(work, number): starts[number + 1] - starts[number] for number in range(count)}

    def slices(parts: Sequence[Part]) -> Iterator[tuple[Part, list[Entry]]]:
        ranges = [range(*starts[part.number : part.number + 2]) for part in parts]
        shares = map(kept.entries, ranges) if kept else _read_again(corpus, ranges, total)
        for part, share in zip(parts, shares, strict=True):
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


def _read_again(corpus: Corpus, ranges: Sequence[range], total: int) -> Iterator[list[Entry]]:
    """Yield the entries in each of the ascending ranges of positions, from a new pass over the list."""
    entries, position = corpus.entries(), 0
    for wanted in ranges:
        share, position = list(islice(entries, wanted.start - position, wanted.stop - position)), wanted.stop
        if len(share) < len(wanted) or (position == total and next(entries, None)):
            raise UserError(f"{corpus.path} changed while it was being read. Run `prepare` again.")
        yield share


class _KeptEntries:
    """The corpus entries that one task of a job array needs, saved to a temporary file in the first pass over the list.

    Where the shards start is known only once the list has been counted. But if the list is cut into blocks of the
    largest size of a shard, shard N always lies within blocks N - 1 and N. So those are kept.
    """

    def __init__(self, block_size: int, task: ArrayTask) -> None:
        self._block_size, self._task = block_size, task
        self._file = tempfile.TemporaryFile()  # noqa: SIM115 (it lives as long as the job)
        weakref.finalize(self, self._file.close)
        self._offsets: dict[int, int] = {}

    def keeping(self, entries: Iterator[Entry]) -> Iterator[Entry]:
        """Yield all corpus entries, and save to the temporary file those that this array task's shards may need."""
        for number, block in enumerate(iter(lambda: list(islice(entries, self._block_size)), [])):
            if self._task.index in (number % self._task.count, (number + 1) % self._task.count):
                self._offsets[number] = self._file.tell()
                pickle.dump(block, self._file)
            yield from block

    def entries(self, positions: range) -> list[Entry]:
        """Return the corpus entries that go into one of this array task's shards."""
        first_block, found = positions.start // self._block_size, []
        for number in range(first_block, positions[-1] // self._block_size + 1):
            self._file.seek(self._offsets[number])
            found += pickle.load(self._file)
        return found[positions.start - first_block * self._block_size :][: len(positions)]
