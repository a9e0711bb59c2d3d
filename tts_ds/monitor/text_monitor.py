"""The monitor that tells whether a model is learning its text: it measures the model and checks the transcripts."""

import dataclasses
import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, Self

import torch.distributed as dist
from torch import nn

from tts_ds import config
from tts_ds.errors import MonitorError, check_version
from tts_ds.monitor import statistics
from tts_ds.monitor.causes import LOOP_ADVICE
from tts_ds.monitor.negatives import Negative, negatives
from tts_ds.monitor.own_loop.examples import Example, checked
from tts_ds.monitor.own_loop.loop_subject import InfillFn, LoopSubject, SpeakFn
from tts_ds.monitor.own_loop.untouched import untouched
from tts_ds.monitor.own_loop.user_loss import LossFn, UserLoss
from tts_ds.monitor.reference_aligner import DataCheck
from tts_ds.monitor.results import FORMAT_VERSION, NOISE_LEVELS, AlignerResult, Gap, Probe, ProbeResult, Verdict
from tts_ds.monitor.schedule import LoopSchedule, TrainingProgress
from tts_ds.monitor.subject import Measured, NotFiniteError, Subject
from tts_ds.monitor.verdict import FEWEST_CLIPS_TO_JUDGE_DATA, data_is_sound, diagnose
from tts_ds.utils.console import log

# The other ranks wait while the first trains the reference aligner, and must not time out.
_ALIGNER_UPDATES_A_PROBE = 1000


def text_gap(
    examples: Sequence[Example], loss_fn: LossFn, *, noise: float = NOISE_LEVELS[0], batch_size: int = 8
) -> Gap:
    """Return how much the loss rises, as a fraction of itself, when each example is given another's text."""
    loss = UserLoss(checked(examples), loss_fn, batch_size)
    with untouched():
        loss.check()
        gap = statistics.gap_of(loss.fits(loss.batches, negatives(loss.transcripts), noise).values())
    if not math.isfinite(gap.value):
        raise MonitorError("loss_fn returned a loss that is not finite. Check the weights and the examples' audio.")
    return gap


