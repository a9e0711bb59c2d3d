"""Measures whether the model of a training job uses its text, shared among the ranks and on unwrapped copies of it."""

from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import cached_property, partial
from typing import TypeVar

import torch
from torch import Tensor
from torch.nn import functional

from tts_ds.batch import Batch
from tts_ds.clip import Clip
from tts_ds.config.schema import Recipe
from tts_ds.contract import Alignment, Collate, Family, ModelSetup, Synthesizes
from tts_ds.distributed.world import World
from tts_ds.monitor import probes, statistics
from tts_ds.monitor.negatives import Negative, Transcript
from tts_ds.monitor.probes import Pair
from tts_ds.monitor.reference_aligner import ReferenceAligner
from tts_ds.monitor.results import NOISE_LEVELS, EmbeddingResult, SpeechResult
from tts_ds.monitor.subject import Measured, Subject
from tts_ds.runs.folder import RunFolder
from tts_ds.text.tokenizer import Tokenizer
from tts_ds.train.callbacks.monitor.aligner_corpus import RunCorpus
from tts_ds.train.callbacks.monitor.text_samples import TextSamples
from tts_ds.train.callbacks.validation import ValidationClips
from tts_ds.train.phases import is_trained
from tts_ds.train.plain_copy import EvaluationError
from tts_ds.train.train_module import TrainModule

T = TypeVar("T")

_CLIPS_PER_SOURCE = 16


class TextProbes(Subject):
    """The model of a training job, as the text monitor measures it. Every rank calls each method together."""

    reference: ReferenceAligner

    def __init__(
        self,
        recipe: Recipe,
        world: World,
        run: RunFolder,
        clips: ValidationClips,
        collate: Collate,
        setup: ModelSetup,
        tokenizer: Tokenizer,
        symbols: Counter[str],
        initial_table: Callable[[Tensor], Tensor],
    ) -> None:
        """Choose the clips on which the model's use of text is measured, and prepare the monitor's own aligner.

        `symbols` counts the corpus's symbols. `initial_table` returns the text embedding as it was before the first
        update.
        """
        self._recipe, self._world, self._collate, self._initial = recipe, world, collate, initial_table
        wanted, sources = recipe.monitor.clips, clips.loader.sampler.sources
        self.clips = replace(clips, clips_per_source=max(wanted // len(sources), min(wanted, _CLIPS_PER_SOURCE)))
        self.shares = {source.name: source.share for source in sources}
        self._corpus = RunCorpus(self.clips, recipe.data, collate, setup, symbols)
        self.reference = ReferenceAligner(self._corpus, world.device)
        self._initial_table: Tensor | None = None
        written = {symbol: count for symbol, count in symbols.items() if not symbol.isspace()}
        self._unknown_share = sum(tokenizer.unknown(written).values()) / max(1, sum(written.values()))
        self._samples = TextSamples(recipe, world, run, self.clips, collate, self._reference_alignment)

    def point_at(self, module: TrainModule, update: int, is_last: bool, is_suspect: bool) -> None:
        """Set the model and the update for the monitor's next measurement.

        Call `release` afterwards, as each training phase has a new module.
        """
        self._module, self._update = module, update
        self._is_last, self._is_suspect = is_last, is_suspect

    def release(self) -> None:
        del self._module

    def transcripts(self) -> list[Transcript]:
        return self._transcripts

    def measure(self, negatives: Mapping[int, Negative]) -> Measured:
        module, averaged = self._module, None
        if module.state.has_ema:
            with module.plain_model("ema", only_to_run=True) as model:
                averaged = self._fits(model, negatives, NOISE_LEVELS[0])
        with module.plain_model("weights", only_to_run=True) as model:
            return Measured(
                fits={noise: self._fits(model, negatives, noise) for noise in NOISE_LEVELS},
                ema_fits=averaged,
                alignments=self._by_clip(partial(probes.alignments, model.align, negatives=negatives)),
                predicts_durations=module.phase.speaks and model.speaks_by_alignment(),
                leak=self._leak(model),
                embedding=self._embedding(module, model),
            )

    def speak(self) -> SpeechResult | None:
        module = self._module
        if not (self._recipe.monitor.samples and isinstance(module.model, Synthesizes)):
            return None
        result = self._samples.speak(module, self._update, self._is_last, self._is_suspect)
        return result if module.phase.speaks else None

    def on_first_rank(self, work: Callable[[], T]) -> T:
        return self._gathered(lambda: work() if self._world.is_main else None)[0]  # type: ignore[return-value]

    @cached_property
    def _transcripts(self) -> list[Transcript]:
        found = self._gathered(
            lambda: [Transcript.of(clip) for clips in self.clips.local_micro_batches for clip in clips]
        )
        return sorted(
            (transcript for of_rank in found for transcript in of_rank), key=lambda transcript: transcript.key
        )

    def _reference_alignment(self, clips: list[Clip]) -> Alignment:
        return self.reference.align(self._corpus.recordings(clips))

    def _gathered(self, work: Callable[[], T]) -> list[T]:
        """Run work on every rank and return all the results, or give up this measurement if it failed on any."""
        if (results := self._world.try_on_all("A probe of the text", work)) is None:
            raise EvaluationError
        return results

    def _by_clip(self, measure: Callable[[Batch], Mapping[int, T]]) -> dict[int, T]:
        """Measure each rank's share of the clips, and return every clip's result by its key."""
        found = self._gathered(lambda: [measure(self._collate(clips)) for clips in self.clips.local_micro_batches])
        return dict(sorted(item for of_rank in found for results in of_rank for item in results.items()))

    def _fits(self, model: Family, negatives: Mapping[int, Negative], noise: float) -> dict[int, Pair]:
        return self._by_clip(partial(probes.text_fits, model, negatives=negatives, noise=noise))

    def _leak(self, model: Family) -> float | None:
        """Return how far altering masked frames changes their own prediction on a few clips, if the model masks any."""
        chosen = {transcript.key for transcript in self._transcripts[: probes.LEAK_CLIPS]}

        def local_leaks() -> list[float | None]:
            clips = [clip for clips in self.clips.local_micro_batches for clip in clips if clip.key in chosen]
            return [probes.leak(model, self._collate([clip])) for clip in clips]

        return max(
            (leak for of_rank in self._gathered(local_leaks) for leak in of_rank if leak is not None), default=None
        )

    def _embedding(self, module: TrainModule, model: Family) -> EmbeddingResult:
        """Measure how far the text embedding has moved, and how much gradient it gets by the optimizer's moments."""
        table = model.text_embedding().weight
        name = next(name for name, parameter in model.named_parameters() if parameter is table)
        by_row, width = torch.zeros(len(table), device=self._world.device), table.shape[1]
        for shard in module.state.owned:
            if shard.name == name and "exp_avg_sq" in shard.tensors:
                rows = functional.pad(shard.tensors["exp_avg_sq"], (shard.start % width, -shard.stop % width))
                by_row[shard.start // width :][: len(rows) // width] = rows.view(-1, width).sum(dim=1)
        gradient, table = statistics.gradient_norm(self._world.sum_(by_row)), table[: statistics.WATCHED_ROWS]
        if self._initial_table is None:
            self._initial_table = self._initial(table)
        reading = statistics.embedding_result(table, self._initial_table, gradient, self._unknown_share)
        return replace(reading, is_frozen=not is_trained(name, model, module.phase, self._recipe.finetune.freeze))
