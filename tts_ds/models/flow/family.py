"""The flow family: its losses, and how it speaks. The comments in config.py explain its keys."""

import dataclasses
import itertools
import math
from collections.abc import Mapping, Sequence, Set
from functools import cached_property, partial
from typing import ClassVar

import torch
from torch import Tensor, nn

from tts_ds.audio.mel import MelSettings
from tts_ds.batch import Batch, Draws
from tts_ds.clip import DEFAULT_INPUTS
from tts_ds.contract import (
    Alignment,
    Family,
    Infill,
    Loss,
    MixesVoices,
    ModelSetup,
    Output,
    Request,
    SpeakOptions,
    Speech,
    Step,
    TextAid,
    or_default,
)
from tts_ds.models.flow.aid import AlignmentAid
from tts_ds.models.flow.backbones import Backbone, DiT, DiTBlock, OnTap, Tap, UNetBlock, UNetT, weights_of
from tts_ds.models.flow.config import FlowConfig
from tts_ds.models.flow.infilling import Infilling
from tts_ds.models.flow.multirate import MultiRate, attention_frames
from tts_ds.models.flow.text import AlignedText, FillerText, TimedText
from tts_ds.models.flow.timing import Pace, evenly_aligned, plan_by_aligner, plan_by_pace
from tts_ds.nn.aligner import Aligner
from tts_ds.nn.alignment import fine_tuning_prior, prior_strength
from tts_ds.nn.packing import Packing
from tts_ds.nn.tokens import Tokens
from tts_ds.transfer import to_device

_LEAST_ADVISED_AID_UPDATES = 10_000


