"""Counts what a run could not train on: updates that were not finite, damaged clips, and tokens that no batch had."""

import dataclasses
from collections import deque
from collections.abc import Mapping
from contextlib import suppress
from itertools import chain

from tts_ds.data.loading.local_batch import LocalBatch
from tts_ds.errors import ExplainedError
from tts_ds.runs import jsonl
from tts_ds.train.callbacks.base import Callback, UpdateResult

_NAMED_CLIPS = 8
# In fp16, DeepSpeed by default lowers the loss scale after this many overflows.
_SKIPS_BEFORE_THE_SCALE_FALLS = 2
# Damage is measured over about this many of the latest clips, so that a long run cannot hide a new fault.
_RECENT_CLIPS = 1000


class _Counter(Callback):
    """A callback whose whole saved state is one running total."""

    total = 0

    def state_dict(self) -> int:
        return self.total

    def load_state_dict(self, state: int) -> None:
        self.total = state


class SkipGuard(_Counter):
    """Counts skipped updates, and ends the run when too many in a row have a loss or gradient that is not finite."""

    def __init__(self, most_in_a_row: int) -> None:
        self._most_in_a_row = most_in_a_row
        self._in_a_row = self._skips_at_that_scale = 0
        self._scales_at_last_skip: tuple[float, ...] = ()

    def on_update_end(self, result: UpdateResult) -> None:
        trainer, line = self.trainer, result.metrics
        if line.get("skipped"):
            self.total += 1
        line["skipped_total"] = self.total
        if not line.get("skipped") or "spike_clips" in line:
            self._in_a_row = self._skips_at_that_scale = 0
        elif cause := self._count(line.get("non_finite_clips"), line):
            trainer.world.warn(f"update {trainer.update} was skipped on all ranks: {cause}")
        # Weights that keep giving no finite loss would be no place to resume from.
        trainer.is_non_finite = self._in_a_row >= min(2, self._most_in_a_row)
        if self._in_a_row >= self._most_in_a_row:
            error = ExplainedError(
                f"{self._in_a_row} updates in a row, up to update {trainer.update}, had a loss or gradient that is not "
                "finite. None was applied. The weights that gave them were not saved, and a resume starts from the "
                "last checkpoint. Check the clips named above, lower optimizer.learning_rate, or try another "
                "train.precision."
            )
            trainer.request_failure(error)
        elif self._in_a_row and trainer.update == trainer.last_update:
            trainer.world.warn("The run ended on skipped updates, so its last checkpoint may have diverged.")

    def _count(self, clips: list[str] | None, line: Mapping[str, float]) -> str | None:
        """Count a skipped update against the limit if it deserves that, and return the cause to warn of, if any."""
        if clips is None:
            return "none of its clips could be read"
        if not clips and self._is_searching(tuple(line[key] for key in line if key.endswith("loss_scale"))):
            return None
        self._in_a_row += 1
        named = ", ".join(clips[:_NAMED_CLIPS])
        if len(clips) > _NAMED_CLIPS:
            named += f" and {len(clips) - _NAMED_CLIPS} more"
        return f"the loss is not finite on {named}" if clips else "its gradient is not finite"

    def _is_searching(self, scales: tuple[float, ...]) -> bool:
        """Return whether an overflow is part of fp16's search for a loss scale, which lasts while the scales fall."""
        self._skips_at_that_scale = self._skips_at_that_scale + 1 if scales == self._scales_at_last_skip else 1
        self._scales_at_last_skip = scales
        return bool(scales) and self._skips_at_that_scale <= _SKIPS_BEFORE_THE_SCALE_FALLS


class DamageGuard(_Counter):
    """Lists the clips that could not be read, and ends the run when they exceed `data.max_damaged_share`."""

    def __init__(self, limit: float) -> None:
        self._limit = limit
        self._recent: deque[tuple[int, int]] = deque()
        self._clips = self._damaged = 0
        self._named_shards: set[str] = set()

    def on_update_end(self, result: UpdateResult) -> None:
        trainer, damaged = self.trainer, result.flags["damaged clips"]
        self._recent.append((result.batch.clips, damaged))
        self._clips, self._damaged = self._clips + result.batch.clips, self._damaged + damaged
        while self._clips - self._recent[0][0] >= _RECENT_CLIPS:
            clips, old = self._recent.popleft()
            self._clips, self._damaged = self._clips - clips, self._damaged - old
        if damaged:
            self.total += damaged
            result.metrics |= {"damaged_clips": damaged, "damaged_total": self.total}
            self._name(result.batch)
        if self._damaged > self._limit * max(self._clips, _RECENT_CLIPS):
            error = ExplainedError(
                f"{self._damaged} of the last {self._clips} clips were damaged, which is more than "
                f"data.max_damaged_share ({self._limit:g}) allows. The run was saved. {trainer.run.damaged} lists "
                "them: restore those shards, and resume."
            )
            trainer.request_failure(error)

    def _name(self, batch: LocalBatch) -> None:
        """Write every rank's damaged clips to damaged.jsonl, and warn once for each shard."""
        world, listing = self.trainer.world, self.trainer.run.damaged
        by_rank = world.gather(batch.damaged)
        if not world.is_main:
            return
        for damage in chain.from_iterable(by_rank):
            with suppress(OSError):
                jsonl.append_line(listing, {"update": batch.update, **dataclasses.asdict(damage)})
            if damage.shard not in self._named_shards:
                self._named_shards.add(damage.shard)
                world.warn(f"update {batch.update}: {damage}. Training goes on without such clips; see {listing}.")


class UnseenTokens(Callback):
    """Tracks the tokens of the vocabulary that training has never met, so that checkpoints can list them.

    Such tokens come from clips that were filtered out, or kept for validation.
    """

    def __init__(self, unseen: frozenset[int]) -> None:
        self._unseen = set(unseen)

    def on_update_end(self, result: UpdateResult) -> None:
        if self._unseen:
            for clips in result.batch.micro_batches:
                self._unseen.difference_update(*(clip.tokens for clip in clips))

    def state_dict(self) -> list[int]:
        self._unseen = set.intersection(*self.trainer.world.gather(self._unseen))
        return sorted(self._unseen)
