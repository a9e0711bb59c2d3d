"""The vocoder family: its losses, and how it turns mels into sound. The comments in config.py explain its keys."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from tts_ds.audio.mel import MelSpectrogram
from tts_ds.audio.vocoders import published_vocos, vocos
from tts_ds.batch import Batch, Draws
from tts_ds.contract import GENERATOR, ModelSetup, Output, Phase, Step, TrainableModel, Vocodes
from tts_ds.errors import UserError
from tts_ds.models.vocoder.config import VocoderModelConfig
from tts_ds.models.vocoder.excitation import tracked
from tts_ds.models.vocoder.source_filter import SourceFilter
from tts_ds.models.vocoder.spectral_losses import SpectralLosses
from tts_ds.nn.packing import Packing
from tts_ds.nn.segments import Segments, frames_in
from tts_ds.nn.waveform.discriminators import PeriodDiscriminator, ResolutionDiscriminator
from tts_ds.nn.waveform.losses import DISCRIMINATOR, WaveformLosses
from tts_ds.transfer import to_device

# At its strongest, the blur moves a frame this far towards its neighbours' mean, and adds this much noise.
_MOST_BLUR, _MOST_NOISE = 0.6, 0.25


class VocoderModel(Vocodes, TrainableModel):
    """A generator of waveforms from mels, with the discriminators that train it if it needs any."""

    Config = VocoderModelConfig
    inputs = frozenset({"waveform"})
    packs_clips = True
    trains_on_segments = True
    keys_after_pretraining: ClassVar[Mapping[str, Any]] = {"pretrained": None}
    config: VocoderModelConfig

    def __init__(self, config: VocoderModelConfig, setup: ModelSetup) -> None:
        super().__init__(config, setup)
        self._mel = MelSpectrogram(setup.mel)
        self._adversarial_losses = WaveformLosses(config, setup.mel)
        self._spectral_losses = SpectralLosses(setup.mel)
        self.generator: SourceFilter | vocos.Generator
        self.discriminators = nn.ModuleList()
        if config.generator == "source_filter":
            self.generator = SourceFilter(config, setup.mel)
            return
        self.generator = vocos.Generator(setup.mel, config.width, config.inner_width, config.layers)
        if config.adversarial_weight or config.feature_weight:
            self.discriminators += [PeriodDiscriminator(period, config.period_widths) for period in config.periods]
            self.discriminators += [
                ResolutionDiscriminator(window, config.resolution_width) for window in config.resolution_windows
            ]

    def pretrained_weights(self, symbols: Sequence[str]) -> Mapping[str, Tensor]:
        if not (name := self.config.pretrained):
            return {}
        published = published_vocos(name, self.setup.mel)
        keys = " ".join(f"model.{key}={size}" for key, size in published.sizes.items())
        if any(getattr(self.config, key) != size for key, size in published.sizes.items()):
            raise UserError(f"model.pretrained is {name}, whose generator has other sizes. Add {keys}.")
        return {f"generator.{key}": weight for key, weight in published.state_dict().items()}

    def drop_discriminators(self) -> None:
        """Leave only the generator, which is all that speaking needs."""
        self.config = replace(self.config, adversarial_weight=0, feature_weight=0)
        self.discriminators = nn.ModuleList()

    def parts(self) -> Mapping[str, Sequence[str]]:
        return {GENERATOR: ["generator"]} | ({DISCRIMINATOR: ["discriminators"]} if self.discriminators else {})

    def phases(self, updates: int) -> Sequence[Phase]:
        return [Phase("main", parts=tuple(self.parts()), uses_text=False)]

    def hidden_layers(self) -> Sequence[nn.Module]:
        return [self.generator.backbone.convnext]

    def losses(self, part: str, batch: Batch, step: Step, handover: Mapping[str, Tensor]) -> Output:
        if part == DISCRIMINATOR:
            return self._adversarial_losses.of_discriminators(handover, self.discriminators)
        real, mel = self._segments(batch, step.draws)
        generator, draws = self.generator, step.draws
        if not isinstance(generator, SourceFilter):
            return self._adversarial_losses.of_generator(real, generator(mel), draws, self.discriminators)
        voice = tracked(real, self.setup.mel, generator.pitch_hop)
        scores, filters = generator(mel)
        voiced = generator.voiced(filters, voice.excitation)
        made = generator.with_noise(voiced, filters, draws.normal("noise", real.shape[1]))
        with torch.no_grad():
            other = generator.with_noise(voiced, filters, draws.normal("other noise", real.shape[1]))
        return Output(self._spectral_losses(real, made, other, scores, voice))

    def vocode(self, mel: Tensor, draws: Draws) -> Tensor:
        generator = self.generator
        if not isinstance(generator, SourceFilter):
            return generator(mel)
        scores, filters = generator(mel)
        filters = generator.postfiltered(filters, self.config.postfilter)
        voiced = generator.voiced(filters, generator.excitation(scores))
        return generator.with_noise(voiced, filters, draws.normal("noise", mel.shape[1] * self.setup.mel.hop_length))

    def _segments(self, batch: Batch, draws: Draws) -> tuple[Tensor, Tensor]:
        """Return a random stretch of each clip, as (clips, samples), and its (clips, frames, n_mels) mel."""
        settings, frames = self.setup.mel, Packing(batch.frame_lengths, batch.device)
        length = frames_in(self.config.segment_seconds, settings)
        segments = Segments.drawn(frames, length, draws)
        real = segments.of_waveform(batch.waveform, settings.hop_length)
        if self.acoustic_model:
            whole = self._mel(batch.waveform, batch.sample_lengths)
            return real, segments.of(frames.pack(self.acoustic_model(whole, batch, draws)))
        mel = self._mel(real, torch.full((len(batch),), real.shape[1]))[:, :length]
        return real, self._blurred(mel, draws) if self.training and self.config.blur else mel

    def _blurred(self, mel: Tensor, draws: Draws) -> Tensor:
        """Blur some of the mels in time and add noise to them, each by a random amount."""
        strength = (draws.uniform("blur") < self.config.blur) * draws.uniform("blur strength")
        padded = torch.cat([mel[:, :1], mel, mel[:, -1:]], dim=1)
        change = _MOST_BLUR * ((padded[:, 2:] + padded[:, :-2]) / 2 - mel)
        change = change + _MOST_NOISE * draws.normal("mel noise", *mel.shape[1:])
        return mel + to_device(strength, mel.device)[:, None, None] * change
