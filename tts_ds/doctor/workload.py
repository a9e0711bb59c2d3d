"""The work that the plan gives a rank, from the indexes alone."""

from collections.abc import Sequence
from functools import cache, cached_property

import numpy as np
import torch
from numpy.typing import NDArray

from tts_ds.batch import Batch, Clip
from tts_ds.contract import Family, Step
from tts_ds.data.deal import Packer, cost, deal
from tts_ds.data.plan import PlannedClips
from tts_ds.data.sources import Source
from tts_ds.train.job import Job

_SAMPLED_UPDATES = 16
_SAMPLED_CLIPS = 16
_SCAN_ROWS = 1 << 20


class Workload:
    def __init__(self, job: Job, ranks: int) -> None:
        self._job = job
        self.ranks = ranks
        self.first_update = first_update(job)
        self.longest_seconds = job.loader.plan.longest_milliseconds / 1000
        self._updates = [job.loader.plan.update(self.first_update + ahead) for ahead in range(_SAMPLED_UPDATES)]
        # For each update, the lengths of each rank's clips, from long to short.
        self._shares = [
            [each.milliseconds[own] for own in deal(each.milliseconds, ranks, job.loader.equally_many)]
            for each in self._updates
        ]
        self._busy = [share for shares in self._shares for share in shares if len(share)]
        self.seconds_an_update = float(np.mean([each.milliseconds.sum() for each in self._updates])) / 1000
        self.clips_an_update = round(float(np.mean([len(each) for each in self._updates])))
        self._largest = max(self._busy, key=np.sum)
        # Advice asks about the same few sizes again and again.
        self.passes = cache(self._passes)

    @cached_property
    def one_pass_seconds(self) -> float:
        """The micro-batch that holds any rank's whole share, padding included."""
        return max(self.longest_seconds, max(len(share) * int(share[0]) for share in self._busy) / 1000)

    @cached_property
    def idle_share(self) -> float:
        busiest = sum(max(int(cost(share).sum()) for share in shares) for shares in self._shares)
        return 1 - sum(int(cost(share).sum()) for share in self._busy) / (busiest * self.ranks)

    def _passes(self, micro_batch_seconds: float) -> float:
        packer = self._packer(micro_batch_seconds)
        return float(np.mean([max(map(packer.passes, shares)) for shares in self._shares]))

    def pass_seconds(self, micro_batch_seconds: float) -> float:
        """The most audio in one pass. A clip that is over the budget goes alone."""
        packer, largest = self._packer(micro_batch_seconds), self._largest
        milliseconds = int(largest.sum())
        if not packer.padding_is_free:
            cuts = packer.pack(largest, packer.passes(largest))
            milliseconds = max(milliseconds, *(len(largest[cut]) * int(largest[cut][0]) for cut in cuts))
        return max(self.longest_seconds, min(micro_batch_seconds, milliseconds / 1000))

    def flops_an_update(self, model: Family) -> float | None:
        """On average over the run's phases, if the family counts them."""
        job, planned = self._job, PlannedClips.joined(self._updates)
        by_length = np.argsort(planned.milliseconds)
        sample = planned[by_length[(2 * np.arange(_SAMPLED_CLIPS) + 1) * len(planned) // (2 * _SAMPLED_CLIPS)]]
        phases = model.phases(job.recipe.train.updates)
        lengths = np.diff([*(phase.first_update for phase in phases), job.recipe.train.updates + 1]).clip(0)
        total = 0.0
        for place in range(len(sample)):
            batch = Batch.of([stand_in(job, sample, place)], job.mel, torch.device("cpu"))
            for phase, updates in zip(phases, lengths, strict=True):
                if (flops := model.flops(batch, Step(phase.first_update, phase, batch.draws(0)))) is None:
                    return None
                total += flops * float(updates / lengths.sum())
        return total * self.seconds_an_update * 1000 / int(sample.milliseconds.sum())

    def _packer(self, micro_batch_seconds: float) -> Packer:
        return Packer(micro_batch_seconds * 1000, self._job.loader.packer.padding_is_free)


def first_update(job: Job) -> int:
    return job.resumed.update + 1 if job.resumed else 1


def stand_in(job: Job, planned: PlannedClips, place: int) -> Clip:
    """Noise with the lengths of a planned clip."""
    index = job.loader.plan.sources[planned.sources[place]].index
    samples = int(planned.milliseconds[place]) * job.setup.mel.sample_rate // 1000
    tokens = (job.tokenizer.unknown_id,) * max(2, int(index["characters"][planned.rows[place]]))
    return Clip(np.resize(job.stand_in_clip().waveform, samples), text="", tokens=tokens)


def longest_batch(sources: Sequence[Source], seconds: float) -> PlannedClips:
    """The longest clips that the run trains on, as many as fill so many seconds with their padding."""
    longest = max(source.selection.totals.longest_milliseconds for source in sources)
    count = max(1, round(seconds * 1000) // longest)
    found = PlannedClips.joined(
        [PlannedClips.of(sources, number, _longest_rows(source, count)) for number, source in enumerate(sources)]
    )
    # A corpus that is smaller than the batch comes round again.
    places = np.resize(np.argsort(-found.milliseconds, kind="stable"), count)
    return found[places[np.argsort(-found.milliseconds[places], kind="stable")]]


def _longest_rows(source: Source, count: int) -> NDArray[np.intp]:
    pieces = []
    for first in range(0, len(source.index), _SCAN_ROWS):
        lengths = source.selection.milliseconds(slice(first, first + _SCAN_ROWS))
        places = np.argpartition(-lengths, min(count, len(lengths)) - 1)[:count]
        pieces.append(first + places[lengths[places] > 0])
    return np.concatenate(pieces)
