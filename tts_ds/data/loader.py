"""One rank's share of each update, read ahead by threads.

Decoding, resampling and reading all release the interpreter's lock, so threads serve as well as processes
would, with no copies between them and nothing left running after a crash.
"""

from collections import deque
from collections.abc import Generator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass

from tts_ds.batch import Clip
from tts_ds.data.deal import Packer, deal
from tts_ds.data.plan import Plan
from tts_ds.data.reader import ClipReader


@dataclass(frozen=True)
class Share:
    update: int
    # As many on every rank. An empty one stands for a weightless pass.
    micro_batches: list[list[Clip]]
    # Of the whole update, over all ranks.
    clips: int
    seconds: float


@dataclass(frozen=True)
class Loader:
    plan: Plan
    reader: ClipReader
    packer: Packer
    rank: int = 0
    ranks: int = 1
    workers: int = 0

    def share(self, update: int) -> Share:
        planned = self.plan.update(update)
        places_by_rank = deal(planned.milliseconds, self.ranks)
        passes = max(self.packer.passes(planned.milliseconds[places]) for places in places_by_rank)
        own = planned[places_by_rank[self.rank]]
        clips = self.reader.read(own)
        micro_batches = [clips[cut] for cut in self.packer.pack(own.milliseconds, passes)]
        micro_batches += [[] for _ in range(passes - len(micro_batches))]
        return Share(update, micro_batches, len(planned), int(planned.milliseconds.sum()) / 1000)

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
