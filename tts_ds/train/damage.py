"""Clips that could not be read in mid-run. They are named and counted, and too many of them stop the run."""

import dataclasses
from collections import deque
from contextlib import suppress
from typing import Any

from tts_ds import journal
from tts_ds.data.loader import Share
from tts_ds.errors import ExplainedError
from tts_ds.train.job import Job

# The share is judged over about this many of the latest clips, so that a long run cannot hide a new fault.
_RECENT_CLIPS = 1000


class DamageCount:
    def __init__(self, job: Job) -> None:
        self._job = job
        self.total: int = job.resumed.state["damaged_clips"] if job.resumed else 0
        self._recent: deque[tuple[int, int]] = deque()
        self._recent_clips = self._recent_damaged = 0
        self._named_shards: set[str] = set()

    def note(self, share: Share, damaged: int, line: dict[str, Any]) -> None:
        """`damaged` is the update's count over all ranks."""
        self._recent.append((share.clips, damaged))
        self._recent_clips += share.clips
        self._recent_damaged += damaged
        while self._recent_clips - self._recent[0][0] >= _RECENT_CLIPS:
            clips, old = self._recent.popleft()
            self._recent_clips -= clips
            self._recent_damaged -= old
        if damaged:
            self.total += damaged
            line |= {"damaged_clips": damaged, "damaged_total": self.total}
            self._name(share)

    def error(self) -> ExplainedError | None:
        limit = self._job.recipe.data.max_damaged_share
        if self._recent_damaged <= limit * max(self._recent_clips, _RECENT_CLIPS):
            return None
        return ExplainedError(
            f"{self._recent_damaged} of the last {self._recent_clips} clips were damaged, which is more than "
            f"data.max_damaged_share ({limit:g}) allows. The run was saved. {self._job.run.damaged} lists them: "
            "restore those shards, and resume."
        )

    def _name(self, share: Share) -> None:
        world, listing = self._job.world, self._job.run.damaged
        for damage in (damage for own in world.gather(share.damaged) for damage in own if world.is_first):
            with suppress(OSError):
                journal.append_line(listing, {"update": share.update, **dataclasses.asdict(damage)})
            if damage.shard not in self._named_shards:
                self._named_shards.add(damage.shard)
                world.warn(f"update {share.update}: {damage}. Training goes on without such clips; see {listing}.")
