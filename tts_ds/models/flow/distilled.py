"""The distill family: a flow model that learns to speak in a few steps what its teacher says in many."""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from tts_ds.batch import Batch
from tts_ds.config.validation import bounded
from tts_ds.contract import LazyWeights, Loss, ModelSetup, Output, Phase, SpeakOptions, Step
from tts_ds.errors import UserError
from tts_ds.models.flow.config import FlowConfig
from tts_ds.models.flow.family import TEACHER, Flow, blocks_of, new_backbone
from tts_ds.models.flow.solver import path, solver_times
from tts_ds.nn.stacks import stacks_run_by
from tts_ds.transfer import to_device


@dataclass(frozen=True)
class DistilledConfig(FlowConfig):
    """The settings of a distilled flow model. The comment above each field describes its key."""

    # The teacher's guided steps that each of the student's `model.steps` stands for.
    teacher_steps: int = bounded(4, at_least=1)


class DistilledFlow(Flow):
    """A flow model whose backbone predicts its teacher's mean velocity over each of a few fixed steps.

    The teacher speaks each clip's text from noise, with guidance, so the student learns on the very paths that it
    will take. All but the student's backbone stays as the source had it.
    """

    Config = DistilledConfig
    kept_from_base_model: ClassVar[Sequence[str]] = (TEACHER, "timing", "rhythm", "text", "voice", "quality", "aid")
    config: DistilledConfig

    def __init__(self, config: DistilledConfig, setup: ModelSetup) -> None:
        super().__init__(config, setup)
        self.teacher = new_backbone(config, setup.mel)

    def taken_from(self, source: LazyWeights, config: Any) -> LazyWeights:
        """Return the source's weights, with its backbone as both the teacher and the student's start."""
        if isinstance(config, DistilledConfig):
            raise UserError(
                "finetune.source is distilled already, and would go on copying its old teacher. Fine-tune the run "
                "that it was distilled from, and distil that."
            )
        if not isinstance(config, FlowConfig):
            raise UserError("finetune.source is not a flow model, and only those can be distilled. Give one.")
        copies = {name.replace("backbone", TEACHER, 1): name for name in source if name.startswith("backbone.")}
        names = {name: name for name in source} | copies
        return LazyWeights({name: source.shapes[old] for name, old in names.items()}, lambda name: source[names[name]])

    def phases(self, updates: int) -> Sequence[Phase]:
        return [replace(super().phases(updates)[0], frozen=tuple(self.kept_from_base_model))]

    def blocks(self) -> Sequence[nn.Module]:
        return [*super().blocks(), *blocks_of(self.teacher)]

    def flops(self, batch: Batch, step: Step) -> float:
        config, frames = self.config, self._prompting(batch, step).frames
        passes = config.steps * (3 + config.teacher_steps * (2 if config.guidance else 1))
        return 2 * passes * self.backbone.multiply_adds(frames)

    def losses(self, part: str, batch: Batch, step: Step, handover: Mapping[str, Tensor]) -> Output:
        config, draws, prompting = self.config, step.draws, self._prompting(batch, step)
        batch, times = prompting.applied_to(batch, self.setup.mel), self._teachers_times()
        with torch.no_grad(), stacks_run_by(None):
            mel, aligned_text, _ = self.read(batch, 0.0, draws)
            frames, known = aligned_text.frames, self._scaled(mel)
            is_hidden = prompting.task(config, draws).is_hidden(frames)
            # Half of the clips have the default temperature, and the rest any that a user is likely to ask for.
            other = max(1.0, config.temperature) * draws.uniform("temperature")
            temperature = torch.where(draws.uniform("default temperature") < 0.5, config.temperature, other)
            noise = self._noise(frames, draws) * to_device(temperature, frames.device)[frames.clip, None]
            given = self._conditions(aligned_text, known, is_hidden)
            teacher = self._guided(self.teacher, aligned_text, given, config.guidance)
            every = itertools.chain([noise], path(teacher, noise, known, noise, is_hidden, times))
            states = torch.stack(list(itertools.islice(every, 0, None, config.teacher_steps)))

        # One batch holds each clip once for each of the student's steps.
        rows, bounds = (
            frames.copies(config.steps),
            to_device(torch.tensor(times[:: config.teacher_steps]), frames.device),
        )
        prompt, text = given.prompt.repeat(config.steps, 1), given.text.repeat(config.steps, 1)
        starts = bounds[:-1, None].expand(-1, frames.clips).flatten()
        velocity = self.backbone(states[:-1].flatten(0, 1), prompt, text, starts, rows).view_as(states[1:])
        error = (velocity - states.diff(dim=0) / bounds.diff()[:, None, None]).square().mean((0, 2))
        return Output({"distillation": Loss(frames.sum(error * is_hidden), "hidden_frames")})

    def advance(self, sums: Mapping[str, Tensor]) -> None:
        """Leave the source's pace as it is."""

    def solver_settings(self, options: SpeakOptions) -> tuple[list[float], float]:
        config = self.config
        if options.steps not in (None, config.steps) or options.guidance not in (None, config.guidance):
            raise UserError(
                f"This model was distilled to {config.steps} steps with a guidance of {config.guidance:g} built in. "
                "Leave out the steps and the guidance, or distil it with other values."
            )
        return self._teachers_times()[:: config.teacher_steps], 0.0

    def _teachers_times(self) -> list[float]:
        return solver_times(self.config, self.config.steps * self.config.teacher_steps)