class Flow(MixesVoices, Family):
    """A model that learns the velocity on the straight path from noise to a mel, given text and nearby frames."""

    Config = FlowConfig
    inputs = DEFAULT_INPUTS | {"language"}
    packs_clips = True
    keeps_prompts_pace = True
    # A model that reads its text has found its own heads for that.
    keys_after_pretraining: ClassVar[Mapping[str, int]] = {"aid_updates": 0, "aid_after": 0}
    keys_of_base_model: ClassVar[Set[str]] = {"backbone"}
    config: FlowConfig

    def __init__(self, config: FlowConfig, setup: ModelSetup) -> None:
        super().__init__(config, setup)
        mel = setup.mel
        # With one language there is nothing to tell apart.
        languages = len(setup.languages) if len(setup.languages) > 1 and config.drop_language < 1 else 0
        aligner = partial(
            Aligner, setup.vocabulary_size, mel.n_mels, config.aligner_width, config.aligner_layers, languages
        )
        self.timing = aligner() if config.alignment == "monotonic" else Pace(mel.frame_rate)
        self.text = (FillerText if config.alignment == "filler" else TimedText)(
            config, setup.vocabulary_size, languages
        )
        self.backbone = _backbone(config, mel)
        # Last, so that the network starts from the same weights without it.
        self.aid = AlignmentAid(config, aligner(), setup.vocabulary_size) if config.is_aided else None

    @classmethod
    def fine_tuning_keys(cls, updates: int, knows_text: bool) -> Mapping[str, int]:
        return {"prior_updates": fine_tuning_prior(updates, knows_text)}

    @classmethod
    def resuming_keys(cls, before: FlowConfig, now: FlowConfig, update: int) -> Mapping[str, int]:
        if now.alignment != "filler":
            return {}
        is_new = now.is_aided and not before.is_aided
        return {"aid_updates": now.aid_updates, "aid_after": update if is_new else before.aid_after}

    def blocks(self) -> Sequence[nn.Module]:
        return [module for module in self.backbone.modules() if isinstance(module, DiTBlock | UNetBlock)]

    def hidden_layers(self) -> Sequence[nn.Module]:
        between = self.backbone.between_rates() if isinstance(self.backbone, MultiRate) else []
        return [*self.blocks(), *between]

    def optional_modules(self) -> Sequence[nn.Module]:
        return [self.aid] if self.aid else []

    def half_precision_modules(self) -> Sequence[nn.Module]:
        return [self.backbone]

    def flops(self, batch: Batch, step: Step) -> float:
        """Count the operations of matrix products, convolutions and attention.

        A backward pass counts as two forward.
        """
        of_text = self._weights_a_token * float(batch.token_lengths.sum())
        return 6 * (self.backbone.multiply_adds(batch.frame_lengths) + of_text)

    @cached_property
    def _weights_a_token(self) -> int:
        return weights_of(self.text.blocks, self.timing)

    @classmethod
    def attention_seconds(cls, config: FlowConfig, setup: ModelSetup) -> float | None:
        if config.backbone != "multirate":
            return None
        return attention_frames(config, setup.mel.frame_rate) / setup.mel.frame_rate

    def units(self, batch: Batch, step: Step) -> Mapping[str, float]:
        task = Infilling.drawn(self.config, batch.frame_lengths, step.draws)
        return {**super().units(batch, step), "hidden_frames": int(task.hidden_frames.sum())}

    def losses(self, part: str, batch: Batch, step: Step, handover: Mapping[str, Tensor]) -> Output:
        prior = prior_strength(step.update, self.config.prior_updates)
        mel, aligned_text, aligner_losses = self.read(batch, prior, step.draws)
        task = Infilling.drawn(self.config, batch.frame_lengths, step.draws)
        # Validation leaves the aid out, so that its loss neither falls as the aid fades nor jumps as it is turned on.
        taps: list[Tap] = []
        error = self.flow_error(
            mel, aligned_text, task, step.draws, taps.append if self.aid and self.training else None
        )
        losses = {"flow": Loss(error, "hidden_frames"), **aligner_losses}
        # The block is still tapped after the fade, which costs nothing and keeps the backbone on its CUDA graphs.
        if self.aid and taps and self.aid.strength(step.update):
            frames = aligned_text.frames
            aligned = self.aid.aligner.fit(aligned_text.tokens, mel, frames, self.aid.prior(step.update))
            losses |= aligned.losses | self.aid.losses(
                taps[0], aligned, frames, task.text_dropped, step.draws, step.update
            )
        if isinstance(self.timing, Aligner):
            return Output(losses)
        totals = torch.tensor([aligned_text.frames.rows, aligned_text.tokens.packing.rows], dtype=torch.float32)
        return Output(losses, sums={"frames_and_tokens": to_device(totals, batch.device)})

    def advance(self, sums: Mapping[str, Tensor]) -> None:
        if isinstance(self.timing, Pace):
            self.timing.add(sums["frames_and_tokens"])

    def text_fit(self, batch: Batch, draws: Draws, noise: float) -> Tensor:
        mel, aligned_text, _ = self.read(batch)
        task = Infilling.from_text_alone(batch.frame_lengths, time=1 - noise)
        return self.flow_error(mel, aligned_text, task, draws) / aligned_text.frames.device_lengths

    def text_embedding(self) -> nn.Embedding:
        return self.text.embedding

    def align(self, batch: Batch) -> Alignment | None:
        if not isinstance(aligner := self.aid.aligner if self.aid else self.timing, Aligner):
            return None
        frames = Packing(batch.frame_lengths, batch.device)
        return aligner.fit(self._tokens(batch), frames.pack(batch.mel), frames).report()

    def speaks_by_alignment(self) -> bool:
        return isinstance(self.timing, Aligner)

    @classmethod
    def text_aid(cls, config: FlowConfig, warmup_updates: int) -> TextAid:
        if config.is_aided:
            return TextAid(started_after=config.aid_after)
        if config.alignment != "filler":
            return TextAid()
        updates = max(_LEAST_ADVISED_AID_UPDATES, 5 * warmup_updates)
        return TextAid(
            advice=f"To cure that, resume with model.aid_updates={updates}, "
            "an aid that shows attention where the text is."
        )

    def infill(self, batch: Batch, draws: Draws, mel: Tensor) -> Infill:
        _, aligned_text, _ = self.read(batch)
        frames, task = aligned_text.frames, Infilling.drawn(self.config, batch.frame_lengths, draws)
        task = dataclasses.replace(task, time=torch.zeros_like(task.time))
        velocity = self._velocity(self._scaled(frames.pack(mel)), self._noise(frames, draws), aligned_text, task)
        return Infill(frames.pad(velocity), frames.pad(task.is_hidden(frames)))

    def read(
        self, batch: Batch, prior: float = 0.0, draws: Draws | None = None
    ) -> tuple[Tensor, AlignedText, dict[str, Loss]]:
        """Return the batch's packed mel, its text aligned with the frames, and the aligner's losses if there is one."""
        frames, tokens = Packing(batch.frame_lengths, batch.device), self._tokens(batch, draws)
        mel = frames.pack(batch.mel)
        if not isinstance(self.timing, Aligner):
            return mel, evenly_aligned(tokens, frames), {}
        aligned = self.timing.fit(tokens, mel, frames, prior)
        return mel, AlignedText(aligned.tokens, frames, aligned.durations), aligned.losses

    def _tokens(self, batch: Batch, draws: Draws | None = None) -> Tokens:
        """Return the batch's packed tokens with their languages. Given `draws`, some clips lose their language."""
        tokens = Tokens.of_batch(batch)
        if self.text.language is None:
            return tokens
        is_kept = to_device(draws.uniform("drop language") >= self.config.drop_language, batch.device) if draws else 1
        return dataclasses.replace(tokens, languages=batch.languages * is_kept)

    def flow_error(
        self, mel: Tensor, aligned_text: AlignedText, task: Infilling, draws: Draws, on_tap: OnTap = None
    ) -> Tensor:
        """Return each clip's squared error of the velocity, averaged over mel bins and summed over masked frames."""
        frames = aligned_text.frames
        target, noise = self._scaled(mel), self._noise(frames, draws)
        velocity = self._velocity(target, noise, aligned_text, task, on_tap)
        return frames.sum((velocity - (target - noise)).square().mean(1) * task.is_hidden(frames))

    def _velocity(
        self, target: Tensor, noise: Tensor, aligned_text: AlignedText, task: Infilling, on_tap: OnTap = None
    ) -> Tensor:
        frames = aligned_text.frames
        time = to_device(task.time, frames.device)
        noisy = torch.lerp(noise, target, time[frames.clip, None])
        text = self.text_condition(aligned_text, to_device(task.text_dropped, frames.device))
        return self.backbone(noisy, self.audio_condition(target, task.is_hidden(frames)), text, time, frames, on_tap)

    def text_condition(self, aligned_text: AlignedText, dropped: Tensor) -> Tensor:
        """Return all that the backbone sees of the text, as (frames, text_width). `dropped` is (clips,) bool."""
        return self.text(aligned_text, dropped)

    def audio_condition(self, target: Tensor, is_hidden: Tensor) -> Tensor:
        """Return all that the backbone sees of the clean audio: the mel, with the frames to predict zeroed."""
        return target.masked_fill(is_hidden[:, None], 0.0)

    @torch.no_grad()
    def speak_requests(self, requests: Sequence[Request], draws: Draws, options: SpeakOptions) -> list[Speech]:
        if isinstance(self.timing, Aligner):
            aligned_text = plan_by_aligner(self.timing, requests, options.speed)
        else:
            aligned_text = plan_by_pace(self.timing, requests, options.speed)
        frames = aligned_text.frames
        known = torch.zeros(frames.rows, self.setup.mel.n_mels, device=frames.device)
        given = [len(request.prompt.mel) if request.prompt else 0 for request in requests]
        for clip, request in zip(frames.split(known), requests, strict=True):
            if request.prompt:
                clip[: len(request.prompt.mel)] = self._scaled(request.prompt.mel)
        is_hidden = frames.position >= to_device(torch.tensor(given), frames.device)[frames.clip]
        scaled = self._integrate(aligned_text, known, is_hidden, draws, options)
        mel = scaled * self.config.mel_scale + self.config.mel_mean
        return [Speech(mel=clip[start:]) for clip, start in zip(frames.split(mel), given, strict=True)]

    def _integrate(
        self, aligned_text: AlignedText, known: Tensor, is_hidden: Tensor, draws: Draws, options: SpeakOptions
    ) -> Tensor:
        """Carry noise to the scaled mel by Euler steps, with classifier-free guidance."""
        config, frames = self.config, aligned_text.frames
        guidance = or_default(options.guidance, config.guidance)
        kept = torch.zeros(frames.clips, dtype=torch.bool, device=frames.device)
        prompt, text = self.audio_condition(known, is_hidden), self.text_condition(aligned_text, kept)
        rows, copies = frames, 1
        if guidance:
            # One batch holds every clip twice: with its conditions, and then without.
            rows, copies = Packing(frames.lengths.repeat(2), frames.device), 2
            prompt = torch.cat([prompt, torch.zeros_like(prompt)])
            text = torch.cat([text, self.text_condition(aligned_text, ~kept)])
        x = noise = self._noise(frames, draws) * or_default(options.temperature, config.temperature)
        for start, end in itertools.pairwise(_times(options.steps or config.steps, config.sway)):
            time = torch.full((rows.clips,), start, device=frames.device)
            velocity = self.backbone(x.repeat(copies, 1), prompt, text, time, rows)
            if guidance:
                velocity, unconditioned = velocity.chunk(2)
                velocity = velocity + guidance * (velocity - unconditioned)
            # The prompt's frames stay on their true path, as they are in training.
            x = x + (end - start) * torch.where(is_hidden[:, None], velocity, known - noise)
        return x

    def _scaled(self, mel: Tensor) -> Tensor:
        return (mel - self.config.mel_mean) / self.config.mel_scale

    def _noise(self, frames: Packing, draws: Draws) -> Tensor:
        return frames.pack(draws.normal("noise", frames.longest, self.setup.mel.n_mels))


def _backbone(config: FlowConfig, mel: MelSettings) -> Backbone:
    if config.backbone == "multirate":
        return MultiRate(config, mel.n_mels, mel.frame_rate)
    return DiT(config, mel.n_mels) if config.backbone == "dit" else UNetT(config, mel.n_mels)


def _times(steps: int, sway: float) -> list[float]:
    """Return the times, from 0 to 1, between which the solver steps. They are spaced by F5-TTS's sway sampling."""
    even = [step / steps for step in range(steps + 1)]
    return [time + sway * (math.cos(math.pi / 2 * time) - 1 + time) for time in even]
