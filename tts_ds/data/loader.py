"""One rank's share of each update, read ahead by threads.

Decoding, resampling and reading all release the interpreter's lock, so threads serve as well as processes
would, with no copies between them and nothing left running after a crash.
"""

from collections import deque
from collections.abc import Generator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field

from tts_ds.batch import Clip
from tts_ds.data.deal import Packer, deal
from tts_ds.data.plan import Plan
from tts_ds.data.reader import ClipReader
from tts_ds.data.spans import Damage
from tts_ds.data.store import OutageError


@dataclass(frozen=True)
class Share:
    update: int
    # As many on every rank. An empty one stands for a weightless pass.
    micro_batches: list[list[Clip]]
    # Of the whole update, over all ranks.
    clips: int
    seconds: float
    # This rank's clips that are missing from the micro-batches.
    damaged: list[Damage] = field(default_factory=list)
    # Why nothing could be read, if storage stayed away.
    outage: str | None = None


@dataclass(frozen=True)
class Loader:
    plan: Plan
    reader: ClipReader
    packer: Packer
    rank: int = 0
    ranks: int = 1
    workers: int = 0
    with_references: bool = False
    equally_many: bool = False

    def share(self, update: int) -> Share:
        planned = self.plan.update(update)
        places_by_rank = deal(planned.milliseconds, self.ranks, self.equally_many)
        passes = max(self.packer.passes(planned.milliseconds[places]) for places in places_by_rank)
        own = planned[places_by_rank[self.rank]]
        seconds = int(planned.milliseconds.sum()) / 1000
        try:
            found = self.reader.read_with_references(own) if self.with_references else self.reader.read(own)
        except OutageError as error:
            return Share(update, [[]] * passes, len(planned), seconds, outage=str(error))
        cuts = self.packer.pack(own.milliseconds, passes)
        micro_batches = [[clip for clip in found[cut] if isinstance(clip, Clip)] for cut in cuts]
        micro_batches += [[]] * (passes - len(cuts))
        return Share(update, micro_batches, len(planned), seconds, [each for each in found if isinstance(each, Damage)])

    def shares(self, updates: range) -> Generator[Share, None, None]:
        if not self.workers:
            yield from map(self.share, updates)
            return
        pool = ThreadPoolExecutor(self.workers, thread_name_prefix="loader")
        ahead: deque[Future[Share]] = deque()
        try:
            for update in updates:
                ahead.append(pool.submit(self.share, update))
                if len(ahead) > 2 * self.workers:
                    yield ahead.popleft().result()
            while ahead:
                yield ahead.popleft().result()
        finally:
            pool.shutdown(wait=False, cancel_futures=True)
