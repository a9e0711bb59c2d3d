"""The gradtts family: its losses, and how it speaks. The comments in config.py explain its keys."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from tts_ds.batch import Batch, Draws
from tts_ds.contract import (
    Alignment,
    Family,
    Loss,
    MixesVoices,
    ModelSetup,
    Output,
    Request,
    SpeakOptions,
    Speech,
    Step,
    or_default,
)
from tts_ds.models.gradtts.config import GradTTSConfig
from tts_ds.models.gradtts.diffusion import Diffusion
from tts_ds.models.gradtts.encoder import Encoder
from tts_ds.models.gradtts.unet import Level
from tts_ds.nn import alignment
from tts_ds.nn.durations import duration_deviance, planned_frames, token_times
from tts_ds.nn.packing import Packing, per_frame
from tts_ds.nn.segments import Segments, frames_in, wrapped
from tts_ds.nn.tokens import Tokens
from tts_ds.transfer import to_device


@dataclass(frozen=True)
class _Encoded:
    """A batch after Grad-TTS has encoded its texts and aligned them with the frames."""

    tokens: Tokens
    frames: Packing
    voices: Tensor  # (clips, speaker_width)
    mel: Tensor  # (frames, n_mels), less `mel_mean`
    prior_mean: Tensor  # (frames, n_mels) the spectrum of each frame's token
    durations: Tensor  # (tokens,) int64
    predicted: Tensor  # (tokens,)
    scores: Tensor  # (clips, tokens, frames)

    def prior_error(self) -> Tensor:
        """Return each clip's Grad-TTS prior loss: the Gaussian negative log-likelihood of its mel, less a constant."""
        return self.frames.sum((self.mel - self.prior_mean).square().mean(1)) / 2


class GradTTS(MixesVoices, Family):
    """A model that aligns a rough mel with the text, and refines it by diffusion."""

    Config = GradTTSConfig
    packs_clips = True
    trains_on_segments = True
    numbers_speakers = True
    config: GradTTSConfig

    def __init__(self, config: GradTTSConfig, setup: ModelSetup) -> None:
        super().__init__(config, setup)
        self.speakers = nn.Embedding(setup.speakers, config.speaker_width)
        self.encoder = Encoder(config, setup)
        self.decoder = Diffusion(config, setup.mel.n_mels)
        self._segment_frames = self._fitting_unet(frames_in(config.segment_seconds, setup.mel))

    @classmethod
    def fine_tuning_keys(cls, updates: int, knows_text: bool) -> Mapping[str, int]:
        return {"prior_updates": alignment.fine_tuning_prior(updates, knows_text)}

    def blocks(self) -> Sequence[nn.Module]:
        return [module for module in self.decoder.modules() if isinstance(module, Level)]

    def half_precision_modules(self) -> Sequence[nn.Module]:
        return [self.decoder]

    def units(self, batch: Batch, step: Step) -> Mapping[str, float]:
        return {
            "frames": int(batch.frame_lengths.sum()),
            "tokens": Tokens.count_with_blanks(batch, self.config.blanks),
            "segment_frames": int(batch.frame_lengths.clamp_max(self._segment_frames).sum()),
        }

    def losses(self, part: str, batch: Batch, step: Step, handover: Mapping[str, Tensor]) -> Output:
        read = self._read(batch, alignment.prior_strength(step.update, self.config.prior_updates))
        segments = Segments.drawn(read.frames, self._segment_frames, step.draws)
        noise = step.draws.normal("noise", self._segment_frames, self.setup.mel.n_mels)
        time = to_device(step.draws.uniform("time"), batch.device)
        _, error = self.decoder.errors(segments.of(read.mel), segments.of(read.prior_mean), read.voices, noise, time)
        is_first_copy = torch.arange(self._segment_frames, device=batch.device) < read.frames.device_lengths[:, None]
        return Output(
            {
                "diffusion": Loss((error * is_first_copy).sum(1), "segment_frames"),
                "prior": Loss(read.prior_error(), "frames"),
                "duration": Loss(read.tokens.packing.sum(duration_deviance(read.durations, read.predicted)), "tokens"),
            }
        )

    def text_fit(self, batch: Batch, draws: Draws, noise: float) -> Tensor:
        read = self._read(batch)
        time = torch.full((1,), self.decoder.time_at(noise), device=batch.device)
        noises, fits = self._noises(read.frames, draws), []
        for index, mel_and_prior in enumerate(zip(*map(read.frames.split, (read.mel, read.prior_mean)), strict=True)):
            mel, prior_mean = (wrapped(frames, noises[index].shape[1])[None] for frames in mel_and_prior)
            error, _ = self.decoder.errors(mel, prior_mean, read.voices[index, None], noises[index], time)
            fits.append(error[0, : len(mel_and_prior[0])].mean())
        return torch.stack(fits)

    def text_embedding(self) -> nn.Embedding:
        return self.encoder.embedding

    def align(self, batch: Batch) -> Alignment:
        read = self._read(batch)
        error = read.prior_error() / read.frames.device_lengths
        return alignment.without_blanks(read.tokens, read.durations, read.predicted, read.scores, error)

    @torch.no_grad()
    def speak_requests(self, requests: Sequence[Request], draws: Draws, options: SpeakOptions) -> list[Speech]:
        config, device = self.config, self.speakers.weight.device
        tokens = Tokens.of_texts([request.tokens for request in requests], device).with_blanks(self.config.blanks)
        voices = self.speakers(torch.tensor([request.speaker for request in requests], device=device))
        spectra, predicted = self.encoder(tokens, voices)
        durations, frames = planned_frames(predicted, tokens.packing, options.speed)
        temperature, steps = or_default(options.temperature, config.temperature), options.steps or config.steps
        roughs, speeches = frames.split(per_frame(spectra, durations, frames)), []
        of_texts = zip(roughs, voices, self._noises(frames, draws), tokens.packing.split(durations), strict=True)
        for prior_mean, voice, noise, lengths in of_texts:
            whole = wrapped(prior_mean, noise.shape[1])
            mel = self.decoder.reverse(whole[None], voice[None], noise * temperature, steps)
            times = token_times(lengths, tokens.stride, self.setup.mel.frame_rate)
            speeches.append(Speech(mel=mel[0, : len(prior_mean)] + config.mel_mean, token_times=times))
        return speeches

    def _read(self, batch: Batch, prior: float = 0.0) -> _Encoded:
        tokens = Tokens.of_batch(batch).with_blanks(self.config.blanks)
        frames = Packing(batch.frame_lengths, batch.device)
        voices, centred = self.speakers(batch.speakers), batch.mel - self.config.mel_mean
        spectra, predicted = self.encoder(tokens, voices)
        scores = alignment.log_likelihood(tokens.packing.pad(spectra), centred) / alignment.MEL_SPREAD**2
        durations = alignment.best_durations(scores, tokens.packing, frames, prior)
        prior_mean = per_frame(spectra, durations, frames)
        return _Encoded(tokens, frames, voices, frames.pack(centred), prior_mean, durations, predicted, scores)

    def _noises(self, frames: Packing, draws: Draws) -> list[Tensor]:
        """Return (1, frames, n_mels) noise for each clip.

        Clips go through the U-Net alone, as its norms see padding.
        """
        noise = draws.normal("noise", self._fitting_unet(frames.longest), self.setup.mel.n_mels)
        return [
            noise[index, None, : self._fitting_unet(length)] for index, length in enumerate(frames.lengths.tolist())
        ]

    def _fitting_unet(self, frames: int) -> int:
        """Round a number of frames up to one that the U-Net can take."""
        return frames + -frames % self.decoder.unet.stride
