"""Measuring whether the model of a user's own training loop uses its text, only through the user's functions."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, TypeVar

import torch
import torch.distributed as dist
from torch import Tensor, nn

from tts_ds.errors import MonitorError
from tts_ds.monitor import probes, speech
from tts_ds.monitor.negatives import Negative, Transcript
from tts_ds.monitor.own_loop.embedding_watch import EmbeddingWatch
from tts_ds.monitor.own_loop.example_corpus import ExampleCorpus
from tts_ds.monitor.own_loop.examples import Example, bins_come_first
from tts_ds.monitor.own_loop.user_loss import UserLoss
from tts_ds.monitor.reference_aligner import ReferenceAligner
from tts_ds.monitor.results import NOISE_LEVELS, SpeechResult
from tts_ds.monitor.subject import Measured, Subject

T = TypeVar("T")
# Takes an example and a seed. Returns the prediction from pure noise, shaped like the mel, and a (frames,) mask that is
# true for the hidden frames.
InfillFn = Callable[[Example, int], tuple[Tensor, Tensor]]
# Takes an example. Returns a log mel of its text as the model speaks it, laid out like the example's mel.
SpeakFn = Callable[[Example], Tensor]

_CLIPS_SPOKEN = 2


class LoopSubject(Subject):
    """The model of a user's own training loop, wrapped so that the monitor can measure whether it uses its text."""

    def __init__(
        self,
        examples: list[Example],
        loss: UserLoss,
        embedding: nn.Module | None,
        infill_fn: InfillFn | None,
        speak_fn: SpeakFn | None,
        train_examples: Sequence[Example] | None,
        group: "dist.ProcessGroup | None",
    ) -> None:
        if (infill_fn or speak_fn) and any(example.mel is None for example in examples):
            raise MonitorError("With infill_fn or speak_fn, every example needs its `mel`.")
        self._examples, self._loss, self._infill, self._speak, self._group = examples, loss, infill_fn, speak_fn, group
        self._is_transposed = bool(infill_fn or speak_fn) and bins_come_first([example.mel for example in examples])
        self._rank, ranks = (dist.get_rank(group), dist.get_world_size(group)) if group else (0, 1)
        # Every rank makes equally many calls, because a wrapped model's forward pass may communicate.
        batches = loss.batches
        self._batches = [batches[(first + self._rank) % len(batches)] for first in range(0, len(batches), ranks)]
        self.shares = {
            name: count / len(examples) for name, count in Counter(example.group for example in examples).items()
        }
        self.embedding = None if embedding is None else EmbeddingWatch(embedding)
        self.reference = None
        if train_examples is not None:
            # The model's GPU may have no room to spare.
            self.reference = ReferenceAligner(ExampleCorpus(examples, train_examples), torch.device("cpu"))

    def transcripts(self) -> Sequence[Transcript]:
        return self._loss.transcripts

    def measure(self, negatives: Mapping[int, Negative]) -> Measured:
        def measure_locally() -> Measured:
            self._loss.check_repeatable()
            fits = {noise: self._loss.fits(self._batches, negatives, noise) for noise in NOISE_LEVELS}
            return Measured(fits, leak=self._leak(), embedding=self.embedding.read() if self.embedding else None)

        found = self._on_all(measure_locally)
        fits = {
            noise: dict(sorted(item for measured in found for item in measured.fits[noise].items()))
            for noise in NOISE_LEVELS
        }
        return replace(found[0], fits=fits)

    def speak(self) -> SpeechResult | None:
        if (speak := self._speak) is None:
            return None

        def laid_out(given: Any) -> Tensor:
            mel = torch.as_tensor(given).squeeze(0)
            return speech.finite(mel.T if self._is_transposed else mel)

        def speak_locally() -> SpeechResult:
            chosen = self._examples[:_CLIPS_SPOKEN]
            return speech.speech_result(
                [laid_out(speak(example)) for example in chosen], [laid_out(example.mel) for example in chosen]
            )

        return self._on_all(speak_locally)[0]

    def on_first_rank(self, work: Callable[[], T]) -> T:
        return self._on_all(lambda: None if self._rank else work())[0]  # type: ignore[return-value]

    def _leak(self) -> float | None:
        """Return how far altering masked frames changes their own prediction, which shows a leak, on a few clips."""
        if self._infill is None:
            return None
        leaks = []
        for seed, example in enumerate(self._examples[: probes.LEAK_CLIPS]):
            mel, (before, is_hidden) = torch.as_tensor(example.mel), self._infill(example, seed)
            is_hidden = is_hidden.bool().flatten().cpu()
            mask = is_hidden if self._is_transposed else is_hidden[:, None]
            noise = torch.randn(mel.shape, generator=torch.Generator().manual_seed(seed)) * mask
            after, _ = self._infill(replace(example, mel=mel + noise.to(mel)), seed)
            leaks.append(probes.relative_change(before.cpu() * mask, after.cpu() * mask))
        return max(leaks)

    def _on_all(self, work: Callable[[], T]) -> list[T]:
        """Run a function on every rank, and return all their results. If it fails on one rank, raise on all."""
        if self._group is None:
            return [work()]
        outcome: tuple[Any, str | None]
        try:
            outcome = work(), None
        except Exception as error:
            outcome = None, f"On rank {self._rank}, {type(error).__name__}: {error}"
        outcomes: list[tuple[Any, str | None]] = [outcome] * dist.get_world_size(self._group)
        dist.all_gather_object(outcomes, outcome, self._group)
        if failure := next((failure for _, failure in outcomes if failure), None):
            raise MonitorError(failure)
        return [result for result, _ in outcomes]
