"""Works out how much work the sampler gives a rank, from the indexes and without reading audio."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache, cached_property

import numpy as np
import torch

from tts_ds.batch import Clip
from tts_ds.contract import Step, TrainableModel
from tts_ds.data.sampling.balance import Packer
from tts_ds.data.sampling.longest import longest_clips
from tts_ds.data.sampling.sampler import SampledClips
from tts_ds.data.sampling.sources import Source
from tts_ds.doctor.estimate.model_size import features_for
from tts_ds.train.start.context import TrainingContext

_SAMPLED_UPDATES = 16
_SAMPLED_CLIPS = 16


class Workload:
    """The clips that each rank gets in the run's next few updates, and figures about them."""

    def __init__(self, context: TrainingContext, ranks: int) -> None:
        self._context = context
        self.ranks = ranks
        self.first_update = first_update(context)
        self.longest_seconds = context.loader.sampler.longest_milliseconds / 1000
        self._updates = [context.loader.sampler.update(self.first_update + ahead) for ahead in range(_SAMPLED_UPDATES)]
        # For each update, the lengths of each rank's clips, from long to short.
        self._by_rank = [
            [update.milliseconds[indexes] for indexes in context.loader.balanced(update.milliseconds, ranks)]
            for update in self._updates
        ]
        self._busy = [lengths for by_rank in self._by_rank for lengths in by_rank if len(lengths)]
        self.seconds_an_update = float(np.mean([update.milliseconds.sum() for update in self._updates])) / 1000
        self.clips_an_update = round(float(np.mean([len(update) for update in self._updates])))
        self._largest = max(self._busy, key=np.sum)
        # Advice asks about the same few sizes again and again.
        self.micro_batches = cache(self._count_micro_batches)

    @cached_property
    def whole_batch_seconds(self) -> float:
        """The seconds of a micro-batch that holds any rank's whole share of an update, padding included."""
        return max(self.longest_seconds, max(len(lengths) * int(lengths[0]) for lengths in self._busy) / 1000)

    @cached_property
    def idle_share(self) -> float:
        """The fraction of their time in which ranks would wait for the busiest one."""
        cost = self._context.loader.cost
        busiest = sum(max(map(cost, by_rank)) for by_rank in self._by_rank)
        return 1 - sum(map(cost, self._busy)) / (busiest * self.ranks)

    def _count_micro_batches(self, micro_batch_seconds: float) -> float:
        packer = self._packer(micro_batch_seconds)
        return float(np.mean([max(map(packer.count, by_rank)) for by_rank in self._by_rank]))

    def micro_batch_audio(self, micro_batch_seconds: float) -> float:
        """Return the most seconds of audio in one micro-batch. A clip that is over the budget goes alone."""
        packer, largest = self._packer(micro_batch_seconds), self._largest
        milliseconds = int(largest.sum())
        if not packer.padding_is_free:
            cuts = packer.pack(largest, packer.count(largest))
            milliseconds = max(milliseconds, *(len(largest[cut]) * int(largest[cut][0]) for cut in cuts))
        return max(self.longest_seconds, min(micro_batch_seconds, milliseconds / 1000))

    def flops_an_update(self, model: TrainableModel) -> float | None:
        """Return an update's operations, averaged over the run's phases, or None if the family does not count them."""
        context, sampled = self._context, SampledClips.joined(self._updates)
        by_length = np.argsort(sampled.milliseconds)
        sample = sampled[by_length[(2 * np.arange(_SAMPLED_CLIPS) + 1) * len(sampled) // (2 * _SAMPLED_CLIPS)]]
        phases = model.phases(context.recipe.train.updates)
        lengths = np.diff([*(phase.first_update for phase in phases), context.recipe.train.updates + 1]).clip(0)
        total = 0.0
        for position in range(len(sample)):
            batch = context.collate([stand_in(context, sample, position)], device=torch.device("cpu"))
            for phase, updates in zip(phases, lengths, strict=True):
                if (flops := model.flops(batch, Step(phase.first_update, phase, batch.draws(0)))) is None:
                    return None
                total += flops * float(updates / lengths.sum())
        return total * self.seconds_an_update * 1000 / int(sample.milliseconds.sum())

    def _packer(self, micro_batch_seconds: float) -> Packer:
        return replace(self._context.loader.packer, budget_milliseconds=micro_batch_seconds * 1000)


def first_update(context: TrainingContext) -> int:
    return context.resumed.update + 1 if context.resumed else 1


def stand_in(context: TrainingContext, sampled: SampledClips, position: int) -> Clip:
    """Return a clip of noise whose audio and text are as long as those of a sampled clip."""
    index = context.loader.sampler.sources[sampled.sources[position]].index
    samples = int(sampled.milliseconds[position]) * context.setup.mel.sample_rate // 1000
    count = round(int(index["characters"][sampled.rows[position]]) * tokens_a_character(context))
    clip, seconds = context.dummy_clip, samples / context.setup.mel.sample_rate
    tokens, features = (context.tokenizer.unknown_id,) * max(2, count), features_for(context.setup, seconds, clip)
    return replace(clip, waveform=np.resize(clip.waveform, samples), tokens=tokens, features=features)


def tokens_a_character(context: TrainingContext) -> float:
    """Estimate how many tokens a character of the corpus's text becomes."""
    texts = context.loader.sampler.sources[0].index.sample_texts()[:_SAMPLED_CLIPS]
    if context.tokenizer.voice or not any(texts):
        return 1.0
    return sum(len(context.tokenizer.encode(text)) for text in texts) / sum(map(len, texts))


def longest_batch(sources: Sequence[Source], seconds: float) -> SampledClips:
    """Return the longest clips that the run trains on, as many as fill `seconds` with their padding."""
    longest = max(source.selection.totals.longest_milliseconds for source in sources)
    count = max(1, round(seconds * 1000) // longest)
    found = longest_clips(sources, count)
    # A corpus that is smaller than the batch comes round again.
    positions = np.resize(np.arange(len(found)), count)
    return found[positions[np.argsort(-found.milliseconds[positions], kind="stable")]]
