"""Reports on a run with several sources: each one's share so far, and losses that do not jump with the batch's mix."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

from tts_ds.data.sampling.sampler import StreamShare
from tts_ds.train.callbacks.base import Callback, UpdateResult
from tts_ds.train.metrics.stream_losses import StreamLoss

# The shares are logged only every so many updates, or a run of a hundred languages would double its metrics' size.
_SHARES_EVERY = 10


class MixMeter(Callback):
    """Adds `train_loss/source/...`, `mix/...`, `share_asked/...` and `share_trained/...` to the metrics."""

    def __init__(self, streams: Sequence[StreamShare]) -> None:
        self._streams = {stream.name: stream for stream in streams}
        self._asked = {stream.name: stream.share for stream in streams}
        # Each stream's seconds of audio in the updates that were not skipped, since the mix last changed.
        self._seconds = dict.fromkeys(self._asked, 0.0)
        # Each stream's losses in the last update that trained on it.
        self._newest: dict[str, dict[str, float]] = {}
        self._has_logged_shares = False

    def on_phase_start(self) -> None:
        if self.trainer.is_loss_new:
            self._newest.clear()

    def on_update_end(self, result: UpdateResult) -> None:
        if len(self._streams) < 2:
            return
        line = result.metrics
        line |= {f"train_loss/source/{name}": stream.losses["loss"] for name, stream in result.streams.items()}
        line |= self._mixed_losses(result.streams)
        if not line.get("skipped"):
            for name, stream in result.streams.items():
                self._seconds[name] += stream.weight * line["audio_seconds"]
                self._newest[name] = stream.losses
        is_due = line["update"] % _SHARES_EVERY == 0 or line["update"] == self.trainer.last_update
        if (is_due or not self._has_logged_shares) and (total := sum(self._seconds.values())):
            trained = {name: seconds / total for name, seconds in self._seconds.items()}
            line |= self._by_group("share_asked", self._asked) | self._by_group("share_trained", trained)
            self._has_logged_shares = True

    def state_dict(self) -> dict[str, Any] | None:
        if len(self._streams) < 2:
            return None
        return {"asked": self._asked, "seconds": self._seconds, "newest": self._newest}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        before, now = state["asked"], self._asked
        if before.keys() == now.keys() and all(math.isclose(before[name], now[name]) for name in now):
            self._seconds, self._newest = state["seconds"], state["newest"]

    def _mixed_losses(self, present: Mapping[str, StreamLoss]) -> dict[str, float]:
        """Return the mean of each corpus's or language's newest losses, weighted by its intended share of the data."""
        if not present:
            return {}
        newest = self._newest | {name: stream.losses for name, stream in present.items()}
        mixed = {}
        for key in next(iter(present.values())).losses:
            shares = {name: self._asked[name] for name, losses in newest.items() if key in losses}
            total = sum(share * newest[name][key] for name, share in shares.items())
            mixed[f"mix/{key}"] = total / sum(shares.values())
        return mixed

    def _by_group(self, prefix: str, shares: Mapping[str, float]) -> dict[str, float]:
        """Return the shares of the data mix as metrics, summed by source and by language."""
        groups: defaultdict[str, float] = defaultdict(float)
        for name, stream in self._streams.items():
            groups[f"{prefix}/source/{stream.source}"] += shares[name]
            if stream.language:
                groups[f"{prefix}/language/{stream.language}"] += shares[name]
        return dict(sorted(groups.items()))
