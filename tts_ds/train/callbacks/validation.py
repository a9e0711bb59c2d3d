"""Shares the validation clips between the ranks, and measures the model's loss on them."""

import math
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from itertools import chain
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tts_ds.clip import Clip
from tts_ds.config.schema import TrainConfig
from tts_ds.contract import TrainableModel
from tts_ds.data.loading.loader import Loader
from tts_ds.data.loading.validation_set import MOST_CLIPS, ValidationSet
from tts_ds.train.callbacks.base import Callback, UpdateResult
from tts_ds.train.passes import LossSums, validation_loss, validation_sums
from tts_ds.train.plain_copy import EvaluationError
from tts_ds.utils.groups import groups_of

_MOST_GROUPS_SAMPLED = 12


@dataclass
class ValidationClips:
    """A run's validation clips. They are read at first use, by when the first rank has written the run's copy."""

    path: Path
    loader: Loader
    clips_per_source: int = MOST_CLIPS

    def __len__(self) -> int:
        return len(self._longest_first)

    @cached_property
    def stored(self) -> ValidationSet:
        return ValidationSet.open(self.path)

    @cached_property
    def local_micro_batches(self) -> list[list[Clip]]:
        """The clips of this rank, in micro-batches. Each clip is on exactly one rank, and a rank may have none."""
        return list(self.micro_batches(self.loader.rank, self.loader.ranks))

    def micro_batches(self, rank: int = 0, ranks: int = 1) -> Iterator[list[Clip]]:
        """Yield one rank's share of the clips, in micro-batches that each have a single source and language."""
        packer = self.loader.packer
        for group in self._by_origin(self._longest_first[rank::ranks]):
            clips, lengths = self.read(group), self.stored.column("milliseconds")[group]
            yield from (clips[cut] for cut in packer.pack(lengths, packer.count(lengths)))

    def middling(self, count: int) -> list[Clip]:
        """Return about `count` clips of medium length, with some of each source and language, alike on every rank."""
        groups = self._by_origin(self._longest_first)[: max(count, _MOST_GROUPS_SAMPLED)]
        per_group = math.ceil(count / max(1, len(groups)))
        chosen = []
        for group in groups:
            first = max(0, (len(group) - per_group) // 2)
            chosen += group[first : first + per_group]
        return self.read(chosen)

    def read(self, indexes: list[int]) -> list[Clip]:
        """Decode the validation clips with these indexes."""
        return self.stored.decoded(indexes, self.loader.reader)

    def _by_origin(self, indexes: NDArray[np.intp]) -> list[list[int]]:
        """Group the indexes of clips by their source and language."""
        groups = defaultdict(list)
        for index in indexes.tolist():
            groups[self.stored.origins[index]].append(index)
        return [groups[origin] for origin in sorted(groups)]

    @cached_property
    def _longest_first(self) -> NDArray[np.intp]:
        indexes = np.flatnonzero(self.stored.indexes_in_source() < self.clips_per_source)
        return indexes[np.argsort(-self.stored.column("milliseconds")[indexes], kind="stable")]


class _Measured(NamedTuple):
    """The loss of one micro-batch, whose clips all have the same source and language."""

    origin: tuple[str, str]
    sums: LossSums


class Validation(Callback):
    """Adds the validation loss of the EMA weights to the metrics: over all clips, and by source and language."""

    def __init__(self, settings: TrainConfig, clips: ValidationClips) -> None:
        self._settings, self._clips = settings, clips

    def on_update_end(self, result: UpdateResult) -> None:
        every, update = self._settings.held_out_every, self.trainer.update
        if not (every and (update % every == 0 or update == self._settings.updates) and len(self._clips)):
            return
        # Late in a run, this loss falls by less than bf16 would round it.
        copy = self.trainer.module.plain_model("ema", only_to_run=True, in_fp32=True)
        with suppress(EvaluationError), copy as model:
            if results := self.trainer.world.try_on_all("The validation loss", lambda: self._measure_local(model)):
                batches = list(chain.from_iterable(results))
                result.metrics["held_out_loss"] = self._comparable_loss(batches)
                for name, indexes in groups_of([batch.origin for batch in batches]).items():
                    group = [batches[index] for index in indexes]
                    result.metrics[f"held_out_loss/{name}"] = self._comparable_loss(group)

    def _comparable_loss(self, batches: list[_Measured]) -> float:
        """Return the loss of these micro-batches, without those of sources that were added later than the rest."""
        earliest = self._clips.stored.earliest(batches, lambda batch: batch.origin[0])
        return validation_loss([batch.sums for batch in earliest])

    def _measure_local(self, model: TrainableModel) -> list[_Measured]:
        """Measure this rank's share of the validation clips."""
        module, measured = self.trainer.module, []
        for batch in map(module.collate, self._clips.local_micro_batches):
            sums = validation_sums(model, batch, self.trainer.update, module.phase, self._settings.seed)
            measured.append(_Measured((batch.clips[0].corpus, batch.clips[0].language), sums))
        return measured
