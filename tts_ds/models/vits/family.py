"""The vits family: its losses, and how it speaks. The comments in config.py explain its keys."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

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
    Request,
    Scales,
    SpeakOptions,
    Speech,
    Step,
    Traceable,
    or_default,
)
from tts_ds.models.vits.config import VITSConfig
from tts_ds.models.vits.durations import StochasticDurations
from tts_ds.models.vits.latents import LatentFlow, PosteriorEncoder, PriorEncoder
from tts_ds.nn import alignment
from tts_ds.nn.durations import planned_frames, token_times
from tts_ds.nn.packing import Packing, per_frame
from tts_ds.nn.segments import Segments, frames_in
from tts_ds.nn.tokens import Tokens
from tts_ds.nn.traced_packing import traced_tokens
from tts_ds.nn.waveform.decoder import WaveformDecoder
from tts_ds.nn.waveform.discriminators import PeriodDiscriminator, ScaleDiscriminator
from tts_ds.nn.waveform.losses import DISCRIMINATOR, WaveformLosses


@dataclass(frozen=True)
class _Encoded:
    """A batch after VITS has encoded it and aligned it with its texts.

    The last five fields are (frames, latent_width).
    """

    tokens: Tokens
    frames: Packing
    voices: Tensor  # (clips, speaker_width)
    text: Tensor  # (tokens, width)
    durations: Tensor  # (tokens,) int64
    scores: Tensor  # (clips, tokens, frames)
    latents: Tensor
    log_scales: Tensor
    flowed: Tensor  # the latents, carried to where the text predicts them
    text_means: Tensor
    text_log_scales: Tensor

    def divergence(self) -> Tensor:
        """Return each clip's KL divergence from the text's distribution, estimated at the latents that were drawn."""
        distance = ((self.flowed - self.text_means) * torch.exp(-self.text_log_scales)).square()
        return self.frames.sum((self.text_log_scales - self.log_scales + (distance - 1) / 2).sum(1))


class VITS(MixesVoices, Traceable, Family):
    """A conditional VAE that makes waveforms from text, trained against discriminators."""

    inputs = frozenset({"waveform", "tokens", "speaker"})
    Config = VITSConfig
    packs_clips = True
    trains_on_segments = True
    numbers_speakers = True
    makes_waveforms = True
    config: VITSConfig

    def __init__(self, config: VITSConfig, setup: ModelSetup) -> None:
        super().__init__(config, setup)
        self._spectrogram = MelSpectrogram(setup.mel)
        self._losses = WaveformLosses(config, setup.mel)
        self.speakers = nn.Embedding(setup.speakers, config.speaker_width)
        self.text_encoder = PriorEncoder(config, setup.vocabulary_size)
        self.posterior = PosteriorEncoder(config, setup.mel.n_fft // 2 + 1)
        self.flow = LatentFlow(config)
        self.durations = StochasticDurations(config)
        self.decoder_speaker = nn.Linear(config.speaker_width, config.decoder_width)
        self.decoder = WaveformDecoder(config, config.latent_width, setup.mel.hop_length)
        periods = [PeriodDiscriminator(period, config.period_widths) for period in config.periods]
        self.discriminators = nn.ModuleList([ScaleDiscriminator(config.scale_widths), *periods])

    @classmethod
    def fine_tuning_keys(cls, updates: int, knows_text: bool) -> Mapping[str, int]:
        return {"prior_updates": alignment.fine_tuning_prior(updates, knows_text)}

    def parts(self) -> Mapping[str, Sequence[str]]:
        generator = [name for name, _ in self.named_children() if name != "discriminators"]
        return {GENERATOR: generator, DISCRIMINATOR: ["discriminators"]}

    def phases(self, updates: int) -> Sequence[Phase]:
        return [Phase("main", parts=(GENERATOR, DISCRIMINATOR))]

    def units(self, batch: Batch, step: Step) -> Mapping[str, float]:
        return {**super().units(batch, step), "tokens": Tokens.count_with_blanks(batch, self.config.blanks)}

    def losses(self, part: str, batch: Batch, step: Step, handover: Mapping[str, Tensor]) -> Output:
        if part == DISCRIMINATOR:
            return self._losses.of_discriminators(handover, self.discriminators)
        config, draws, mel = self.config, step.draws, self.setup.mel
        read = self._read(batch, draws, alignment.prior_strength(step.update, config.prior_updates))
        tokens = read.tokens.packing
        bound = self.durations.bound(
            read.durations, read.text, read.voices, tokens, _noise(draws, "duration", tokens, 2)
        )
        segments = Segments.drawn(read.frames, frames_in(config.segment_seconds, mel), draws)
        real = segments.of_waveform(batch.waveform, mel.hop_length)
        made = self._decoded(segments.of(read.latents), read.voices)
        output = self._losses.of_generator(real, made, draws, self.discriminators)
        latent_losses = {
            "kl": Loss(read.divergence(), "frames", config.kl_weight),
            "duration": Loss(tokens.sum(bound), "tokens"),
        }
        return replace(output, losses={**output.losses, **latent_losses})

    def text_fit(self, batch: Batch, draws: Draws, noise: float) -> Tensor:
        """Return the mel loss of speech decoded from latents `noise` of the way from the posterior to the prior."""
        read = self._read(batch)
        made = self._waveforms(torch.lerp(read.flowed, read.text_means, noise), read.voices, read.frames)
        return self._losses.whole_clip_errors(batch, made, draws)

    def text_embedding(self) -> nn.Embedding:
        return self.text_encoder.embedding

    def align(self, batch: Batch) -> Alignment:
        read = self._read(batch)
        predicted = self.durations.mean(read.text, read.voices, read.tokens.packing)
        error = read.frames.mean((read.flowed - read.text_means).square().mean(1))
        return alignment.without_blanks(read.tokens, read.durations, predicted, read.scores, error)

    @torch.no_grad()
    def speak_requests(self, requests: Sequence[Request], draws: Draws, options: SpeakOptions) -> list[Speech]:
        config, device = self.config, self.speakers.weight.device
        temperature = or_default(options.temperature, config.temperature)
        tokens = Tokens.of_texts([request.tokens for request in requests], device).with_blanks(config.blanks)
        speakers = torch.tensor([request.speaker for request in requests], device=device)
        duration_temperature = config.duration_temperature if temperature else 0.0
        draws = draws.of_texts([request.tokens for request in requests])
        waveforms, durations = self._spoken(tokens, speakers, draws, temperature, options.speed, duration_temperature)
        return [
            Speech(waveform=waveform, token_times=token_times(frames, tokens.stride, self.setup.mel.frame_rate))
            for waveform, frames in zip(waveforms, tokens.packing.split(durations), strict=True)
        ]

    def default_scales(self) -> Scales:
        return Scales(self.config.temperature, 1.0, self.config.duration_temperature)

    def speak_traced(self, tokens: Tensor, voice: Request, speaker: Tensor, draws: Draws, scales: Scales) -> Speech:
        text, speed = traced_tokens(tokens).with_blanks(self.config.blanks), 1 / scales.length
        (waveform,), _ = self._spoken(text, speaker, draws, scales.temperature, speed, scales.duration_temperature)
        return Speech(waveform=waveform)

    def _spoken(
        self,
        tokens: Tokens,
        speakers: Tensor,
        draws: Draws,
        temperature: float | Tensor,
        speed: float | Tensor,
        duration_temperature: float | Tensor,
    ) -> tuple[list[Tensor], Tensor]:
        """Return each text's waveform, and the (tokens,) frames that its tokens last."""
        voices, (text, gaussians) = self.speakers(speakers), self.text_encoder(tokens)
        noise = _noise(draws, "duration", tokens.packing, 2)
        predicted = self.durations.sample(text, voices, tokens.packing, noise, duration_temperature)
        durations, frames = planned_frames(predicted, tokens.packing, speed)
        means, log_scales = per_frame(gaussians, durations, frames).chunk(2, dim=1)
        flowed = means + temperature * log_scales.exp() * _noise(draws, "latents", frames, self.config.latent_width)
        return self._waveforms(flowed, voices, frames), durations

    def _read(self, batch: Batch, draws: Draws | None = None, prior: float = 0.0) -> _Encoded:
        """Encode a batch and align it with its texts. Without `draws`, the latents are their means."""
        tokens = Tokens.of_batch(batch).with_blanks(self.config.blanks)
        frames = Packing(batch.frame_lengths, batch.device)
        voices = self.speakers(batch.speakers)
        text, gaussians = self.text_encoder(tokens)
        magnitudes = frames.pack(self._spectrogram.magnitudes(batch.waveform, batch.sample_lengths))
        latents, log_scales = self.posterior(magnitudes, voices, frames)
        if draws:
            latents = latents + log_scales.exp() * _noise(draws, "latents", frames, self.config.latent_width)
        flowed = self.flow(latents, voices, frames, towards_text=True)
        means, text_log_scales = tokens.packing.pad(gaussians.detach()).chunk(2, dim=2)
        scores = alignment.log_likelihood(means, frames.pad(flowed.detach()), text_log_scales)
        durations = alignment.best_durations(scores, tokens.packing, frames, prior)
        aligned = per_frame(gaussians, durations, frames).chunk(2, dim=1)
        return _Encoded(tokens, frames, voices, text, durations, scores, latents, log_scales, flowed, *aligned)

    def _waveforms(self, flowed: Tensor, voices: Tensor, frames: Packing) -> list[Tensor]:
        latents = frames.split(self.flow(flowed, voices, frames, towards_text=False))
        return [self._decoded(clip[None], voice[None])[0] for clip, voice in zip(latents, voices, strict=True)]

    def _decoded(self, latents: Tensor, voices: Tensor) -> Tensor:
        """Decode (clips, frames, latent_width) latents to (clips, samples)."""
        return self.decoder(latents.transpose(1, 2), self.decoder_speaker(voices))


def _noise(draws: Draws, purpose: str, rows: Packing, width: int) -> Tensor:
    return rows.pack(draws.normal(purpose, rows.longest, width))
