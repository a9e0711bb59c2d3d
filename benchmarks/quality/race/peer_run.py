"""Trains a peer in stretches of processor time, and keeps its state at each stop."""

import itertools
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from benchmarks.quality.race.corpus import Corpus, with_blanks
from benchmarks.quality.race.peers import PEERS

# Ten clips are about the 32 s of flow-mini's batch. Both peers are published with 32 clips, and clip their norm at 5.
_SMALL_CLIPS, _PUBLISHED_CLIPS = 10, 32
_SMALL_WARMUP = 50
_MAX_NORM = 5.0


class Small(NamedTuple):
    """The settings of a small peer that are searched for."""

    rate: float
    has_blanks: bool

    def __str__(self) -> str:
        return f"{self.rate}-{'with' if self.has_blanks else 'without'}-blanks"


class PeerRun:
    """One run of a peer: the small model with these settings or, without any, the published model and settings."""

    def __init__(self, name: str, small: Small | None, seed: int, corpus: Corpus, work: Path) -> None:
        torch.manual_seed(seed)
        self.folder = work / f"{name}-{small or 'published'}-{seed}"
        self.corpus, self.seed = corpus, seed
        self.peer = PEERS[name](corpus.tokenizer.size + 1, small is not None)
        self.optimizer = self.peer.optimizer()
        self.rate, self.has_blanks = small or (self.peer.published_rate, True)
        self.warmup = _SMALL_WARMUP if small else self.peer.published_warmup
        self.clips = _SMALL_CLIPS if small else _PUBLISHED_CLIPS
        self.updates, self.seconds = 0, corpus.preprocessing_seconds

    def go_to(self, stop: int) -> dict[str, float]:
        """Bring the run to the last update that began within `stop` seconds, and return how far that is."""
        state = self.folder / f"{stop}.pt"
        if state.exists():
            self._load(state)
        else:
            self._train(stop)
            self._save(state)
        weights = sum(weight.numel() for weight in self.peer.model.parameters())
        return {"seconds": round(self.seconds, 1), "updates": self.updates, "weights": weights}

    def speech(self, texts: Sequence[str]) -> Iterator[NDArray[np.float32]]:
        self.peer.model.eval()
        for text in texts:
            ids = self.corpus.ids(text)
            yield self.corpus.waveform(self.peer.speak(with_blanks(ids) if self.has_blanks else ids))

    def _train(self, stop: int) -> None:
        batches = itertools.islice(self.corpus.batches(self.clips, self.seed, self.has_blanks), self.updates, None)
        self.peer.model.train()
        while self.seconds < stop:
            batch = next(batches)
            started = time.process_time()
            self.updates += 1
            for group in self.optimizer.param_groups:
                group["lr"] = self.rate * min(1, self.updates / max(1, self.warmup))
            self.optimizer.zero_grad()
            self.peer.loss(batch).backward()
            torch.nn.utils.clip_grad_norm_(self.peer.model.parameters(), _MAX_NORM, foreach=True)
            self.optimizer.step()
            self.seconds += time.process_time() - started

    def _save(self, path: Path) -> None:
        self.folder.mkdir(parents=True, exist_ok=True)
        torch.save([self.peer.model.state_dict(), self.optimizer.state_dict(), self.updates, self.seconds], path)

    def _load(self, path: Path) -> None:
        weights, moments, self.updates, self.seconds = torch.load(path)
        self.peer.model.load_state_dict(weights)
        self.optimizer.load_state_dict(moments)
