"""Sharing the numbered pieces of a job among ranks and array tasks that never communicate.

The last to finish merges.
"""

import json
import os
import time
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import Self

from tts_ds.distributed.env import DistributedEnv
from tts_ds.jobs.array import ArrayTask
from tts_ds.utils.console import clock, log, print_result

_SECONDS_BETWEEN_REPORTS = 30
# A part is the work that a kill loses, and that one rank takes. A small corpus still gets several.
_FEWEST_CLIPS, _MOST_CLIPS, _PARTS = 16, 2000, 64


def rows_of_parts(clips: int) -> list[range]:
    """Cut a corpus of so many clips into slices that are processed separately, and return each one's range of rows."""
    size = min(max(-(-clips // _PARTS), _FEWEST_CLIPS), _MOST_CLIPS)
    return [range(first, min(first + size, clips)) for first in range(0, clips, size)]


@dataclass(frozen=True)
class Share:
    """The position of a process among all that share a job: its task in an array, and its rank in that task."""

    task: ArrayTask
    ranks: DistributedEnv

    @classmethod
    def of_this_process(cls, part: str | None) -> Self:
        """Return this process's place among those that share a job.

        `part` is `--part`, which overrules a Slurm array.
        """
        task = ArrayTask.of_slurm(os.environ) if part is None else ArrayTask.parse(part)
        return cls(task, DistributedEnv.of_this_process())

    @property
    def is_main(self) -> bool:
        return self.ranks.rank == 0

    def work(
        self,
        sizes: Sequence[float],
        finished: Callable[[], Collection[int]],
        process: Callable[[Sequence[int]], Iterator[int]],
        noun: str = "part",
    ) -> None:
        """Process the unfinished pieces of a shared job that fall to this process, and log the progress.

        `sizes` has each piece's amount of work, and `finished` returns the pieces that are stored already. `process`
        yields each piece once it has stored it, and passes over any that another process has stored by then.
        """
        parts, done = range(len(sizes))[self.task.index :: self.task.count], finished()
        if self.is_main and done:
            log.info(f"Continuing: {len(done):,} of {len(sizes):,} {noun}s are done already.")
        self._report(
            [part for part in parts[self.ranks.rank :: self.ranks.size] if part not in done], sizes, process, noun
        )
        if self.is_main and self.ranks.size > 1:
            # Instead of waiting for a rank that is slow or dead, take its parts, from the far end.
            done = finished()
            self._report([part for part in reversed(parts) if part not in done], sizes, process, noun)

    def report_unmerged(self, as_json: bool) -> None:
        """Tell the user that this task of a job array is done, and that other tasks still have work to finish."""
        log.info(
            f"Part {self.task} is done. The last task merges the parts. If none does, run this again with --part 0/1."
        )
        if as_json:
            print_result(json.dumps({"part": str(self.task), "merged": False}))

    def _report(
        self, parts: Sequence[int], sizes: Sequence[float], process: Callable[[Sequence[int]], Iterator[int]], noun: str
    ) -> None:
        """Process these pieces of a shared job, and on the first rank log now and then how long the rest will take."""
        started = reported = time.monotonic()
        total, done = sum(sizes[part] for part in parts), 0.0
        for count, part in enumerate(process(parts), 1):
            done += sizes[part]
            if self.is_main and done and (now := time.monotonic()) - reported > _SECONDS_BETWEEN_REPORTS:
                left = clock((now - started) / done * (total - done))
                log.info(f"{noun} {count:,}/{len(parts):,} of the first rank, {left} left")
                reported = now
