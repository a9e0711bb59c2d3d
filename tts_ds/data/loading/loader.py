"""The loader, which gives one rank its batch for each update, and reads ahead in processes or threads.

Beside a GPU the training thread is in Python nearly all the time. A thread that decodes then waits for the
interpreter's lock many times a clip, and takes it from training, so the work goes to processes. On a CPU each
operation is long and leaves the lock free, and threads start sooner.
"""

import socket
from collections import deque
from collections.abc import Generator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, fields, replace

import numpy as np
from numpy.typing import NDArray

from tts_ds.clip import Clip
from tts_ds.data.format.storage import OutageError
from tts_ds.data.loading.decode import ClipReader
from tts_ds.data.loading.fetch import Damage
from tts_ds.data.loading.local_batch import LocalBatch, receive_batch
from tts_ds.data.loading.workers import from_workers
from tts_ds.data.sampling.balance import Packer, Positions, balance, cost
from tts_ds.data.sampling.sampler import GlobalSampler, SampledClips


@dataclass(frozen=True)
class Loader:
    """The part of the trainer that samples, balances, reads and packs one rank's clips for each update."""

    sampler: GlobalSampler
    reader: ClipReader
    packer: Packer
    rank: int = 0
    ranks: int = 1
    workers: int = 0
    with_references: bool = False
    equally_many: bool = False
    on_threads: bool = False

    def batch(self, update: int) -> LocalBatch:
        """Read this rank's clips for one update, cut into micro-batches."""
        local, blank = self._local_clips(update)
        try:
            found = self.reader.read_with_references(local) if self.with_references else self.reader.read(local)
        except OutageError as error:
            return replace(blank, outage=str(error))
        cuts = self.packer.pack(local.milliseconds, len(blank.micro_batches))
        read = [[clip for clip in found[cut] if isinstance(clip, Clip)] for cut in cuts]
        damaged = [outcome for outcome in found if isinstance(outcome, Damage)]
        return replace(blank, micro_batches=read + blank.micro_batches[len(cuts) :], damaged=damaged)

    def batches(self, updates: range) -> Generator[LocalBatch, None, None]:
        """Yield the batch of each update in order, reading ahead if the loader has workers."""
        if not self.workers:
            yield from map(self.batch, updates)
        elif self.on_threads:
            yield from self._from_threads(updates)
        else:
            # A subclass may need torch.
            plain = Loader(**{field.name: getattr(self, field.name) for field in fields(Loader)})
            yield from from_workers(plain, updates, self.workers, self._take)

    def balanced(self, milliseconds: NDArray[np.int64], ranks: int) -> list[Positions]:
        """Divide clips of these lengths among the ranks at about equal cost. Return each rank's indexes."""
        return balance(milliseconds, ranks, self.equally_many, self.packer.attention_milliseconds)

    def cost(self, milliseconds: NDArray[np.int64]) -> int:
        """Return the total cost of clips of these lengths, in the unit that ranks are balanced by."""
        return int(cost(milliseconds, self.packer.attention_milliseconds).sum())

    def _local_clips(self, update: int) -> tuple[SampledClips, LocalBatch]:
        """Return this rank's clips for an update, and its batch with every micro-batch still empty."""
        sampled = self.sampler.update(update)
        indexes_by_rank = self.balanced(sampled.milliseconds, self.ranks)
        count = max(self.packer.count(sampled.milliseconds[indexes]) for indexes in indexes_by_rank)
        blank = LocalBatch(update, [[]] * count, len(sampled), int(sampled.milliseconds.sum()) / 1000)
        return sampled[indexes_by_rank[self.rank]], blank

    def _take(self, link: socket.socket, update: int) -> LocalBatch:
        try:
            return self._receive(link)
        except OutageError as error:
            # The worker could not even sample, and this rank must still make as many micro-batches as the others.
            return replace(self._local_clips(update)[1], outage=str(error))

    def _receive(self, link: socket.socket) -> LocalBatch:
        return receive_batch(link, lambda shape: np.empty(shape, np.float32))[0]

    def _from_threads(self, updates: range) -> Generator[LocalBatch, None, None]:
        pool = ThreadPoolExecutor(self.workers, thread_name_prefix="loader")
        ahead: deque[Future[LocalBatch]] = deque()
        try:
            for update in updates:
                ahead.append(pool.submit(self.batch, update))
                if len(ahead) > 2 * self.workers:
                    yield ahead.popleft().result()
            while ahead:
                yield ahead.popleft().result()
        finally:
            pool.shutdown(wait=False, cancel_futures=True)
