"""Saves and stops a run for a cause from outside: a signal, the time limit, or storage that stays unreachable."""

import math
from collections.abc import Mapping

from tts_ds.data.format.storage import OutageError
from tts_ds.data.loading.local_batch import LocalBatch
from tts_ds.distributed.signals import PausedError, StopRequest
from tts_ds.train.callbacks.base import Callback, UpdateResult

# The flag that a rank raises once `train.max_minutes` is spent.
OUT_OF_TIME = "out of time"


class Preemption(Callback):
    """Makes all ranks save and exit together when any one of them gets a signal, runs out of time or loses its data."""

    def __init__(self, request: StopRequest, max_minutes: float | None) -> None:
        self._request, self._max_minutes = request, max_minutes or math.inf

    def on_phase_start(self) -> None:
        if paused := self._signalled():
            self.trainer.abort(paused)

    def flags(self, batch: LocalBatch) -> Mapping[str, int]:
        is_late = self._request.minutes() >= self._max_minutes
        return {"outage": bool(batch.outage), "signalled": bool(self._request.reason()), OUT_OF_TIME: is_late}

    def before_optimizer_step(self, batch: LocalBatch, flags: Mapping[str, int]) -> None:
        if not flags["outage"]:
            return
        trainer, kept = self.trainer, self._kept_update()
        cause = next(filter(None, trainer.world.gather(batch.outage)))
        lost = f"unsaved because its last updates were skipped, so updates {kept + 1} on are lost"
        outage = OutageError(
            f"{cause} The run stopped after update {trainer.update}, "
            f"{'with nothing lost' if kept == trainer.update else lost}. "
            "Resume it when the storage is back, or raise data.retry_seconds and cluster.stall_seconds."
        )
        # A signal makes reads give up.
        trainer.abort(self._signalled() or outage)

    def on_update_end(self, result: UpdateResult) -> None:
        if result.flags[OUT_OF_TIME]:
            self.trainer.request_pause(self._paused("train.max_minutes is spent"))
        elif result.flags["signalled"] and (paused := self._signalled()):
            self.trainer.request_pause(paused)

    def _signalled(self) -> PausedError | None:
        """Return the pause to raise if any rank has had a signal to stop. Every rank calls this."""
        reasons = self.trainer.world.gather(self._request.reason())
        return next((self._paused(f"Rank {rank} {reason}") for rank, reason in enumerate(reasons) if reason), None)

    def _paused(self, reason: str) -> PausedError:
        outcome = f"saved after update {kept}" if (kept := self._kept_update()) else "stopped with nothing to save"
        return PausedError(f"{reason}, so the run {outcome}. The same command goes on from there.")

    def _kept_update(self) -> int:
        """Return the update that a resume will go on from. Weights that give no finite loss are not saved."""
        return self.trainer.checkpointer.saved_update if self.trainer.is_non_finite else self.trainer.update
