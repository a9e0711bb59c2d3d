"""The styletts2 family: its four phases, and how it speaks. The comments in config.py explain its keys."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor, nn

from tts_ds.audio.mel import MelSpectrogram
from tts_ds.batch import Batch, Draws
from tts_ds.contract import (
    GENERATOR,
    Alignment,
    Family,
    Loss,
    MixesVoices,
    ModelSetup,
    Output,
    Phase,
    Prompt,
    Request,
    SpeakOptions,
    Speech,
    Step,
    or_default,
    phases_by_share,
)
from tts_ds.frozen import Frozen
from tts_ds.models.styletts2 import prosody
from tts_ds.models.styletts2.acoustic import AcousticTextEncoder, StyledDecoder, StyleEncoder
from tts_ds.models.styletts2.bert import Bert, pretrained_bert
from tts_ds.models.styletts2.config import StyleTTS2Config
from tts_ds.models.styletts2.contours import Contours
from tts_ds.models.styletts2.diffusion import Condition, StyleDiffusion
from tts_ds.models.styletts2.speech_model import SpeechModel, speech_discriminator
from tts_ds.nn.aligner import Aligned, Aligner
from tts_ds.nn.alignment import fine_tuning_prior, prior_strength
from tts_ds.nn.durations import planned_frames, token_times
from tts_ds.nn.packing import Packing, per_frame
from tts_ds.nn.segments import Segments, frames_in, prompt_windows, reference_mels
from tts_ds.nn.tokens import Tokens
from tts_ds.nn.waveform.discriminators import PeriodDiscriminator, ResolutionDiscriminator
from tts_ds.nn.waveform.losses import DISCRIMINATOR, WaveformLosses, dithered, squared_miss
from tts_ds.transfer import to_device

SPEECH_DISCRIMINATOR = "speech_discriminator"
_READERS = ("aligner", "text_encoder")
_FIRST_STAGE = (*_READERS, "acoustic_style", "decoder")
_SECOND_STAGE = ("bert", "prosodic_style", "durations", "contours", "diffusion")
_MEL_SCALE = 4.0
_CROSS_ENTROPY_WEIGHT = 20.0
# In the speech model's loss: the steps of the style diffusion, and the share of the gradient that it and the
# durations get. The whole of it would swamp their own losses.
_SAMPLING_STEPS, _GRADIENT_SHARE = 2, 0.01


@dataclass(frozen=True)
class _Encoded:
    """A batch after StyleTTS 2 has encoded its texts and aligned them with the frames."""

    aligned: Aligned
    frames: Packing
    mel: Tensor  # (frames, n_mels), scaled
    text: Tensor  # (tokens, width)
    style_mels: Tensor  # (clips, frames, n_mels), scaled

    def per_frame(self, per_token: Tensor) -> Tensor:
        return per_frame(per_token, self.aligned.durations, self.frames)


class StyleTTS2(MixesVoices, Family):
    """A model that makes waveforms from text and a sampled style, trained in four phases."""

    Config = StyleTTS2Config
    packs_clips = True
    reads_prompts_text = False
    trains_on_segments = True
    makes_waveforms = True
    config: StyleTTS2Config

    def __init__(self, config: StyleTTS2Config, setup: ModelSetup) -> None:
        super().__init__(config, setup)
        shape = config.speech_model_width, config.speech_model_layers, setup.mel.sample_rate
        self.speech_model = Frozen(SpeechModel, config.speech_model, *shape)
        mel, size = setup.mel, setup.vocabulary_size
        self._mel = MelSpectrogram(mel)
        self._losses = WaveformLosses(config, mel, is_relativistic=True)
        self._style_frames = frames_in(config.style_seconds, mel)
        self.aligner = Aligner(size, mel.n_mels, config.aligner_width, config.aligner_layers)
        self.text_encoder = AcousticTextEncoder(config, size)
        self.acoustic_style = StyleEncoder(config)
        self.decoder = StyledDecoder(config, mel)
        self.bert = Bert(config, size)
        self.prosodic_style = StyleEncoder(config)
        self.durations = prosody.DurationPredictor(config, frames_in(config.longest_token_seconds, mel))
        self.contours = prosody.ContourPredictor(config)
        self.diffusion = StyleDiffusion(config)
        windows = [round(seconds * mel.sample_rate) for seconds in config.resolution_seconds]
        self.discriminators = nn.ModuleList(
            PeriodDiscriminator(period, config.period_widths) for period in config.periods
        )
        self.discriminators.extend(ResolutionDiscriminator(window, config.resolution_width) for window in windows)
        self.speech_discriminator = speech_discriminator(config)

    @classmethod
    def fine_tuning_keys(cls, updates: int, knows_text: bool) -> Mapping[str, Any]:
        """Skip to the last, joint training phase if the base model knows the text's symbols.

        New ones need earlier phases.
        """
        shares = (0.0, 0.0, 0.0) if knows_text else (0.0, 0.4, 0.3)
        keys = dict(zip(("acoustic_share", "adversarial_share", "prosody_share"), shares, strict=True))
        return keys | {"joint_learning_rate_factor": 1.0, "prior_updates": fine_tuning_prior(updates, knows_text)}

    def fetch(self) -> None:
        if self.config.joint_share:
            super().fetch()

    def pretrained_weights(self, symbols: Sequence[str]) -> Mapping[str, Tensor]:
        weights = pretrained_bert(self.config, symbols) if self.config.pretrained_text else {}
        return {f"bert.{name}": values for name, values in weights.items()}

    def parts(self) -> Mapping[str, Sequence[str]]:
        return {
            GENERATOR: [*_FIRST_STAGE, *_SECOND_STAGE],
            DISCRIMINATOR: ["discriminators"],
            SPEECH_DISCRIMINATOR: ["speech_discriminator"],
        }

    def phases(self, updates: int) -> Sequence[Phase]:
        config, refers = self.config, self.config.drop_reference < 1
        joint = Phase(
            "joint",
            parts=(GENERATOR, DISCRIMINATOR, SPEECH_DISCRIMINATOR),
            # Without a first stage, this is where they learn a new corpus and its symbols.
            frozen=_READERS if config.acoustic_share or config.adversarial_share else (),
            uses_references=refers,
            learning_rate_factor=config.joint_learning_rate_factor,
        )
        acoustic = Phase("acoustic", frozen=_SECOND_STAGE, speaks=False)
        shares = [
            (acoustic, config.acoustic_share),
            (replace(acoustic, name="adversarial", parts=(GENERATOR, DISCRIMINATOR)), config.adversarial_share),
            (Phase("prosody", frozen=_FIRST_STAGE, uses_references=refers), config.prosody_share),
            (joint, config.joint_share),
        ]
        return phases_by_share(updates, shares)

    def units(self, batch: Batch, step: Step) -> Mapping[str, float]:
        return {**super().units(batch, step), "tokens": int((batch.token_lengths + 2).sum())}

    def losses(self, part: str, batch: Batch, step: Step, handover: Mapping[str, Tensor]) -> Output:
        if part == DISCRIMINATOR:
            return self._losses.of_discriminators(handover, self.discriminators)
        if part == SPEECH_DISCRIMINATOR:
            real, made = self.speech_discriminator(handover["speech_features"])[-1].chunk(2)
            return Output({"speech_discrimination": Loss(squared_miss(real, 1) + squared_miss(made, 0), "clips")})
        aligns = "aligner" not in step.phase.frozen
        prior = prior_strength(step.update, self.config.prior_updates) if aligns else 0.0
        read = self._read(batch, step.draws, prior)
        segments = Segments.drawn(read.frames, frames_in(self.config.segment_seconds, self.setup.mel), step.draws)
        heard = Contours.heard(
            batch.waveform, batch.sample_lengths, segments.positions, segments.of(read.mel), self.setup.mel
        )
        acoustic = self.acoustic_style(read.style_mels)
        aligners = {f"aligner_{name}": loss for name, loss in read.aligned.losses.items() if aligns}
        contours, second_stage = heard, Output({})
        if step.phase.speaks:
            contours, second_stage = self._second_stage(batch, step, read, segments, heard, acoustic)
        real = segments.of_waveform(batch.waveform, self.setup.mel.hop_length)
        noise = step.draws.normal("source", real.shape[1])
        # The source has no gradient, and at a predicted pitch its harmonics would only miss the recording's.
        made = self.decoder(segments.of(read.per_frame(read.text)), contours, acoustic, noise, tune=heard)
        judges = self.discriminators if DISCRIMINATOR in step.phase.parts else ()
        sound = self._losses.of_generator(real, made, step.draws, judges)
        return Output(
            {**sound.losses, **aligners, **second_stage.losses},
            {**sound.handover, **second_stage.handover},
            second_stage.sums,
        )

    def advance(self, sums: Mapping[str, Tensor]) -> None:
        if sums:
            self.diffusion.advance(sums["style_moments"])

    def text_fit(self, batch: Batch, draws: Draws, noise: float) -> Tensor:
        """Return the decoder's mel loss on each clip. It never sees the recording's frames, so `noise` is unused."""
        read, made = self._read(batch, draws), []
        styles, sources = self.acoustic_style(read.style_mels), self._source_noises(read.frames, draws)
        texts, mels = read.frames.split(read.per_frame(read.text)), read.frames.split(read.mel)
        recordings = zip(batch.waveform.split(1), batch.sample_lengths.split(1), strict=True)
        for (waveform, length), text, mel, style, source in zip(recordings, texts, mels, styles, sources, strict=True):
            contours = Contours.heard(waveform, length, torch.arange(len(mel))[None], mel[None], self.setup.mel)
            made.append(self.decoder(text[None], contours, style[None], source)[0])
        return self._losses.whole_clip_errors(batch, made, draws)

    def text_embedding(self) -> nn.Embedding:
        return self.text_encoder.embedding

    def align(self, batch: Batch) -> Alignment:
        return self.aligner.align(batch)

    def speaks_by_alignment(self) -> bool:
        return False

    @torch.no_grad()
    def speak_requests(self, requests: Sequence[Request], draws: Draws, options: SpeakOptions) -> list[Speech]:
        tokens = Tokens.of_texts([request.tokens for request in requests], self.diffusion.mean.device).with_edges()
        text = self.bert(tokens)
        styles = self._styles_for(text, tokens.packing, [request.prompt for request in requests], draws, options)
        acoustic, prosodic = styles.to(text.dtype).chunk(2, dim=1)
        styled, logits = self.durations(text, prosodic, tokens.packing)
        durations, frames = planned_frames(logits.sigmoid().sum(1), tokens.packing, options.speed)
        said, paced = (frames.split(per_frame(rows, durations, frames)) for rows in (self.text_encoder(tokens), styled))
        speeches = []
        for index, noise in enumerate(self._source_noises(frames, draws)):
            contours = self.contours(paced[index][None], prosodic[index, None])
            (waveform,) = self.decoder(said[index][None], contours, acoustic[index, None], noise)
            times = token_times(tokens.packing.split(durations)[index], tokens.stride, self.setup.mel.frame_rate)
            speeches.append(Speech(waveform=waveform, token_times=times))
        return speeches

    def _read(self, batch: Batch, draws: Draws, prior: float = 0.0) -> _Encoded:
        frames = Packing(batch.frame_lengths, batch.device)
        mel = frames.pack(batch.mel)
        aligned, scaled = self.aligner.fit(Tokens.of_batch(batch), mel, frames, prior), self._scaled(mel)
        style_mels = Segments.drawn(frames, self._style_frames, draws, "style segment").of(scaled)
        return _Encoded(aligned, frames, scaled, self.text_encoder(aligned.tokens), style_mels)

    def _second_stage(
        self, batch: Batch, step: Step, read: _Encoded, segments: Segments, heard: Contours, acoustic: Tensor
    ) -> tuple[Contours, Output]:
        """Run StyleTTS 2's second stage, and return the predicted pitch, voicing and energy of the training segments.

        The second result has the losses of those predictions, of the duration predictor and of the style diffusion.
        """
        config, draws, tokens = self.config, step.draws, read.aligned.tokens.packing
        text, prosodic = self.bert(read.aligned.tokens), self.prosodic_style(read.style_mels)
        styled, logits = self.durations(text, prosodic, tokens)
        contours = self.contours(segments.of(read.per_frame(styled)), prosodic)
        cross_entropy, miss = prosody.duration_errors(logits, read.aligned.durations)

        mels, has_reference = reference_mels(batch, self._mel, self._style_frames, draws, config.drop_reference)
        has_text = to_device(draws.uniform("drop text") >= config.drop_text, batch.device)
        condition = Condition(text, tokens, self._styles_of(mels), has_reference, has_text)
        styles = torch.cat([acoustic, prosodic], dim=1).detach().float()
        errors = prosody.contour_errors(contours, heard)
        losses = {name: Loss(error, "clips", config.contour_weight) for name, error in errors.items()} | {
            "duration": Loss(tokens.sum(miss), "tokens"),
            "duration_frames": Loss(tokens.sum(cross_entropy), "tokens", _CROSS_ENTROPY_WEIGHT),
            "style": Loss(self.diffusion.error(styles, condition, draws), "clips"),
        }
        judged = Output({})
        if SPEECH_DISCRIMINATOR in step.phase.parts:
            judged = self._speech_loss(batch, draws, read, replace(condition, has_text=torch.ones_like(has_text)))
        return contours, Output({**losses, **judged.losses}, judged.handover, self.diffusion.sums(styles))

    def _speech_loss(self, batch: Batch, draws: Draws, read: _Encoded, condition: Condition) -> Output:
        """Return the adversarial loss on the features that a frozen model such as WavLM gives for generated speech.

        The speech is made as in synthesis, from the text and a sampled style, with a gradient all the way.
        """
        mel, tokens, dtype = self.setup.mel, condition.tokens, condition.text.dtype
        length = frames_in(self.config.speech_seconds, mel)
        acoustic, prosodic = _damped(self.diffusion.sample(condition, draws, _SAMPLING_STEPS)).to(dtype).chunk(2, dim=1)
        styled, logits = self.durations(condition.text, prosodic, tokens)
        starts = to_device(draws.uniform("made segment"), batch.device)
        shares = prosody.soft_alignment(tokens.pad(_damped(logits).sigmoid()), starts, length).to(dtype)
        contours = self.contours(shares @ tokens.pad(styled), prosodic)
        noise = draws.normal("made source", length * mel.hop_length)
        made = self.decoder(shares @ tokens.pad(read.text), contours, acoustic, noise)
        real = Segments.drawn(read.frames, length, draws, "real segment").of_waveform(batch.waveform, mel.hop_length)
        of_real, of_made = (self.speech_model(dithered(waveform, draws), dtype) for waveform in (real, made))
        loss = Loss(squared_miss(self.speech_discriminator(of_made)[-1], 1), "clips", self.config.speech_weight)
        return Output({"speech": loss}, {"speech_features": torch.cat([of_real, of_made.detach()])})

    def _styles_for(
        self, text: Tensor, tokens: Packing, prompts: Sequence[Prompt | None], draws: Draws, options: SpeakOptions
    ) -> Tensor:
        """Return each text's acoustic and prosodic style: sampled, and mixed with its prompt's if it has one."""
        config = self.config
        style_of = {
            prompt: self._styles_of(prompt_windows(prompt.mel, self._style_frames)).mean(0)
            for prompt in dict.fromkeys(filter(None, prompts))
        }
        voices = torch.stack([style_of[prompt] if prompt else self.diffusion.mean for prompt in prompts])
        has_prompt = torch.tensor([prompt is not None for prompt in prompts], device=text.device)
        sampled = self.diffusion.sample(
            Condition(text, tokens, voices, has_prompt, torch.ones_like(has_prompt)),
            draws,
            options.steps or config.steps,
            or_default(options.guidance, config.guidance),
            or_default(options.temperature, config.temperature),
        )
        shares = sampled.new_tensor([config.sampled_acoustic_share, config.sampled_prosodic_share])
        mixed = torch.lerp(voices, sampled, shares.repeat_interleave(config.style_width))
        return torch.where(has_prompt[:, None], mixed, sampled)

    @torch.no_grad()
    def _styles_of(self, mels: Tensor) -> Tensor:
        """Return the acoustic and the prosodic style of each mel, joined."""
        return torch.cat(
            [encoder(self._scaled(mels)) for encoder in (self.acoustic_style, self.prosodic_style)], dim=1
        ).float()

    def _source_noises(self, frames: Packing, draws: Draws) -> list[Tensor]:
        """Return (1, samples) noise for each clip. Clips go through the decoder alone, as its norms see padding."""
        hop = self.setup.mel.hop_length
        noise = draws.normal("source", frames.longest * hop)
        return [noise[index, None, : length * hop] for index, length in enumerate(frames.lengths.tolist())]

    def _scaled(self, mel: Tensor) -> Tensor:
        return (mel - self.config.mel_mean) / _MEL_SCALE


def _damped(x: Tensor) -> Tensor:
    """Return the same values, with only a small share of their gradient."""
    return torch.lerp(x.detach(), x, _GRADIENT_SHARE)
