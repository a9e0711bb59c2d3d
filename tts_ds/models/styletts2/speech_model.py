"""A frozen speech encoder such as WavLM, which is never saved, and the discriminator on its features."""

import itertools
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from torchaudio.transforms import Resample

from tts_ds.audio import spectra
from tts_ds.models.styletts2.config import StyleTTS2Config
from tts_ds.models.styletts2.sources import pretrained
from tts_ds.nn.waveform.discriminators import Discriminator
from tts_ds.nn.waveform.normed import NormedConv1d

_TAKE_WAVEFORMS = ("wavlm", "wav2vec2", "hubert", "data2vec-audio", "unispeech-sat")
# Whisper's input keeps this many powers of ten below the loudest.
_WHISPER_RANGE = 8.0


def speech_discriminator(config: StyleTTS2Config) -> Discriminator:
    """Build the discriminator that tells real speech from generated speech by the features of WavLM or the like."""
    inputs, width = config.speech_model_width * (config.speech_model_layers + 1), config.speech_discriminator_width
    convs = [NormedConv1d(*pair, 5) for pair in itertools.pairwise([width, 2 * width, 4 * width, 4 * width])]
    return Discriminator([NormedConv1d(inputs, width, 1), *convs, NormedConv1d(4 * width, 1, 3)])


class SpeechModel(nn.Module):
    """A pretrained WavLM, wav2vec 2.0, HuBERT or Whisper encoder that gives the features of its first layers."""

    def __init__(self, name: str, width: int, layers: int, sample_rate: int) -> None:
        super().__init__()
        source = pretrained(name, "model.speech_model", "a WavLM, wav2vec 2.0, HuBERT or Whisper model")
        settings = source.part("AutoConfig")
        if settings.model_type not in (*_TAKE_WAVEFORMS, "whisper"):
            raise source.refusal(f"is a {settings.model_type} model")
        if settings.hidden_size != width or settings.num_hidden_layers < layers:
            layers = min(layers, settings.num_hidden_layers)
            raise source.misfit(
                [f"model.speech_model_width={settings.hidden_size}", f"model.speech_model_layers={layers}"]
            )
        self._is_whisper = settings.model_type == "whisper"
        self._front: Any = source.part("AutoFeatureExtractor")
        model = source.model("AutoModel", dtype=torch.float32)
        model.encoder.layers = model.encoder.layers[:layers]
        self._model = model.encoder if self._is_whisper else model
        self._resample = Resample(sample_rate, self._front.sampling_rate)
        self._filters = nn.Buffer(torch.tensor(self._front.mel_filters if self._is_whisper else []).float())

    def forward(self, waveform: Tensor, dtype: torch.dtype) -> Tensor:
        """Turn (clips, samples) into (clips, width * (layers + 1), frames) features. A GPU computes in `dtype`."""
        device = waveform.device
        heard = self._resample(waveform)
        heard = self._log_mel(heard) if self._is_whisper else self._normalised(heard)
        is_half = device.type == "cuda" and dtype != torch.float32
        # These models draw whether to drop each layer even when they drop none.
        with torch.random.fork_rng(devices=[]), torch.autocast(device.type, dtype if is_half else None, is_half):
            states = (
                self._whisper(heard)
                if self._is_whisper
                else self._model(heard, output_hidden_states=True).hidden_states
            )
        return torch.cat(list(states), dim=2).mT

    def _normalised(self, waveform: Tensor) -> Tensor:
        return functional.layer_norm(waveform, waveform.shape[1:], eps=1e-7) if self._front.do_normalize else waveform

    def _log_mel(self, waveform: Tensor) -> Tensor:
        """Compute Whisper's input features in torch, so that they have a gradient."""
        power = spectra.magnitudes(spectra.analysed(waveform, self._front.hop_length, self._front.n_fft)).square()
        decades = (power[:, :-1] @ self._filters).clamp_min(1e-10).log10().mT
        return torch.maximum(decades, decades.detach().amax((1, 2), keepdim=True) - _WHISPER_RANGE) / 4 + 1

    def _whisper(self, mel: Tensor) -> list[Tensor]:
        """Run Whisper's encoder layer by layer and return every state, since its `forward` insists on 30 seconds."""
        encoder = self._model
        x = functional.gelu(encoder.conv2(functional.gelu(encoder.conv1(mel)))).mT
        states = [x + encoder.embed_positions.weight[: x.shape[1]]]
        for layer in encoder.layers:
            output = layer(states[-1], None)
            states.append(output[0] if isinstance(output, tuple) else output)
        return states