class TextMonitor:
    """Tells whether a model in any PyTorch loop is learning its text. Call `step` after each optimizer step.

    docs/guides/own-loop.md explains the arguments.
    """

    def __init__(
        self,
        examples: Sequence[Example],
        loss_fn: LossFn,
        warmup_steps: int = 0,
        total_steps: int | None = None,
        *,
        embedding: nn.Module | None = None,
        infill_fn: InfillFn | None = None,
        speak_fn: SpeakFn | None = None,
        train_examples: Sequence[Example] | None = None,
        process_group: "dist.ProcessGroup | None" = None,
        aligned_text: bool = False,
        patience: int | None = None,
        batch_size: int = 8,
    ) -> None:
        with untouched():
            examples = checked(examples)
            loss = UserLoss(examples, loss_fn, batch_size)
            loss.check()
            self._loop = LoopSubject(examples, loss, embedding, infill_fn, speak_fn, train_examples, process_group)
        self._loop.has_aligned_text = aligned_text
        self._schedule = LoopSchedule(warmup_steps, total_steps, patience)
        self._watch(self._loop, LOOP_ADVICE)

    @classmethod
    def of(cls, subject: Subject, advice: Mapping[str, str]) -> Self:
        """Make a monitor for a trainer that decides itself when to check the model, and that stores the results."""
        monitor = cls.__new__(cls)
        monitor._watch(subject, advice)
        return monitor

    def _watch(self, subject: Subject, advice: Mapping[str, str]) -> None:
        self._subject, self._advice, self.verdict = subject, advice, Verdict()

    def step(self, step: int, lr: float | None = None) -> Probe | None:
        """Measure whether the model uses its text, if that is due after this optimizer step, which counts from 1.

        Return None if no measurement is due, or if it fails. A failure is logged as a warning.
        """
        if not self._schedule.advance(int(step), None if lr is None else float(lr)):
            return None
        try:
            with untouched():
                return self.probe(self._schedule.progress())
        except Exception as error:
            log.warning(
                f"The monitor's probe at step {step} failed, and training goes on. {type(error).__name__}: {error}"
            )
            return None

    def probe(self, progress: TrainingProgress) -> Probe:
        """Measure now whether the model uses its text, and update the verdict.

        Raise NotFiniteError on non-finite output.
        """
        measured = self._subject.measure(self._negatives)
        reading = self._reading(measured, progress)
        figures = config.flatten(dataclasses.asdict(reading)).values()
        if not all(math.isfinite(value) for value in figures if isinstance(value, float)):
            raise NotFiniteError(
                "The model's output on the validation clips is not finite, so its text cannot be probed."
            )
        reading = replace(reading, speech=self._subject.speak())
        self.verdict = diagnose(reading, progress, self.verdict, self._advice)
        return Probe(progress.update, self.verdict, reading)

    def state_dict(self) -> dict[str, Any]:
        """Return the monitor's state, as values that `torch.load` reads with `weights_only`. Save the first rank's."""
        reference, embedding = self._loop.reference, self._loop.embedding
        return {
            "version": FORMAT_VERSION,
            "verdict": dataclasses.asdict(self.verdict),
            "schedule": self._schedule.state_dict(),
            "aligner": reference.tensors() if reference else None,
            "initial_embedding": embedding.initial if embedding else None,
        }

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Restore the state that `state_dict` returned."""
        check_version("The monitor's state", state["version"], FORMAT_VERSION)
        self.verdict = config.parse(Verdict, state["verdict"])
        self._schedule.load_state_dict(state["schedule"])
        if self._loop.reference and state["aligner"]:
            self._loop.reference.load(state["aligner"])
        if self._loop.embedding and state["initial_embedding"] is not None:
            self._loop.embedding.initial = state["initial_embedding"].cpu()

    @cached_property
    def _negatives(self) -> dict[int, Negative]:
        return negatives(self._subject.transcripts())

    def _reading(self, measured: Measured, progress: TrainingProgress) -> ProbeResult:
        """Sum up the measurements at one update, checking the transcripts with the monitor's own aligner if need be."""
        live, by_model = measured.fits[NOISE_LEVELS[0]], list(measured.alignments.values())
        transcripts, aligned = self._subject.transcripts(), measured.alignments
        aligner = statistics.aligner_result("model", progress.done, by_model) if by_model else None
        if check := self._data_check(aligner, progress):
            transcripts, aligned = check.transcripts, check.clips
            aligner = statistics.aligner_result("monitor", check.updates, list(aligned.values()))
        reference = self._subject.reference
        return ProbeResult(
            gap=statistics.gap_of(live.values()),
            ema_gap=statistics.gap_of((measured.ema_fits or live).values()),
            gap_by_noise={f"{noise:g}": statistics.gap_of(pairs.values()) for noise, pairs in measured.fits.items()},
            groups=statistics.groups_of(transcripts, self._subject.shares, live, aligned),
            text_has_effect=any(right != wrong for right, wrong in live.values()),
            leak=measured.leak,
            model_aligns=bool(by_model) or self._subject.has_aligned_text,
            aligner=aligner and replace(aligner, needed_updates=reference.corpus.min_updates if reference else 0),
            embedding=measured.embedding,
            durations=statistics.duration_result(by_model) if by_model and measured.predicts_durations else None,
        )

    def _data_check(self, model_aligner: AlignerResult | None, progress: TrainingProgress) -> DataCheck | None:
        """Train the monitor's own small aligner further, and return how well it fits unseen clips.

        Return None while the model's own aligner shows that the data is sound, or may yet do so.
        """
        if (reference := self._subject.reference) is None:
            return None
        vouches = (
            model_aligner and data_is_sound(model_aligner.gap) and model_aligner.gap.clips >= FEWEST_CLIPS_TO_JUDGE_DATA
        )
        if vouches or (model_aligner and progress.done < progress.data_patience / 2):
            return None
        needed = reference.corpus.min_updates
        enough = needed * min(max(4, 0.5 / min(self._subject.shares.values())), 10)
        due = min(progress.aligner_updates(needed), enough)
        return self._subject.on_first_rank(
            lambda: reference.check(round(min(due, reference.updates + _ALIGNER_UPDATES_A_PROBE)))
        )
