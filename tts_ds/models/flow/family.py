"""The flow family: its losses, and how it speaks. The comments in config.py explain its keys."""

import dataclasses
from collections import deque
from collections.abc import Mapping, Sequence, Set
from functools import cached_property, partial
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor, nn

from tts_ds.audio.mel import MelSettings
from tts_ds.batch import Batch, Draws
from tts_ds.clip import DEFAULT_INPUTS
from tts_ds.contract import (
    Alignment,
    Family,
    Infill,
    LazyWeights,
    Loss,
    MixesVoices,
    ModelSetup,
    Output,
    Phase,
    Prompt,
    RemakesMels,
    Request,
    Scales,
    SpeakOptions,
    Speech,
    Step,
    TextAid,
    Traceable,
    or_default,
)
from tts_ds.errors import UserError
from tts_ds.models.flow.aid import AlignmentAid
from tts_ds.models.flow.backbones import Backbone, DiT, DiTBlock, OnTap, Tap, UNetBlock, UNetT, weights_of
from tts_ds.models.flow.clip_conditions import QualityEmbedding, VoiceSummary
from tts_ds.models.flow.config import FlowConfig
from tts_ds.models.flow.infilling import Infilling
from tts_ds.models.flow.multirate import MultiRate, attention_frames
from tts_ds.models.flow.prompting import Prompting
from tts_ds.models.flow.rhythm import Rhythm
from tts_ds.models.flow.solver import Conditions, Velocity, guided, path, solver_times
from tts_ds.models.flow.text import AlignedText, FillerText, TimedText
from tts_ds.models.flow.timing import Pace, Texts, evenly_aligned, plan_by_aligner, plan_by_pace
from tts_ds.nn.aligner import Aligned, Aligner
from tts_ds.nn.alignment import fine_tuning_prior, prior_strength
from tts_ds.nn.durations import token_times
from tts_ds.nn.packing import Packing
from tts_ds.nn.tokens import Tokens
from tts_ds.transfer import to_device

_LEAST_ADVISED_AID_UPDATES = 10_000
# The module in which a distilled model keeps the backbone that it was distilled from.
TEACHER = "teacher"
# A mel is remade from this time on, when noise has covered its detail and not yet its melody.
_REMADE_FROM = 0.4
_UNKNOWN_QUALITY = -1.0


class Flow(MixesVoices, Traceable, RemakesMels, Family):
    """A model that learns the velocity on the straight path from noise to a mel, given text and nearby frames."""

    Config = FlowConfig
    inputs = DEFAULT_INPUTS | {"language", "quality"}
    packs_clips = True
    keeps_prompts_pace = True
    # A model that reads its text has found its own heads for that.
    keys_after_pretraining: ClassVar[Mapping[str, int]] = {"aid_updates": 0, "aid_after": 0}
    keys_of_base_model: ClassVar[Set[str]] = {"backbone", "durations"}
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
        self.backbone = new_backbone(config, mel)
        is_drawn = config.alignment == "monotonic" and config.durations == "drawn"
        self.rhythm = Rhythm(config, setup.vocabulary_size) if is_drawn else None
        self.voice = VoiceSummary(mel.n_mels, config.voice_width, config.text_width) if config.voice_width else None
        self.quality = QualityEmbedding(config.text_width) if setup.quality_scale else None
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

    def taken_from(self, source: LazyWeights, config: Any) -> LazyWeights:
        """Return the source's weights. Of a distilled one, the backbone is that of its teacher."""
        names = {name: name for name in source if not name.startswith(f"{TEACHER}.")}
        names |= {name.replace(TEACHER, "backbone", 1): name for name in source if name not in names}
        return LazyWeights({name: source.shapes[old] for name, old in names.items()}, lambda name: source[names[name]])

    def phases(self, updates: int) -> Sequence[Phase]:
        return [Phase("main", uses_references=self.config.reference_prompts > 0)]

    def blocks(self) -> Sequence[nn.Module]:
        return blocks_of(self.backbone)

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
        lengths = self._prompting(batch, step)
        return 6 * (self.backbone.multiply_adds(lengths.frames) + self._weights_a_token * float(lengths.tokens.sum()))

    @cached_property
    def _weights_a_token(self) -> int:
        return weights_of(self.text.blocks, self.timing, *filter(None, [self.rhythm]))

    @classmethod
    def attention_seconds(cls, config: FlowConfig, setup: ModelSetup) -> float | None:
        if config.backbone != "multirate":
            return None
        return attention_frames(config, setup.mel.frame_rate) / setup.mel.frame_rate

    def units(self, batch: Batch, step: Step) -> Mapping[str, float]:
        prompting = self._prompting(batch, step)
        counts = {"frames": prompting.frames, "tokens": prompting.tokens}
        counts["hidden_frames"] = prompting.task(self.config, step.draws).hidden_frames
        if self.rhythm:
            # Each text has a blank at either end.
            counts["timed_tokens"] = prompting.tokens + 2 - prompting.given_tokens(step.draws)
        return {"clips": len(batch)} | {unit: int(count.sum()) for unit, count in counts.items()}

    def _prompting(self, batch: Batch, step: Step) -> Prompting:
        return Prompting.drawn(self.config, batch, self.setup.mel, step.draws)

    def losses(self, part: str, batch: Batch, step: Step, handover: Mapping[str, Tensor]) -> Output:
        prior = prior_strength(step.update, self.config.prior_updates)
        prompting = self._prompting(batch, step)
        mel, aligned_text, found = self.read(prompting.applied_to(batch, self.setup.mel), prior, step.draws)
        task = prompting.task(self.config, step.draws)
        # Validation leaves the aid out, so that its loss neither falls as the aid fades nor jumps as it is turned on.
        taps: list[Tap] = []
        error = self.flow_error(
            mel, aligned_text, task, step.draws, taps.append if self.aid and self.training else None
        )
        losses = {"flow": Loss(error, "hidden_frames"), **(found.losses if found else {})}
        if self.rhythm and found:
            losses |= self.rhythm.losses(found, prompting.given_tokens(step.draws), step.draws)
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
        aligned = aligner.fit(self._tokens(batch), frames.pack(batch.mel), frames)
        if self.rhythm:
            aligned = dataclasses.replace(
                aligned, predicted=self.rhythm.mean(aligned.tokens, aligned.predicted).detach()
            )
        return aligned.report()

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
    ) -> tuple[Tensor, AlignedText, Aligned | None]:
        """Return the batch's packed mel, its text aligned with the frames, and what the aligner found, if any."""
        frames, tokens = Packing(batch.frame_lengths, batch.device), self._tokens(batch, draws)
        mel = frames.pack(batch.mel)
        quality = self._qualities(batch, draws) if self.quality else None
        if not isinstance(self.timing, Aligner):
            return mel, dataclasses.replace(evenly_aligned(tokens, frames), quality=quality), None
        aligned = self.timing.fit(tokens, mel, frames, prior)
        return mel, AlignedText(aligned.tokens, frames, aligned.durations, quality), aligned

    def _qualities(self, batch: Batch, draws: Draws | None) -> Tensor:
        """Return each clip's rank among the corpus's quality scores. Given `draws`, some clips lose theirs."""
        scale = self.setup.quality_scale
        ranks = np.interp([clip.quality for clip in batch.clips], scale, np.linspace(0, 1, len(scale)))
        quality = torch.from_numpy(ranks).float().nan_to_num(_UNKNOWN_QUALITY)
        if draws:
            quality[draws.uniform("drop quality") < self.config.drop_quality] = _UNKNOWN_QUALITY
        return to_device(quality, batch.device)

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
        dropped = to_device(task.text_dropped, frames.device)
        given = self._conditions(aligned_text, target, task.is_hidden(frames), dropped)
        return self.backbone(noisy, given.prompt, given.text, time, frames, on_tap)

    def _conditions(
        self, aligned_text: AlignedText, target: Tensor, is_hidden: Tensor, dropped: Tensor | None = None
    ) -> Conditions:
        """Return all that the backbone is told. `dropped` is true for the clips that go without their text."""
        frames = aligned_text.frames
        if dropped is None:
            dropped = torch.zeros(frames.clips, dtype=torch.bool, device=frames.device)
        text, prompt = self.text_condition(aligned_text, dropped), self.audio_condition(target, is_hidden)
        if self.voice:
            text = text + frames.spread(self.voice(prompt, is_hidden, frames))
        if self.quality and aligned_text.quality is not None:
            text = text + frames.spread(self.quality(aligned_text.quality.masked_fill(dropped, _UNKNOWN_QUALITY)))
        return Conditions(frames, prompt, text)

    def text_condition(self, aligned_text: AlignedText, dropped: Tensor) -> Tensor:
        """Return all that the backbone sees of the text, as (frames, text_width). `dropped` is (clips,) bool."""
        return self.text(aligned_text, dropped)

    def audio_condition(self, target: Tensor, is_hidden: Tensor) -> Tensor:
        """Return all that the backbone sees of the clean audio: the mel, with the frames to predict zeroed."""
        return target.masked_fill(is_hidden[:, None], 0.0)

    @torch.no_grad()
    def speak_requests(self, requests: Sequence[Request], draws: Draws, options: SpeakOptions) -> list[Speech]:
        temperature = or_default(options.temperature, self.config.temperature)
        if isinstance(self.timing, Aligner):
            texts, variety = Texts.of(self.timing, requests), min(temperature, 1) * self.config.rhythm_variety
            timing_draws = draws.of_texts([request.tokens for request in requests])
            aligned_text = plan_by_aligner(self.timing, self.rhythm, texts, timing_draws, options.speed, variety)
        else:
            aligned_text = plan_by_pace(self.timing, requests, options.speed)
        mels = self._mels(aligned_text, [request.prompt for request in requests], draws, options, temperature)
        if not isinstance(self.timing, Aligner):
            return [Speech(mel=mel) for mel in mels]
        speeches, rate = [], self.setup.mel.frame_rate
        for request, mel, durations in zip(
            requests, mels, aligned_text.tokens.packing.split(aligned_text.durations), strict=True
        ):
            start = len(request.prompt.mel) / rate if request.prompt else 0
            times = token_times(durations, 1, rate)[-len(request.tokens) - 1 :]
            speeches.append(Speech(mel=mel, token_times=(times - start).clamp_min(0)))
        return speeches

    def default_scales(self) -> Scales:
        if not isinstance(self.timing, Aligner):
            raise UserError(f"Its model.alignment is {self.config.alignment}. Only monotonic models can be exported.")
        return Scales(self.config.temperature, 1.0, min(self.config.temperature, 1))

    def speak_traced(self, tokens: Tensor, voice: Request, speaker: Tensor, draws: Draws, scales: Scales) -> Speech:
        assert isinstance(self.timing, Aligner)
        texts = Texts.traced(self.timing, tokens, voice)
        speed, variety = 1 / scales.length, scales.duration_temperature.clamp_max(1) * self.config.rhythm_variety
        aligned_text = plan_by_aligner(self.timing, self.rhythm, texts, draws, speed, variety)
        return Speech(mel=self._mels(aligned_text, [voice.prompt], draws, SpeakOptions(), scales.temperature)[0])

    def remade_mel(self, batch: Batch, draws: Draws) -> Tensor:
        mel, aligned_text, _ = self.read(batch)
        frames, target = aligned_text.frames, self._scaled(mel)
        noise, is_hidden = self._noise(frames, draws) * self.config.temperature, frames.position >= 0
        times, guidance = self.solver_settings(SpeakOptions())
        times = times[max(index for index, time in enumerate(times) if time <= _REMADE_FROM) :]
        velocity = self._guided(
            self.backbone, aligned_text, self._conditions(aligned_text, target, is_hidden), guidance
        )
        *_, remade = path(velocity, torch.lerp(noise, target, times[0]), target, noise, is_hidden, times)
        return frames.pad(remade * self.config.mel_scale + self.config.mel_mean)

    def solver_settings(self, options: SpeakOptions) -> tuple[list[float], float]:
        """Return the times between which the solver steps, and the strength of its guidance."""
        times = solver_times(self.config, options.steps or self.config.steps)
        return times, or_default(options.guidance, self.config.guidance)

    def _mels(
        self,
        aligned_text: AlignedText,
        prompts: Sequence[Prompt | None],
        draws: Draws,
        options: SpeakOptions,
        temperature: float | Tensor,
    ) -> list[Tensor]:
        """Carry noise to the mel of each planned text, and return those without their prompts."""
        frames, (times, guidance) = aligned_text.frames, self.solver_settings(options)
        if self.quality:
            quality = torch.full((frames.clips,), or_default(options.quality, _UNKNOWN_QUALITY), device=frames.device)
            aligned_text = dataclasses.replace(aligned_text, quality=quality)
        noise = self._noise(frames, draws) * temperature
        given, known = [len(prompt.mel) if prompt else 0 for prompt in prompts], []
        for prompt, start, clip in zip(prompts, given, frames.split(noise), strict=True):
            known += [self._scaled(prompt.mel).to(clip.device)] if prompt else []
            known.append(torch.zeros_like(clip[start:]))
        is_hidden = frames.position >= to_device(torch.tensor(given), frames.device)[frames.clip]
        conditions = self._conditions(aligned_text, torch.cat(known), is_hidden)
        velocity = self._guided(self.backbone, aligned_text, conditions, guidance)
        (scaled,) = deque(path(velocity, noise, torch.cat(known), noise, is_hidden, times), maxlen=1)
        mel = scaled * self.config.mel_scale + self.config.mel_mean
        return [clip[start:] for clip, start in zip(frames.split(mel), given, strict=True)]

    def _guided(self, backbone: Backbone, aligned_text: AlignedText, given: Conditions, guidance: float) -> Velocity:
        dropped = torch.ones(given.frames.clips, dtype=torch.bool, device=given.frames.device)
        return guided(backbone, given, self.text_condition(aligned_text, dropped) if guidance else None, guidance)

    def _scaled(self, mel: Tensor) -> Tensor:
        return (mel - self.config.mel_mean) / self.config.mel_scale

    def _noise(self, frames: Packing, draws: Draws) -> Tensor:
        return frames.pack(draws.normal("noise", frames.longest, self.setup.mel.n_mels))


def new_backbone(config: FlowConfig, mel: MelSettings) -> Backbone:
    """Build the transformer that the settings name."""
    if config.backbone == "multirate":
        return MultiRate(config, mel.n_mels, mel.frame_rate)
    return DiT(config, mel.n_mels) if config.backbone == "dit" else UNetT(config, mel.n_mels)


def blocks_of(backbone: Backbone) -> list[nn.Module]:
    """Return a backbone's transformer blocks."""
    return [module for module in backbone.modules() if isinstance(module, DiTBlock | UNetBlock)]
